"""A trained classifier for one species and drug. The MLPs are stored as recommenders."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self, override

import numpy as np

from amr_models.plugins import Code
from amr_models.serialization import StoredModel
from amr_models.specialists.classifiers.base import FittedClassifier
from amr_models.specialists.classifiers.plugin import get_pickled_plugins
from amr_models.specialists.params import SpecialistParams
from amr_models.spectra.ensemble import Species, SpectraEnsemble


@dataclass(frozen=True, eq=False)
class Specialist(SpectraEnsemble):
    KIND = "specialist"

    params: SpecialistParams
    code: Code

    @classmethod
    @override
    def restore(cls, stored: StoredModel, trust_code: bool) -> Self:
        params = SpecialistParams(**stored.fields["params"])
        return cls(*cls._read(stored), params, stored.fields.get("code", {}))

    @override
    def get_plugin_names(self) -> list[str]:
        return get_pickled_plugins(self.params.classifier, self.weights.values())

    def save(self, output_directory: str | Path) -> None:
        self._write(output_directory, {})

    @override
    def logits(self, intensities: np.ndarray, species: Species = None) -> np.ndarray:
        logits = np.stack([fitted.logits(intensities) for fitted in self._fitted])
        is_trained_drug = [drug in self.provenance.trained_drugs for drug in self.provenance.drugs]
        return np.where(is_trained_drug, logits[..., None], np.float32("nan"))

    @cached_property
    def _fitted(self) -> list[FittedClassifier]:
        family = self.params.family
        return [family.restore(arrays, self.params, self.code) for arrays in self.weights.values()]
