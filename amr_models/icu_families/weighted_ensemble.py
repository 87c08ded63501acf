"""An ensemble of different trials' ICU models: a weighted mean of their probabilities."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, override

import numpy as np

from amr_models.icu.data import IcuData
from amr_models.icu.ensemble import IcuEnsemble
from amr_models.icu.metrics import IcuScorer
from amr_models.icu_families.params import IcuFamilyParams
from amr_models.metrics import selection
from amr_models.metrics.registry import Metric
from amr_models.metrics.thresholds import find_best_f1_threshold, sigmoid
from amr_models.serialization import StoredModel
from data_prep.icu.dataset import Windows

_SHARED_PARAM_NAMES = {"features", "partition"}


@dataclass(frozen=True, kw_only=True)
class IcuWeightedEnsemble(IcuEnsemble):
    """The fit for a seed and fold is the weighted mean of the members' corresponding fits."""

    KIND = "icu ensemble"

    parts: list[IcuEnsemble]
    shares: np.ndarray

    @classmethod
    @override
    def restore(cls, stored: StoredModel, trust_code: bool) -> Self:
        parts = [cls.from_stored(part, trust_code) for part in stored.iter_parts()]
        params = IcuFamilyParams(**stored.fields["params"])
        return cls._from_stored_fields(
            stored, params, parts=parts, shares=stored.read_arrays("fits")["shares"]
        )

    @override
    def logits(self, windows: Windows) -> np.ndarray:
        return selection.compute_weighted_logits(
            (part.logits(windows) for part in self.parts), self.shares
        )

    @classmethod
    def write(
        cls,
        output_directory: Path,
        training_data: IcuData,
        best_params: Mapping[str, Any],
        seeds: Sequence[int],
        metric: Metric,
        candidates: selection.Candidates,
    ) -> np.ndarray:
        """Select and write an ensemble, and return its validation logits."""
        shared_params = {
            name: best_params[name] for name in _SHARED_PARAM_NAMES & best_params.keys()
        }
        params = IcuFamilyParams(**shared_params)
        rows, label_indices = training_data.get_validation_rows(params.partition, seeds)
        candidate_logits = candidates.compute_logits(label_indices)
        probabilities = sigmoid(candidate_logits)
        windows = training_data.windows[rows]
        members, weights = selection.select_ensemble_weights(
            probabilities, windows.unit, lambda row_mask: IcuScorer(metric, windows.mdr[row_mask])
        )
        scorer = IcuScorer(metric, windows.mdr)
        if not selection.outperforms_best_candidate(
            scorer, weights @ probabilities[members], probabilities
        ):
            members = np.zeros(1, int)
            weights = np.ones(1)
        logits = selection.compute_weighted_logits(candidate_logits[members], weights)
        fits_threshold = best_params.get("threshold") != "half"
        threshold = find_best_f1_threshold(logits, windows.mdr) if fits_threshold else 0.0
        model = cls.from_training_data(training_data, params, threshold, parts=[], shares=weights)
        with candidates.open_members(members) as models:
            trial_weights = dict(zip(models, weights.tolist(), strict=True))
            fields = {"params": shared_params, "trials": trial_weights}
            model._write(output_directory, {"shares": weights}, fields, list(models.values()))
        return logits[label_indices]
