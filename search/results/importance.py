"""Parameter importance, with the same studies and method as optuna-dashboard."""

import warnings
from collections.abc import Sequence

from search.results.optuna_studies import OptunaStudies
from search.storage.manifest import RunManifest
from search.trial import TrialResult

MIN_TRIALS = 6
MAX_TRIALS = 2000


def compute_importances(manifest: RunManifest, records: Sequence[TrialResult]) -> dict[str, float]:
    """Return each parameter's importance in one group; empty for too few or too many trials."""
    complete_records = [record for record in records if record.state == "complete"]
    if (
        not MIN_TRIALS <= len(complete_records) <= MAX_TRIALS
        or len({record.signed_score for record in complete_records}) < 2
    ):
        return {}
    studies = OptunaStudies(manifest)
    for record in complete_records:
        studies.add_trial(record)
    (study,) = studies.by_group.values()
    if len({name for trial in study.trials for name in trial.params}) < 2:
        return {}
    # This imports scikit-learn, which the report needs for nothing else.
    from optuna.importance import PedAnovaImportanceEvaluator, get_param_importances

    with warnings.catch_warnings(action="ignore"):  # Optuna warns about rarely used parameters.
        return get_param_importances(study, evaluator=PedAnovaImportanceEvaluator())
