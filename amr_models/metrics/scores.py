"""A model's test scores, beside those of the models that it is compared with."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, NamedTuple

REPLICATES = "test"
ENSEMBLE = "ensemble"
BASELINE = "baseline"
"""The mean over a model's replicates; the model as it is exported; and the task's baseline."""
SINGLE = "single"
FOREST = "forest"
"""The best single configuration, beside an ensemble of trials; and a default random forest."""
ENSEMBLE_REPLICATES = "ensemble_replicate"
"""In best.csv, the mean over the replicates of an ensemble of trials."""
PLAIN_BCE = "bce"
"""The best ICU trial's network, trained under plain cross-entropy."""
ENSEMBLE_VAL = "val_ensemble"
"""A key of `Scores.facts`: an ensemble's score on the labels that it was selected on."""


class Score(NamedTuple):
    mean: float
    sd: float | None = None
    """Over replicates, or over partitions."""
    n: float | None = None
    """The number of label groups with both classes."""

    @classmethod
    def from_values(cls, values: Sequence[float], n: float | None = None) -> "Score":
        return cls(fmean(values), compute_sample_sd(values), n)


@dataclass(frozen=True)
class Scores:
    models: dict[str, dict[str, Score]]
    """By model, and then by metric."""
    facts: dict[str, float] = field(default_factory=dict)
    """Other columns of best.csv, such as the threshold."""

    def get_score(self, model: str, metric: str) -> Score:
        return self.models.get(model, {}).get(metric, Score(math.nan))

    @property
    def trial_model(self) -> str:
        """The model whose scores belong to the best trial's parameters."""
        return SINGLE if SINGLE in self.models else REPLICATES

    def to_columns(self) -> dict[str, float]:
        """Return best.csv's columns. `test_` describes the trial whose parameters the row shows."""
        models = dict(self.models)
        if SINGLE in models:
            models[ENSEMBLE_REPLICATES] = models[REPLICATES]
            # A run stores only the mean of that trial's replicates, so they have no SD.
            models[REPLICATES] = {
                metric: Score(
                    score.mean, score.sd or math.nan, self.get_score(REPLICATES, metric).n
                )
                for metric, score in models[SINGLE].items()
            }
        return {
            f"{model}_{metric}{suffix}": value
            for model, scores in models.items()
            for metric, score in scores.items()
            for suffix, value in zip(("", "_sd", "_n"), score, strict=True)
            if value is not None
        } | self.facts

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Scores":
        models = {
            model: {metric: Score(*values) for metric, values in scores.items()}
            for model, scores in stored["models"].items()
        }
        return cls(models, stored["facts"])

    @classmethod
    def from_partitions(cls, partitions: Sequence["Scores"]) -> "Scores":
        def summarize_metric(model: str, metric: str) -> Score:
            partition_scores = [scores.get_score(model, metric) for scores in partitions]
            counts = [score.n for score in partition_scores if score.n is not None]
            return Score.from_values(
                [score.mean for score in partition_scores], fmean(counts) if counts else None
            )

        first = partitions[0]
        return cls(
            {
                model: {
                    metric_name: summarize_metric(model, metric_name)
                    for metric_name in model_scores
                }
                for model, model_scores in first.models.items()
            },
            {name: fmean(scores.facts[name] for scores in partitions) for name in first.facts},
        )


def compute_sample_sd(values: Sequence[float]) -> float:
    """The sample standard deviation. NaN for a single value, or if any is NaN."""
    if len(values) < 2:
        return math.nan
    mean = fmean(values)
    return math.sqrt(sum((value - mean) ** 2 for value in values) / (len(values) - 1))
