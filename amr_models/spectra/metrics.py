"""Scoring predictions for spectra."""

from collections.abc import Callable
from typing import override

import numpy as np
import pandas as pd

from amr_models.metrics.measure import Threshold
from amr_models.metrics.registry import SPECTRA_METRICS, Grouping, Metric
from amr_models.metrics.scorer import Scorer
from data_prep.spectra.dataset import LabelledSpectra

MIN_MIXED_SHARE = 0.2

GROUPINGS: dict[Grouping, Callable[[LabelledSpectra], np.ndarray]] = {
    "spectra": lambda labels: labels.isolate[labels.spectrum],
    "drugs": lambda labels: labels.drug,
    "species-drug pairs": lambda labels: (
        labels.species[labels.spectrum].astype(np.int64) << 32 | labels.drug
    ),
    "labels": lambda labels: np.zeros_like(labels.drug),
}


class Spots:
    """An isolate can have several spectra, or spots. Each of its results counts only once."""

    def __init__(self, labels: LabelledSpectra) -> None:
        results = labels.isolate[labels.spectrum] << 32 | labels.drug << 1 | labels.resistant
        _, self.rows, self.result_indices, self._spot_counts = np.unique(results, True, True, True)

    def average_by_result(self, values: np.ndarray) -> np.ndarray:
        """Average `values` over each result's spots, in the order of `rows`."""
        return np.bincount(self.result_indices, values, len(self.rows)) / self._spot_counts


class SpectraScorer(Scorer):
    """An isolate's result is scored once, by the mean logit of its spots."""

    def __init__(self, metric: str | Metric, labels: LabelledSpectra) -> None:
        metric = SPECTRA_METRICS[metric] if isinstance(metric, str) else metric
        self.spots = spots = Spots(labels)
        group = GROUPINGS[metric.over](labels)
        super().__init__(metric, group[spots.rows], labels.resistant[spots.rows])

    def __call__(self, logits: np.ndarray) -> float:
        return self.compute_mean(logits)

    @override
    def _select_inputs(
        self, logits: np.ndarray, threshold: Threshold
    ) -> tuple[np.ndarray, np.ndarray]:
        return super()._select_inputs(self.spots.average_by_result(logits), threshold)

    @override
    def _select_scored(self, by_label: np.ndarray) -> np.ndarray:
        return super()._select_scored(by_label[self.spots.rows])


def choose_default_metric(labels: LabelledSpectra) -> str:
    """Return `spectrum_auc`, or `drug_auc` if few spectra have labels of both classes."""
    spectra = SpectraScorer("spectrum_auc", labels).groups
    return "spectrum_auc" if len(spectra) >= MIN_MIXED_SHARE * spectra.total_count else "drug_auc"


def table_to_labelled(table: pd.DataFrame) -> LabelledSpectra:
    """Convert a table of labels with `species`, `isolate`, `drug` and `resistant` columns."""
    species, drug = (
        pd.factorize(table[name], use_na_sentinel=False)[0] for name in ("species", "drug")
    )
    isolate = table["isolate"].to_numpy()
    resistant = table["resistant"].to_numpy(bool)
    return LabelledSpectra(np.empty(0), species, isolate, np.arange(len(table)), drug, resistant)
