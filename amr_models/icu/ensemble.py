"""The base class of stored models of ICU windows."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from amr_models.base_model import TrainedModel
from amr_models.icu.baselines import fit_mask_baseline
from amr_models.icu.data import IcuData, IcuProvenance
from amr_models.metrics.calls import CallRules
from amr_models.metrics.thresholds import sigmoid
from amr_models.plugins import Code
from amr_models.serialization import Arrays, StoredModel
from data_prep.icu.dataset import Windows


@dataclass(frozen=True, kw_only=True)
class IcuEnsemble(TrainedModel):
    """Fits that predict as an ensemble."""

    params: Any
    provenance: IcuProvenance
    threshold: float
    """As a logit, before calibration. F1 and its like count a window above it as positive."""
    mask_baseline: list[float]
    """The baseline's weight for each slot's presence, and its bias."""
    code: Code = field(default_factory=dict)
    rules: CallRules = field(default_factory=CallRules)

    @classmethod
    def from_training_data(
        cls, training_data: IcuData, params: Any, threshold: float, **extra_fields: Any
    ) -> Self:
        return cls(
            params=params,
            provenance=training_data.provenance,
            threshold=threshold,
            mask_baseline=fit_mask_baseline(training_data, params.partition),
            code=training_data.code,
            **extra_fields,
        )

    @abstractmethod
    def logits(self, windows: Windows) -> np.ndarray:
        """Fits × windows, before calibration."""

    @property
    def threshold_probability(self) -> float:
        return float(sigmoid(self.rules.calibration(np.array(self.threshold))))

    @classmethod
    def _from_stored_fields(cls, stored: StoredModel, params: Any, **extra_fields: Any) -> Self:
        fields = stored.fields
        return cls(
            params=params,
            provenance=IcuProvenance(**fields["data"]),
            threshold=fields["threshold_logit"],
            mask_baseline=fields["mask_baseline"],
            code=fields.get("code", {}),
            rules=CallRules.from_dict(fields),
            **extra_fields,
        )

    def _write(
        self,
        output_directory: str | Path,
        arrays: Arrays,
        fields: Mapping[str, Any],
        parts: Sequence[StoredModel] = (),
    ) -> None:
        icu_fields = {"threshold_logit": self.threshold, "mask_baseline": self.mask_baseline}
        icu_fields |= self.rules.to_dict() | dict(fields)
        self._write_model(output_directory, icu_fields, {"fits": arrays}, parts)
