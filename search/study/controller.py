"""Control of a running search: scheduling, pruning and retention of weights."""

import time
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

from amr_models.metrics.scores import Scores
from amr_models.training.protocol import ValidationResult
from search.errors import SearchError
from search.loggers.base import Logger
from search.results.status import Leader, RunningTrial, Status
from search.spec.space import Point
from search.storage.manifest import RunManifest, Usage
from search.storage.run_directory import RunDirectory
from search.study.group_study import GroupStudy
from search.study.messages import Request, TrialRequest, TrialUpdate
from search.study.scheduler import Scheduler, TrialFilter
from search.study.testing import commit_result, create_test_request
from search.study.time_budget import ThroughputEstimator, TimeBudget
from search.tasks.base import Task
from search.trial import PruneDecision, TrialConfig, TrialResult, TrialState

ABORT_FAILURE_COUNT = 4
MAX_UNTRIED_NAMES = 20
SAVE_INTERVAL_SECONDS = 5
"""Interval for saving the elapsed time, in case the driver is killed."""


@dataclass
class _ActiveTrial:
    config: TrialConfig
    study: GroupStudy
    worker_key: str
    """The key of the first trial on the same worker."""
    checks: list[ValidationResult] = field(default_factory=list)
    values: list[float] = field(default_factory=list)
    logged_count: int = 0
    last_update: TrialUpdate = field(default_factory=TrialUpdate)


