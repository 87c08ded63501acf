"""Reconstruction of a search's studies from its records."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from search.spec.schema import Spec
from search.study.group_study import GroupStudy
from search.trial import TrialConfig, TrialResult


def build_studies(
    spec: Spec,
    records: Iterable[TrialResult] = (),
    interrupted_trials: Iterable[TrialConfig] = (),
    keys_with_weights: Collection[str] = (),
) -> list[GroupStudy]:
    """Return a study for each group, in the spec's order."""
    space = spec.search_space
    records = list(records)
    inside_records: dict[str, list[TrialResult]] = defaultdict(list)
    outside_records: dict[str, list[TrialResult]] = defaultdict(list)
    priority_trials = defaultdict(list)
    for record in records:
        records_by_group = inside_records if record.params in space else outside_records
        records_by_group[space.get_group_name(record.params)].append(record)
    ended_keys = {record.key for record in records}
    for trial in interrupted_trials:
        if trial.key not in ended_keys and trial.params in space:
            priority_trials[space.get_group_name(trial.params)].append(trial)
    return [
        GroupStudy(
            spec,
            group,
            inside_records[name],
            outside_records=outside_records[name],
            priority_trials=priority_trials[name],
            keys_with_weights=keys_with_weights,
        )
        for name, group in space.groups.items()
    ]
