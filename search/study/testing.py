"""Creation of a decided group's test request, and commit of the tested result."""

from search.storage.manifest import Usage
from search.storage.run_directory import RunDirectory
from search.study.group_study import GroupStudy
from search.study.messages import TestRequest
from search.tasks.base import FOREST_TIME_FRACTION, MIN_FOREST_SECONDS


def create_test_request(
    study: GroupStudy, group_count: int, usage: Usage, run_directory: RunDirectory
) -> TestRequest:
    assert study.best_trial
    trial_seconds = sum(record.seconds for record in study.records.values())
    group_seconds = min(
        trial_seconds, (study.spec.budget_seconds or trial_seconds * group_count) / group_count
    )
    earlier_ensemble_key = usage.ensembles.get(study.name)
    # The earlier ensemble is a candidate only if all its members are still in the space.
    if earlier_ensemble_key and not (
        run_directory.has_weights(earlier_ensemble_key)
        and run_directory.read_ensemble_weights(earlier_ensemble_key).keys() <= study.records.keys()
    ):
        earlier_ensemble_key = None
    return TestRequest(
        study.best_trial.key,
        study.best_trial.params,
        forest_seconds=max(FOREST_TIME_FRACTION * group_seconds, MIN_FOREST_SECONDS / group_count),
        ensemble_key=study.result_key if study.spec.ensemble else None,
        candidate_keys=tuple(study.get_candidate_keys()),
        earlier_ensemble_key=earlier_ensemble_key,
    )


def commit_result(study: GroupStudy, usage: Usage, run_directory: RunDirectory) -> None:
    """Record the group's tested result, and only then remove the one that it replaces."""
    replaced_keys = set()
    for winner_key in usage.previous_results.keys() & {*study.records, *study.outside_keys}:
        replaced_keys.add(usage.previous_results.pop(winner_key))
        replaced_keys.add(winner_key)
    if study.spec.ensemble:
        replaced_keys.add(usage.ensembles.get(study.name, study.result_key))
        usage.ensembles[study.name] = study.result_key
    if replaced_keys:
        run_directory.write_usage(usage)
    for key in replaced_keys - study.outside_keys - {study.result_key}:
        run_directory.remove_test_result(key)
        if key not in study.get_retained_keys():
            run_directory.remove_weights(key)
