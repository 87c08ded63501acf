"""A classifier of ICU windows for each seed and fold, as one model."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self, override

import numpy as np

from amr_models.icu.ensemble import IcuEnsemble
from amr_models.icu.lstm import build_inputs
from amr_models.icu_families.params import IcuFamilyParams
from amr_models.serialization import Arrays, StoredModel
from amr_models.specialists.classifiers.plugin import get_pickled_plugins
from data_prep.icu.dataset import Windows


def build_features(windows: Windows, params: IcuFamilyParams) -> np.ndarray:
    """Each channel's slots; or its totals over the last eighth, quarter, half and whole window."""
    x = build_inputs(windows, params.features)
    if params.history == "totals":
        spans = np.unique(np.ceil(len(x) / np.array([8, 4, 2, 1])).astype(int))
        x = x[::-1].cumsum(0)[spans - 1]
    return x.swapaxes(0, 1).reshape(len(windows), -1)


@dataclass(frozen=True, kw_only=True)
class IcuClassifiers(IcuEnsemble):
    KIND = "icu classifiers"

    params: IcuFamilyParams
    fits: list[Arrays]

    @classmethod
    @override
    def restore(cls, stored: StoredModel, trust_code: bool) -> Self:
        params = IcuFamilyParams(**stored.fields["params"])
        fits: list[Arrays] = [{} for _ in range(stored.fields["fits"])]
        for path, array in stored.read_arrays("fits").items():
            fit_index, _, name = path.partition("/")
            if name:
                fits[int(fit_index)][name] = array
        return cls._from_stored_fields(stored, params, fits=fits)

    @override
    def get_plugin_names(self) -> list[str]:
        return get_pickled_plugins(self.params.classifier, self.fits)

    def save(self, output_directory: str | Path) -> None:
        arrays = {
            f"{fit_index}/{name}": array
            for fit_index, fit in enumerate(self.fits)
            for name, array in fit.items()
        }
        self._write(output_directory, arrays, {"fits": len(self.fits)})

    @override
    def logits(self, windows: Windows) -> np.ndarray:
        x = build_features(windows, self.params)
        family = self.params.family
        return np.stack(
            [family.restore(fit, self.params, self.code).logits(x) for fit in self.fits]
        )
