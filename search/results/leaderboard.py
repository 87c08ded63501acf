"""The leaderboard: a table with one row per trial."""

import pandas as pd

from search.results.run_results import find_best_trials
from search.spec.schema import Spec
from search.storage.manifest import RunManifest
from search.trial import TrialResult


def build_leaderboard(manifest: RunManifest, records: list[TrialResult]) -> pd.DataFrame:
    """Return the trials sorted by group, with the winner first and complete trials next.

    Trials outside the current space come last. If there are any, the column `in_space` marks them.
    """
    space = manifest.spec.search_space
    group_indices = {group: index for index, group in enumerate(space.groups)}
    inside_records = {record.key: record for record in records if record.params in space}
    best_keys = {record.key for record in find_best_trials(space, inside_records.values()).values()}

    def get_sort_key(record: TrialResult) -> tuple:
        group_index = (
            group_indices[space.get_group_name(record.params)]
            if record.key in inside_records
            else len(group_indices)
        )
        return (
            group_index,
            record.key not in best_keys,
            record.state != "complete",
            -record.signed_score,
            record.key,
        )

    rows = [
        record.params
        | {
            "state": record.state,
            "val_mean": record.val_mean,
            "val_sd": record.val_sd,
            "steps": record.steps,
            "best": record.key in best_keys,
            "metric": manifest.spec.metric,
            "checks": len(record.values),
            "rung": record.cut and record.cut.rung,
            "cutoff": record.cut and record.cut.cutoff,
            "error": record.error_summary,
            "trial": record.name,
        }
        | ({"in_space": record.key in inside_records} if len(inside_records) < len(records) else {})
        | manifest.tags
        for record in sorted(records, key=get_sort_key)
    ]
    return move_parameters_first(pd.DataFrame(rows, dtype=object), manifest.spec)


def move_parameters_first(table: pd.DataFrame, spec: Spec) -> pd.DataFrame:
    parameter_columns = [name for name in spec.search_space.params.model_fields if name in table]
    return table[[*parameter_columns, *table.columns.drop(parameter_columns)]]
