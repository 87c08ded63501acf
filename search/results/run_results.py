"""A snapshot of the results in a run directory."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from data_prep.errors import format_truncated_list
from search.results.edges import format_edge_hints
from search.results.status import Leader, RunningTrial, RunState, Status, aggregate_partitions
from search.retention import compute_result_key
from search.spec.space import Space
from search.storage.lease import read_live_heartbeat
from search.storage.run_directory import RunDirectory
from search.trial import TrialResult, find_best_trial

if TYPE_CHECKING:
    from amr_models.metrics.calls import ErrorLimits


class RunResults:
    error_limits: "ErrorLimits | None" = None
    """The error limits for calls, or None for the defaults."""

    def __init__(self, run: str | Path | RunDirectory) -> None:
        self.run_directory = run if isinstance(run, RunDirectory) else RunDirectory(run)
        self.manifest = self.run_directory.read_manifest()
        self.spec = self.manifest.spec
        self.space = self.manifest.spec.search_space
        self.usage = self.run_directory.read_usage()
        self.all_records, self.damaged_files = self.run_directory.read_records(self.spec)
        self.records = [record for record in self.all_records if record.params in self.space]
        """The trials in the current space. `all_records` also has those of earlier spaces."""
        self.winners = find_best_trials(self.space, self.records)
        records_by_group = _group_records(self.space, self.records)
        self.result_keys = {
            winner.key: compute_result_key(self.spec, winner, records_by_group[group])
            for group, winner in self.winners.items()
        }
        """By winner key, the key of the tested model: the winner or its group's ensemble."""
        self.has_previous_results = False
        for record in self.all_records:
            if record.key in self.usage.previous_results:
                self._use_previous_result(record)
        self.scores = {
            key: self.run_directory.read_test_scores(model_key, self.spec)
            for key, model_key in self.result_keys.items()
        }
        """Each winner's test scores, by its key. None until its group is decided."""

    def _use_previous_result(self, winner: TrialResult) -> None:
        """Report a reopened group's tested `winner` instead of its untested best trial."""
        group = self.space.get_group_name(winner.params)
        if group not in self.space.groups:
            return
        if group in self.winners:
            del self.result_keys[self.winners[group].key]
        self.winners[group] = winner
        self.result_keys[winner.key] = self.usage.previous_results[winner.key]
        self.has_previous_results = True

    @property
    def is_finished(self) -> bool:
        tested_count = sum(scores is not None for scores in self.scores.values())
        expected_count = (
            max(1, len(self.winners)) if self.usage.ended_by else len(self.space.groups)
        )
        return (
            tested_count == expected_count
            and not self.damaged_files
            and not self.has_previous_results
        )

    @property
    def failed_records(self) -> list[TrialResult]:
        return [record for record in self.records if record.state == "failed"]

    def get_group_leaders(self) -> list[Leader]:
        return [
            Leader.from_record(group, winner, self.scores[winner.key])
            for group, winner in self.winners.items()
        ]

    def get_ensemble_members(self, winner: TrialResult) -> list[tuple[TrialResult, float]]:
        """Return the group's ensemble members by descending weight; empty until it is tested."""
        if not (self.spec.ensemble and self.scores[winner.key]):
            return []
        weights = self.run_directory.read_ensemble_weights(self.result_keys[winner.key])
        members = [
            (record, weights[record.key]) for record in self.all_records if record.key in weights
        ]
        return sorted(members, key=lambda member: (-member[1], member[0].index))

    def get_leaders(self) -> list[Leader]:
        """Return the leaders as reported: with partitions, one aggregate per group."""
        return aggregate_partitions(self.get_group_leaders(), self.space)

    def get_status(self) -> Status:
        heartbeat_data = read_live_heartbeat(self.run_directory) or {}
        state: RunState = (
            "running" if heartbeat_data else "finished" if self.is_finished else "unfinished"
        )
        running_trials = [RunningTrial(**trial) for trial in heartbeat_data.get("running", ())]
        leaders = self.get_group_leaders()
        seconds_left = heartbeat_data.get("seconds_left")
        status = Status.from_records(
            state, self.manifest, self.records, leaders, running_trials, seconds_left
        )
        damage_messages = [
            f"trials/{name} is damaged, so that trial must run again."
            for name in self.damaged_files
        ]
        return replace(
            status,
            problems=status.problems + damage_messages,
            caveats=self.format_caveats(),
            hints=self.format_hints(),
        )

    def format_caveats(self) -> list[str]:
        """Return a sentence for each way in which the results differ from a complete search."""
        usage = self.usage
        caveats = []
        if self.failed_records:
            caveats.append(
                f"{len(self.failed_records):,} of {len(self.records):,} trials failed, "
                "so this search is not complete. The same command retries them."
            )
        if self.has_previous_results:
            caveats.append(
                "This search was extended and has not ended. Until it does, or `amr-search finish` "
                "ends it, each group that was tested before keeps that result."
            )
        # An open-ended search is expected to end by its time budget.
        is_expected_end = usage.ended_by == "time_budget" and self.spec.is_open_ended
        if usage.ended_by and not (is_expected_end and len(self.winners) == len(self.space.groups)):
            message = "The search was ended early with finish."
            if usage.ended_by == "time_budget":
                message = f"The time budget of {self.spec.time_budget} ended the search."
            if interrupted_names := [trial.name for trial in usage.cut_short]:
                message += (
                    " Interrupted trials, excluded from selection: "
                    f"{format_truncated_list(interrupted_names, 3)}."
                )
            if usage.untried_count > 0 and not self.spec.is_open_ended:
                examples = (
                    f", such as {format_truncated_list(usage.untried[:3])}" if usage.untried else ""
                )
                message += f" Not tried: {usage.untried_count:,} of the trials{examples}."
            if undecided_groups := [name for name in self.space.groups if name not in self.winners]:
                message += f" Groups with no winner: {format_truncated_list(undecided_groups)}."
            caveats.append(message)
        if (test_count := max(usage.tests.values(), default=0)) > 1:
            caveats.append(
                f"The test split has been evaluated {test_count} times, "
                "because the search continued after a winner was tested. "
                "If those scores guided it, they are optimistic."
            )
        if outside_count := len(self.all_records) - len(self.records):
            caveats.append(
                f"{outside_count:,} earlier trials lie outside the space, "
                "and are excluded from selection."
            )
        return caveats

    def format_hints(self) -> list[str]:
        if not self.is_finished or self.spec.ensemble:  # Edge hints do not apply to ensembles.
            return []
        return format_edge_hints(self.spec, (record.params for record in self.winners.values()))


def find_best_trials(space: Space, records: Iterable[TrialResult]) -> dict[str, TrialResult]:
    """Return the best trial of each group that has one, in the spec's order."""
    records_by_group = _group_records(space, records)
    return {
        group: best_trial
        for group in space.groups
        if (best_trial := find_best_trial(records_by_group[group]))
    }


def _group_records(space: Space, records: Iterable[TrialResult]) -> dict[str, list[TrialResult]]:
    records_by_group = defaultdict(list)
    for record in records:
        records_by_group[space.get_group_name(record.params)].append(record)
    return records_by_group
