"""The return value of `search.run`."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from search.results.run_results import RunResults
from search.results.status import Status

if TYPE_CHECKING:
    import optuna
    import pandas as pd

MAX_DISPLAYED_ROWS = 20


@dataclass(frozen=True, repr=False)
class SearchResult(Status):
    """A search's final status, with its leaderboard and its Optuna studies."""

    _results: RunResults = field(kw_only=True, compare=False)

    @classmethod
    def read(cls, results: RunResults) -> "SearchResult":
        return cls(**vars(results.get_status()), _results=results)

    @property
    def leaderboard(self) -> "pd.DataFrame":
        """The contents of leaderboard.csv: one row per trial, the best first."""
        from search.results.leaderboard import build_leaderboard

        return build_leaderboard(self._results.manifest, self._results.all_records).infer_objects()

    @property
    def studies(self) -> dict[str, "optuna.Study"]:
        """A study for each group, by the group's name; `all` if there is only one.

        They are in-memory copies, so changing them does not affect the run.
        """
        from search.results.optuna_studies import OptunaStudies

        studies = OptunaStudies(self._results.manifest)
        for record in sorted(self._results.records, key=lambda record: record.index):
            studies.add_trial(record)
        by_group = studies.by_group
        return {group: by_group[group] for group in self._results.space.groups if group in by_group}

    def __repr__(self) -> str:
        return self._build_display_table().to_string(index=False, max_rows=MAX_DISPLAYED_ROWS)

    def _repr_html_(self) -> str:
        return self._build_display_table().to_html(index=False, max_rows=MAX_DISPLAYED_ROWS)

    def _build_display_table(self) -> "pd.DataFrame":
        columns = [*self._results.space.varying, "state", "metric", "val_mean", "val_sd", "best"]
        return self.leaderboard.filter([*columns, "in_space", *self.tags])
