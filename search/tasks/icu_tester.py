"""Test evaluation of a group's best model and the reference models on ICU windows."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, override

import numpy as np
import pandas as pd

from amr_models.base_model import load_model
from amr_models.icu.baselines import compute_baseline_logits
from amr_models.icu.data import IcuData, get_test_mask
from amr_models.icu.ensemble import IcuEnsemble
from amr_models.icu.params import IcuParams
from amr_models.icu.predictions import IcuPredictions
from amr_models.icu.trainer import IcuTrainer
from amr_models.icu_families.weighted_ensemble import IcuWeightedEnsemble
from amr_models.metrics.scores import BASELINE, PLAIN_BCE, REPLICATES, SINGLE, Score
from amr_models.metrics.selection import Candidates, compute_mean_logits
from amr_models.metrics.thresholds import compute_ensemble_logits
from data_prep.icu.dataset import Windows
from search.spec.space import Point
from search.tasks.base import TestResult, TrainedModel
from search.tasks.tester import CalibratingTester


@dataclass(frozen=True)
class IcuTester(CalibratingTester):
    training_data: IcuData
    windows: Windows
    """All windows of the dataset, including the test split."""
    subgroups: pd.DataFrame
    _baselines: dict[tuple[int | None, str], dict[str, np.ndarray]] = field(default_factory=dict)

    @override
    def build_val_predictions(
        self, params: Mapping[str, Any], val_logits: np.ndarray
    ) -> IcuPredictions:
        training_data = self.training_data
        seeds = self.spec.replicate_seeds
        rows, label_indices = training_data.get_validation_rows(params.get("partition"), seeds)
        labels = pd.DataFrame(
            {"unit": training_data.windows.unit[rows], "mdr": training_data.windows.mdr[rows]}
        )
        logits = compute_mean_logits(val_logits, label_indices)[None]
        return IcuPredictions(labels, logits, np.full(len(rows), 0.5))

    def write_ensemble(
        self, output_directory: Path, params: Point, candidates: Candidates
    ) -> np.ndarray:
        seeds = self.spec.replicate_seeds
        metric = self.spec.objective
        return IcuWeightedEnsemble.write(
            output_directory, self.training_data, params, seeds, metric, candidates
        )

    def evaluate_model(
        self, result: TrainedModel, forest_seconds: float, single: TrainedModel | None = None
    ) -> TestResult:
        best_model = load_model(result.model, trust_code=True)
        spec = self.spec
        params = best_model.params
        rows = np.flatnonzero(get_test_mask(self.windows, params.partition))
        test_windows = self.windows[rows]
        if (key := (params.partition, params.features)) not in self._baselines:
            self._baselines[key] = compute_baseline_logits(
                self.training_data, *key, test_windows, spec.objective, spec.seed
            )
        references = {name: logits[None] for name, logits in self._baselines[key].items()}
        labels = self.subgroups.iloc[rows].reset_index(drop=True)
        labels = labels.assign(row=rows, unit=test_windows.unit, mdr=test_windows.mdr)
        labels[BASELINE] = references.pop(BASELINE)[0]

        def compute_predictions(model: IcuEnsemble) -> IcuPredictions:
            threshold = np.full(len(test_windows), model.threshold_probability)
            return IcuPredictions(labels, model.logits(test_windows), threshold)

        single_model = load_model(single.model, trust_code=True) if single else best_model
        if single:
            references[SINGLE] = compute_ensemble_logits(single_model.logits(test_windows))[None]
        test_result = self.calibrate_and_score(
            replace(compute_predictions(best_model), references=references),
            vars(params),
            result,
            single,
        )
        assert test_result.predictions
        if spec.params is IcuParams and single_model.params.threshold == "fitted":
            bce_model = (
                single_model
                if single_model.params.loss == "bce"
                else self._train_with_plain_bce(single_model.params)
            )
            bce_predictions = compute_predictions(bce_model)
            scores = bce_predictions.compute_scores(spec.get_reported_metrics()).models[REPLICATES]
            test_result.scores.models[PLAIN_BCE] = {
                name: Score(s.mean) for name, s in scores.items()
            }
            if bce_model is not single_model:
                # References use a threshold of zero. Log loss needs unshifted logits.
                shift = 0 if spec.metric == "log_loss" else bce_model.threshold
                test_result.predictions.references[PLAIN_BCE] = (
                    bce_predictions.ensemble[None] - shift
                )
        return test_result

    def _train_with_plain_bce(self, best_params: IcuParams) -> IcuEnsemble:
        """Retrain `best_params` with plain BCE, since the search may have pruned that trial."""
        params = IcuParams(**best_params.model_dump() | {"loss": "bce"})
        trainer = IcuTrainer(self.training_data, self.spec.objective)
        replicates = trainer.create_replicates(params, self.spec.replicate_seeds)
        while not replicates.train_and_validate().finished:
            pass
        return replicates.build_model()