class SearchController:
    """An executor calls `create_requests` for each idle worker, and `handle_update` with each
    response.
    """

    def __init__(
        self,
        manifest: RunManifest,
        task: Task,
        run_directory: RunDirectory,
        studies: list[GroupStudy],
        loggers: Sequence[Logger],
        usage: Usage,
        time_budget: TimeBudget,
    ) -> None:
        self.manifest = manifest
        self.task = task
        self.run_directory = run_directory
        self.usage = usage
        self.studies = studies
        self._loggers = loggers
        self._time_budget = time_budget
        self._scheduler = Scheduler(task, studies)
        self._trials: dict[str, _ActiveTrial] = {}
        self._pending_tests: deque[GroupStudy] = deque()
        self._running_tests: dict[str, GroupStudy] = {}
        self._scores: dict[str, Scores | None] = {}
        self._state_counts: Counter[str] = Counter()
        """The number of trials that ended in each state since this command started."""
        self._logged_notes: set[str] = set()
        self._throughput = ThroughputEstimator()
        self._complete_throughput = ThroughputEstimator.from_task(task)
        self._peak_worker_count = 1
        self._next_save_time = 0.0
        for study in studies:
            for record in study.records.values() if time_budget.budget_seconds else ():
                self._record_duration(record)
            self._queue_test(study)

    @property
    def pending_count(self) -> int:
        return sum(study.pending_count for study in self.studies)

    @property
    def has_work(self) -> bool:
        return bool(
            self.pending_count or self._pending_tests or self._trials or self._running_tests
        )

    @property
    def is_testing(self) -> bool:
        return bool(self._running_tests)

    def get_pending_params(self) -> list[Point]:
        """Return the parameters of the pending trials or, if there are none, of pending tests."""
        trial_params = [point for study in self.studies for point in study.get_pending_params()]
        return trial_params or [
            study.best_trial.params for study in self._pending_tests if study.best_trial
        ]

    def create_requests(self, trial_filter: TrialFilter = None) -> list[Request]:
        """Return the requests for one worker, or an empty list if none is available yet."""
        seconds_left = self._enforce_time_budget()
        if self._pending_tests:
            study = self._pending_tests.popleft()
            assert study.best_trial
            self._running_tests[study.best_trial.key] = study
            return [create_test_request(study, len(self.studies), self.usage, self.run_directory)]
        if self._time_budget.budget_seconds is None:
            started_trials = self._scheduler.start_next_trials(None, trial_filter)
            deadline = None
        else:
            max_trial_seconds = min(
                seconds_left, self._time_budget.get_max_trial_seconds(self.manifest.spec)
            )
            started_trials = self._scheduler.start_next_trials(
                self._complete_throughput.estimate_max_cost(max_trial_seconds), trial_filter
            )
            deadline = time.time() + seconds_left
        if not started_trials:
            for study in self.studies:  # A study may have just exhausted its space.
                self._queue_test(study)
            return self.create_requests(trial_filter) if self._pending_tests else []
        requests: list[Request] = []
        for study, config in started_trials:
            self._trials[config.key] = _ActiveTrial(config, study, started_trials[0][1].key)
            for logger in self._loggers:
                logger.on_start(config)
            best_trial = (
                study.best_trial
                if study.best_trial and study.best_trial.key != config.key
                else None
            )
            score_to_beat = best_trial.signed_score if best_trial else float("-inf")
            requests.append(TrialRequest(config.key, config.params, score_to_beat, deadline))
        self._peak_worker_count = max(self._peak_worker_count, self._worker_count)
        return requests

    def handle_update(self, key: str, update: TrialUpdate) -> bool:
        """Process a worker's update, and return whether the request `key` should continue."""
        if update.disk_is_full:
            raise SearchError(
                f"'{self.run_directory.root}' has no space "
                "left. Finished trials are intact: free disk "
                "space, and run the same command again."
            )
        if key in self._running_tests:
            self._end_test(self._running_tests.pop(key), update)
            return False
        trial = self._trials[key]
        trial.last_update = update
        # A restarted trial repeats checks that are already logged.
        logged_count = max(trial.logged_count, update.check_offset)
        for logger in self._loggers:
            logger.on_checks(
                trial.config, logged_count + 1, update.checks[logged_count - update.check_offset :]
            )
        for note in {check.note for check in update.checks if check.note} - self._logged_notes:
            self._logged_notes.add(note)
            self.run_directory.log_message(f"{trial.config.name}: {note}")
        if update.checks:
            trial.checks[update.check_offset :] = update.checks
            trial.values[update.check_offset :] = [fmean(check.best) for check in update.checks]
            trial.logged_count = max(logged_count, len(trial.checks))
        if update.state:
            self._end_trial(trial, update.state)
        elif decision := trial.study.should_prune(key, trial.values):
            self._end_trial(trial, "pruned", decision)
        elif update.deadline_exceeded:
            self._record_timeout(trial)
        return key in self._trials

    def poll(self) -> None:
        """Enforce the time budget and save usage. Call about once a second, even if idle."""
        self._enforce_time_budget()
        if time.monotonic() > self._next_save_time:
            self.save_usage()
        if self._time_budget.is_overdue and not any(study.best_trial for study in self.studies):
            raise SearchError(f"No trial finished within {self.manifest.spec.time_budget}.")

    def _enforce_time_budget(self) -> float:
        """Return the seconds left for trials, and close all studies if there are none."""
        if self._time_budget.budget_seconds is None:
            return float("inf")
        active_groups = {trial.study.name for trial in self._trials.values()}
        test_seconds = sum(
            self.task.estimate_test_seconds(study.best_trial.seconds if study.best_trial else 0)
            for study in self.studies
            if (study.best_trial or study.name in active_groups)
            and not self._scores.get(study.name)
        )
        if (
            seconds_left := self._time_budget.get_trial_seconds_left(
                test_seconds / self._peak_worker_count
            )
        ) <= 0:
            self._close_studies()
        return seconds_left

    def get_status(self) -> Status:
        records = [record for study in self.studies for record in study.records.values()]
        leaders = [
            Leader.from_record(study.name, study.best_trial, self._scores.get(study.name))
            for study in self.studies
            if study.best_trial
        ]
        running_trials = [
            RunningTrial(
                trial.config.name, len(trial.values), trial.values[-1] if trial.values else None
            )
            for trial in self._trials.values()
        ]
        return Status.from_records(
            "running",
            self.manifest,
            records,
            leaders,
            running_trials,
            self._estimate_seconds_left(),
        )

    def save_usage(self) -> None:
        usage = self.usage
        budget = self._time_budget.budget_seconds
        usage.seconds = self._time_budget.elapsed_seconds
        if usage.ended_by == "time_budget" and budget:
            usage.seconds = max(usage.seconds, budget)  # Resuming with this budget starts no trial.
        if usage.ended_by:
            tried_keys = {trial.key for trial in usage.cut_short}
            tried_keys = tried_keys.union(*(study.previously_failed_keys for study in self.studies))
            queued_trials = [trial for study in self.studies for trial in study.get_queued_trials()]
            untried_names = [trial.name for trial in queued_trials if trial.key not in tried_keys]
            unsampled_count = sum(study.untried_count for study in self.studies) - len(
                queued_trials
            )
            usage.untried = untried_names[:MAX_UNTRIED_NAMES]
            usage.untried_count = len(untried_names) + unsampled_count
        self._next_save_time = time.monotonic() + SAVE_INTERVAL_SECONDS
        self.run_directory.write_usage(usage)

    @property
    def _worker_count(self) -> int:
        return len({trial.worker_key for trial in self._trials.values()})

    def _estimate_seconds_left(self) -> float | None:
        mean_costs = self._scheduler.mean_costs
        budget_left = self._time_budget.budget_seconds
        budget_left = budget_left and max(0, budget_left - self._time_budget.elapsed_seconds)
        pending_seconds = self._throughput.estimate_seconds(
            sum(mean_costs[study.name] * study.pending_count for study in self.studies)
        )
        if pending_seconds is None or not self._trials:
            return budget_left
        running_seconds = sum(
            max(
                0,
                (self._throughput.estimate_seconds(mean_costs[trial.study.name]) or 0)
                - trial.last_update.seconds,
            )
            for trial in self._trials.values()
        )
        return min(
            (pending_seconds + running_seconds) / self._worker_count,
            float("inf") if budget_left is None else budget_left,
        )

    def _record_duration(self, record: TrialResult) -> None:
        if record.state == "complete":
            self._complete_throughput.add_trial(record, self.task.estimate_cost(record.params))

    def _close_studies(self) -> None:
        for study in self.studies:
            if not study.is_closed:
                if study.untried_count or not study.is_idle:
                    self.usage.ended_by = "time_budget"
                study.close()
                self._queue_test(study)

    def _record_timeout(self, trial: _ActiveTrial) -> None:
        del self._trials[trial.config.key]
        trial.study.cancel_trial(trial.config)
        if trial.config.key not in trial.study.records:
            self.usage.cut_short.append(trial.config)
        self._close_studies()
        self._queue_test(trial.study)

    def _end_trial(
        self, trial: _ActiveTrial, state: TrialState, prune_decision: PruneDecision | None = None
    ) -> None:
        study = trial.study
        last_update = trial.last_update
        record = TrialResult(
            **vars(trial.config),
            state=state,
            values=trial.values,
            best=trial.checks[-1].best if trial.checks else [],
            steps=trial.checks[-1].steps if trial.checks else 0,
            seconds=last_update.seconds,
            threads=last_update.threads,
            device=last_update.device,
            cut=prune_decision,
            error=last_update.error,
            started=last_update.start_time,
            sign=self.manifest.spec.sign,
        )
        for logger in self._loggers:
            logger.on_end(record)
        self.run_directory.write_record(record, trial.checks, self.manifest.spec)
        del self._trials[record.key]
        stored_keys = study.get_retained_keys() | ({record.key} if state != "pruned" else set())
        study.tell(record)
        for key in stored_keys - study.get_retained_keys() - self.usage.previous_results.keys():
            self.run_directory.remove_weights(key)
        self.run_directory.remove_checkpoint(record.key)
        self._queue_test(study)
        self._throughput.add_trial(record, self._scheduler.mean_costs[study.name])
        self._record_duration(record)
        self._state_counts[state] += 1
        self._abort_if_all_failed(record)

    def _abort_if_all_failed(self, latest_record: TrialResult) -> None:
        """Failed trials end first, so continue while any running trial has passed a check."""
        failure_count = self._state_counts["failed"]
        all_failed = (
            failure_count == self._state_counts.total() and failure_count >= ABORT_FAILURE_COUNT
        )
        if all_failed and not any(trial.checks for trial in self._trials.values()):
            raise SearchError(
                f"All {failure_count} trials so far failed. "
                f"{latest_record.name}:\n{latest_record.error}"
            )

    def _queue_test(self, study: GroupStudy) -> None:
        if study.name in self._scores or not study.testable_winner:
            return
        self._scores[study.name] = self.run_directory.read_test_scores(
            study.result_key, self.manifest.spec
        )
        if self._scores[study.name] is None:
            self._pending_tests.append(study)
        else:
            commit_result(study, self.usage, self.run_directory)

    def _end_test(self, study: GroupStudy, update: TrialUpdate) -> None:
        assert study.best_trial
        if update.state != "complete":
            raise SearchError(f"Testing the winner {study.best_trial.name} failed:\n{update.error}")
        self._scores[study.name] = self.run_directory.read_test_scores(
            study.result_key, self.manifest.spec
        )
        self.usage.tests[study.name] = self.usage.tests.get(study.name, 0) + 1
        commit_result(study, self.usage, self.run_directory)
        self.save_usage()
