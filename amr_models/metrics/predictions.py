"""A model's predictions with the true labels, and the scores computed from them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from amr_models.metrics.calibration import Calibration
from amr_models.metrics.calls import (
    DEFAULT_COLUMNS,
    CallRules,
    ErrorLimits,
    call_isolates,
    get_calibration,
)
from amr_models.metrics.registry import Metric
from amr_models.metrics.scorer import Scorer
from amr_models.metrics.scores import BASELINE, ENSEMBLE, REPLICATES, Score, Scores
from amr_models.metrics.spots import SpotLogits
from amr_models.metrics.thresholds import compute_ensemble_logits, logit, sigmoid
from data_prep.errors import InputError

SUBGROUP_PREFIX = "by "
UNKNOWN_SPECIES = "not given"
Cohort = dict[str, dict[str, int]]
"""Counts by split, and then by what is counted."""


@dataclass(frozen=True, eq=False)
class Predictions:
    """Each kind of data has a subclass, which defines how its labels are scored."""

    METRICS: ClassVar[dict[str, Metric]]
    KEY_COLUMNS: ClassVar[list[str]]
    """The columns that uniquely identify a label."""
    LABEL_COLUMN: ClassVar[str]
    BASELINE_DESCRIPTION: ClassVar[str]
    """Completes the sentence "The baseline ..."."""
    DEFAULT_ERROR_LIMITS: ClassVar[ErrorLimits] = ErrorLimits()
    """The error limits that apply when none are given."""

    labels: pd.DataFrame
    """A row for each label: its `row` and `unit` in the dataset, its value, and the `baseline`.

    It may have the columns of the model's `CallRules`, and subgroups named with `SUBGROUP_PREFIX`.
    """
    logits: np.ndarray
    """Replicates × labels, before calibration."""
    threshold: np.ndarray
    """For each label, the calibrated probability above which it counts as positive."""
    units: str = "patients"
    """What the column `unit` counts."""
    references: dict[str, np.ndarray] = field(default_factory=dict)
    """Other models' logits, by their name. Each is replicates × labels."""

    def create_scorer(self, metric: Metric) -> Scorer:
        raise NotImplementedError

    def get_pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """Each label's species and drug, as `CallRules` name them."""
        return np.full((2, len(self)), "", object)  # type: ignore[return-value]

    def aggregate_results(self, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the label index and the logit of each result that is scored."""
        return np.arange(len(self)), logits

    def get_result_indices(self) -> np.ndarray:
        """For each label, the index of its result among those that `aggregate_results` returns."""
        return np.arange(len(self))

    def with_ids(self, dataset: Path) -> Self:
        """With ids in the column `row`, so that labels can be matched across datasets."""
        raise NotImplementedError

    def read_external_predictions(self, source: str | Path | pd.DataFrame, name: str) -> Self:
        """Read external predictions for the labels that `source` covers. Requires `with_ids`."""
        raise InputError(f"'{name}' is a table, and only runs on spectra are compared with tables.")

    @property
    def baseline_logits(self) -> np.ndarray:
        return self.labels[BASELINE].to_numpy()

    @property
    def baseline_probabilities(self) -> np.ndarray:
        return sigmoid(self.baseline_logits)

    @cached_property
    def ensemble(self) -> np.ndarray:
        """The logits of the model as it is exported: its replicates averaged, then calibrated."""
        return self._calibration(compute_ensemble_logits(self.logits))

    @cached_property
    def results(self) -> pd.DataFrame:
        """A row for each scored label, with `logit`, `probability` and, given rules, `call`."""
        rows, logits = self.aggregate_results(self.ensemble)
        table = self.labels.iloc[rows].reset_index(drop=True)
        table = table.assign(
            species=table.get("species", ""),
            drug=table.get("drug", ""),
            resistant=table[self.LABEL_COLUMN].astype(bool),
            logit=logits,
            probability=sigmoid(logits),
            baseline=self.baseline_probabilities[rows],
        ).fillna({"species": UNKNOWN_SPECIES})
        if "s_below" in table:
            unusual = np.asarray(self.labels.get("unusual", np.zeros(len(self))))
            spots = SpotLogits(self.ensemble, self.get_result_indices())
            table["call"] = call_isolates(spots, table, self.aggregate_results(unusual)[1] > 0)
        return table

    def fit_rules(self, error_limits: ErrorLimits, refine: bool) -> CallRules:
        """Fit call rules. `self` must hold validation predictions."""
        spots = SpotLogits(compute_ensemble_logits(self.logits), self.get_result_indices())
        rows, logits = self.aggregate_results(spots.logits)
        species, drugs = self.get_pairs()
        table = self.labels[["unit"]].assign(species=species, drug=drugs)
        table = table.assign(resistant=self.labels[self.LABEL_COLUMN]).iloc[rows]
        return CallRules.fit(table.assign(logit=logits), error_limits, refine, spots)

    def with_rules(self, rules: CallRules) -> Self:
        return replace(self, labels=self.labels.assign(**rules.get_columns(*self.get_pairs())))

    def with_reference_logits(self, logits: np.ndarray) -> Self:
        """Return another model's `logits` on the same labels, without this model's call rules."""
        labels = self.labels.drop(columns=list(DEFAULT_COLUMNS), errors="ignore")
        return type(self)(labels, logits, np.full(len(self), 0.5), self.units)

    def score_replicates(self, scorer: Scorer) -> list[float]:
        slope, intercept = self._calibration
        threshold = (logit(self.threshold) - intercept) / slope
        return [scorer.compute_mean(row, threshold) for row in self.logits]

    @property
    def _calibration(self) -> Calibration:
        return get_calibration(self.labels) if "slope" in self.labels else Calibration()

    def __len__(self) -> int:
        return len(self.labels)

    def compute_scores(self, metrics: Mapping[str, Metric]) -> Scores:
        threshold = logit(self.threshold)
        reference_logits = {BASELINE: self.baseline_logits[None]} | self.references
        models: dict[str, dict[str, Score]] = {
            name: {} for name in (REPLICATES, ENSEMBLE, *reference_logits)
        }
        for name, metric in metrics.items():
            scorer = self.create_scorer(metric)
            models[REPLICATES][name] = Score.from_values(
                self.score_replicates(scorer), scorer.group_count
            )
            models[ENSEMBLE][name] = Score(scorer.compute_mean(self.ensemble, threshold))
            for reference_name, replicate_logits in reference_logits.items():
                models[reference_name][name] = Score(
                    float(np.mean([*map(scorer.compute_mean, replicate_logits)]))
                )
        return Scores(models, {"threshold_probability": float(self.threshold[0])})

    def select_rows(self, rows: np.ndarray) -> Self:
        return replace(
            self,
            labels=self.labels.iloc[rows].reset_index(drop=True),
            logits=self.logits[:, rows],
            threshold=self.threshold[rows],
            references={name: logits[:, rows] for name, logits in self.references.items()},
        )

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        """Join predictions for different labels. Only references that all have are kept."""
        # Parts may differ in their replicate count. Tiling preserves each part's mean.
        replicate_count = math.lcm(*(len(part.logits) for part in parts))
        return cls(
            pd.concat([part.labels for part in parts], ignore_index=True).fillna(DEFAULT_COLUMNS),
            np.hstack(
                [np.tile(part.logits, (replicate_count // len(part.logits), 1)) for part in parts]
            ),
            np.concatenate([part.threshold for part in parts]),
            parts[0].units,
            {
                name: np.hstack([compute_ensemble_logits(part.references[name]) for part in parts])[
                    None
                ]
                for name in parts[0].references
                if all(name in part.references for part in parts)
            },
        )

    def to_table(self) -> pd.DataFrame:
        """The stored form, with the columns `logit_0`, `logit_1` and so on."""
        columns = {
            f"{name}_{index}": logits
            for name, replicate_logits in ({"logit": self.logits} | self.references).items()
            for index, logits in enumerate(replicate_logits)
        }
        table = pd.concat([self.labels, pd.DataFrame(columns)], axis=1)
        table.attrs["units"] = self.units
        return table

    @classmethod
    def from_table(cls, table: pd.DataFrame, threshold: float) -> Self:
        column_models = table.columns.str.extract(r"^(\w+)_\d+$", expand=False)
        logits = {
            model: table.loc[:, column_models == model].to_numpy().T
            for model in column_models.dropna().unique()
        }
        labels = table.loc[:, column_models.isna()]
        thresholds = np.full(len(table), threshold)
        return cls(labels, logits.pop("logit"), thresholds, table.attrs["units"], logits)
