"""Several models on the same labels, with confidence intervals and paired differences."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import numpy as np
import pandas as pd

from amr_models.metrics.bootstrap import DRAW_COUNT, Draws, Interval
from amr_models.metrics.predictions import Predictions
from amr_models.metrics.registry import Metric
from amr_models.metrics.scores import BASELINE
from amr_models.metrics.thresholds import logit
from data_prep.errors import InputError

NO_DIFFERENCE = Interval(np.nan, np.nan, np.nan)


class Estimate(NamedTuple):
    score: Interval
    """Of the model as it is exported: the ensemble of its replicates."""
    difference: Interval
    """This model's score minus the first model's."""
    replicate_mean: float


@dataclass(frozen=True)
class Comparison:
    estimates: dict[str, dict[str, Estimate]]
    """By metric, and then by model. The first model's baseline comes last."""
    label_count: int
    unit_count: int
    units: str

    @classmethod
    def from_predictions(
        cls,
        models: Mapping[str, Predictions],
        metrics: Mapping[str, Metric],
        draw_count: int = DRAW_COUNT,
    ) -> "Comparison":
        """All models must have the same labels, in the same order."""
        reference = next(iter(models.values()))
        bootstrap_draws = Draws.from_units(reference.labels["unit"].to_numpy(), draw_count)
        entries = {
            **models,
            BASELINE: reference.with_reference_logits(reference.baseline_logits[None]),
        }
        estimates: dict[str, dict[str, Estimate]] = {}
        for name, metric in metrics.items():
            scorer = reference.create_scorer(metric)
            estimates[name] = {}
            resampled = []
            for model, predictions in entries.items():
                logits = predictions.ensemble
                threshold = logit(predictions.threshold)
                samples = scorer.resample_mean(logits, threshold, bootstrap_draws)
                score = scorer.compute_interval(
                    scorer.compute_mean(logits, threshold), samples, bootstrap_draws
                )
                resampled.append((score, samples))
                difference = NO_DIFFERENCE
                if len(resampled) > 1:
                    difference = scorer.compute_difference(
                        score, resampled[0][0], samples - resampled[0][1], bootstrap_draws
                    )
                mean = fmean(predictions.score_replicates(scorer))
                estimates[name][model] = Estimate(score, difference, mean)
        return cls(estimates, len(reference), bootstrap_draws.counts.shape[1], reference.units)

    def to_table(self) -> pd.DataFrame:
        """Return the contents of scores.csv: a row for each model and metric."""
        models = next(iter(self.estimates.values()))
        rows = [
            (model, metric, *estimate.score, *estimate.difference, estimate.replicate_mean)
            for model in models
            for metric, by_model in self.estimates.items()
            for estimate in [by_model[model]]
        ]
        columns = ["model", "metric", "value", "low", "high"]
        columns += ["difference", "difference_low", "difference_high", "replicate_mean"]
        return pd.DataFrame(rows, columns=columns).assign(
            labels=self.label_count,
            patients=self.unit_count if self.units == "patients" else None,
            units=self.unit_count,
            unit=self.units,
        )


def align_on_shared_labels(models: Mapping[str, Predictions]) -> dict[str, Predictions]:
    """Restrict each model's predictions to the labels that all models have, in the same order."""
    indexes = {
        name: pd.MultiIndex.from_frame(predictions.labels[predictions.KEY_COLUMNS])
        for name, predictions in models.items()
    }
    shared, *other_indexes = indexes.values()
    for index in other_indexes:
        shared = shared[shared.isin(index)]
    aligned = {
        name: model.select_rows(indexes[name].get_indexer(shared)) for name, model in models.items()
    }
    reference_name = next(iter(aligned))
    label_column = next(iter(aligned.values())).LABEL_COLUMN
    for name, model in aligned.items():
        if mismatch_count := (
            model.labels[label_column] != aligned[reference_name].labels[label_column]
        ).sum():
            raise InputError(
                f"'{name}' and '{reference_name}' disagree on {mismatch_count:,} test labels, "
                "so their scores cannot be compared. Were their datasets prepared with "
                "different options?"
            )
    return aligned
