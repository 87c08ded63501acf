"""The base class of all testers: validation predictions, and calibration fitted to them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from amr_models.metrics.calls import ErrorLimits, get_calibration
from amr_models.metrics.predictions import Predictions
from amr_models.metrics.scores import ENSEMBLE_VAL, SINGLE
from search.spec.schema import Spec
from search.tasks.base import TestResult, TrainedModel


@dataclass(frozen=True)
class CalibratingTester:
    spec: Spec

    def build_val_predictions(
        self, params: Mapping[str, Any], val_logits: np.ndarray
    ) -> Predictions:
        """Return one prediction per validation label, from the replicates that held it out."""
        raise NotImplementedError

    def compute_signed_val_score(self, params: Mapping[str, Any], val_logits: np.ndarray) -> float:
        return self.spec.sign * self._compute_score(self.build_val_predictions(params, val_logits))

    def calibrate_and_score(
        self,
        raw_predictions: Predictions,
        params: Mapping[str, Any],
        result: TrainedModel,
        single: TrainedModel | None,
    ) -> TestResult:
        """Calibrate `raw_predictions` as the export does, and score them."""
        metrics = self.spec.get_reported_metrics()
        if result.val_logits is None:  # Release 0.2 stored no validation logits.
            return TestResult(raw_predictions.compute_scores(metrics), raw_predictions)
        validation = self.build_val_predictions(params, result.val_logits)
        references = dict(raw_predictions.references)
        calibrates_pairs = self.spec.entry.calibrates_pairs
        rules = validation.fit_rules(ErrorLimits(), calibrates_pairs)
        if single and single.val_logits is not None:
            single_validation = self.build_val_predictions(params, single.val_logits)
            validation.references[SINGLE] = single_validation.logits
            calibrated = raw_predictions.with_reference_logits(references[SINGLE]).with_rules(
                single_validation.fit_rules(ErrorLimits(), calibrates_pairs)
            )
            references[SINGLE] = calibrated.ensemble[None]
        predictions = replace(
            raw_predictions,
            labels=raw_predictions.labels.assign(
                **get_calibration(rules.get_columns(*raw_predictions.get_pairs()))._asdict()
            ),
            threshold=np.full(
                len(raw_predictions),
                rules.calibration.calibrate_probability(raw_predictions.threshold[0]),
            ),
            references=references,
        )
        scores = predictions.compute_scores(metrics)
        if single:
            scores.facts[ENSEMBLE_VAL] = self._compute_score(validation)
        return TestResult(scores, predictions, validation=validation)

    def _compute_score(self, validation: Predictions) -> float:
        return validation.create_scorer(self.spec.objective).compute_mean(validation.ensemble)
