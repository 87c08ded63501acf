"""Predictions for the labels of spectra."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Self, override

import numpy as np
import pandas as pd

from amr_models.metrics.predictions import Predictions
from amr_models.metrics.registry import SPECTRA_METRICS, Metric
from amr_models.metrics.scores import BASELINE
from amr_models.metrics.thresholds import logit
from amr_models.spectra.antibiogram import get_species_keys
from amr_models.spectra.external_predictions import read_probabilities
from amr_models.spectra.metrics import SpectraScorer, Spots, table_to_labelled
from data_prep.errors import InputError
from data_prep.spectra.dataset import Dataset, LabelledSpectra

MIN_RATE = 1e-5
"""Antibiogram rates can be 0 or 1, whose logits are infinite."""


class SpectraPredictions(Predictions):
    """`labels` also has `isolate`, `species`, `drug` and `resistant`. `baseline` is a rate."""

    METRICS = SPECTRA_METRICS
    KEY_COLUMNS = ["row", "drug"]  # noqa: RUF012
    LABEL_COLUMN = "resistant"
    BASELINE_DESCRIPTION = (
        "is the antibiogram: how often each species resisted each drug in training"
    )

    @override
    def create_scorer(self, metric: Metric) -> SpectraScorer:
        return SpectraScorer(metric, self.labelled)

    @override
    def get_pairs(self) -> tuple[np.ndarray, np.ndarray]:
        return get_species_keys(self.labels["species"]), self.labels["drug"].to_numpy(object)

    @override
    def aggregate_results(self, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """An isolate's result counts once, with the mean of its spots."""
        spots = Spots(self.labelled)
        return spots.rows, spots.average_by_result(logits)

    @override
    def get_result_indices(self) -> np.ndarray:
        return Spots(self.labelled).result_indices

    @override
    def with_ids(self, dataset: Path) -> Self:
        ids = Dataset(dataset).spectra["spectrum_id"].to_numpy()
        return replace(self, labels=self.labels.assign(row=ids[self.labels["row"]]))

    @override
    def read_external_predictions(self, source: str | Path | pd.DataFrame, name: str) -> Self:
        external = read_probabilities(source, name, list(self.labels["drug"].unique()))
        probabilities = external.reindex(
            pd.MultiIndex.from_frame(self.labels[self.KEY_COLUMNS])
        ).to_numpy(float)
        if not len(covered_rows := np.flatnonzero(np.isfinite(probabilities))):
            example = ", ".join(self.labels[self.KEY_COLUMNS].iloc[0])
            raise InputError(f"'{name}' predicts none of the test labels, such as {example}.")
        logits = logit(probabilities[covered_rows].clip(1e-300, 1 - 1e-16))
        return self.select_rows(covered_rows).with_reference_logits(logits[None])

    @property
    @override
    def baseline_logits(self) -> np.ndarray:
        return logit(self.labels[BASELINE].to_numpy(float).clip(MIN_RATE, 1 - MIN_RATE))

    @cached_property
    def labelled(self) -> LabelledSpectra:
        return table_to_labelled(self.labels)


def get_unit_name(data: Dataset) -> str:
    """Return the name of what `unit` indexes: the groups that a split never separates."""
    has_patient = data.spectra["patient"].notna()
    if has_patient.all():
        return "patients"
    fallback_name = (
        "isolates" if data.spectra["unit"][~has_patient].duplicated().any() else "spectra"
    )
    return f"patients or {fallback_name}" if has_patient.any() else fallback_name
