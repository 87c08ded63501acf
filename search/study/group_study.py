"""One group's study: which configuration to try next, and which trials to prune."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, count, cycle, islice

import optuna
from pydantic import ValidationError

from search.retention import compute_result_key, select_ensemble_candidates
from search.spec.distributions import DIRECTIONS, STATES
from search.spec.schema import Spec
from search.spec.space import Point
from search.study.brackets import Brackets, BracketTrial
from search.study.configs import TrialConfigFactory
from search.study.cost_limit import UNLIMITED, CostLimit
from search.study.sampler import Sampler
from search.trial import PruneDecision, TrialConfig, TrialResult, find_best_trial, get_model_kind

CANDIDATE_SAMPLE_COUNT = 6
"""How many configurations are sampled to find one that fits the remaining time."""
MAX_TYPICAL_POINTS = 1000


@dataclass
class _RunningTrial:
    trial: optuna.Trial
    prunable: bool
    bracket_trial: BracketTrial | None
    """None without pruning."""


class GroupStudy:
    """Rebuilt from the group's records, so resuming needs no other state."""

    def __init__(
        self,
        spec: Spec,
        group: Point,
        records: Iterable[TrialResult] = (),
        *,
        outside_records: Collection[TrialResult] = (),
        priority_trials: Iterable[TrialConfig] = (),
        keys_with_weights: Collection[str] | None = None,
    ) -> None:
        """Replay the earlier trials, and queue the pending ones.

        Args:
            spec: the search's spec.
            group: the parameter values that identify the group.
            records: the group's trials that have ended.
            outside_records: trials outside the current space. They inform TPE, but cannot win.
            priority_trials: trials to run before any others.
            keys_with_weights: the keys of the records whose weights are stored. By default all.
        """
        self.spec = spec
        self.group = group
        self.space = spec.search_space
        self.name = self.space.get_group_name(group)
        self.records: dict[str, TrialResult] = {}
        self.outside_keys = {record.key for record in outside_records}
        self.best_trial: TrialResult | None = None
        self.is_closed = False
        self._may_rerun = True
        self._running_trials: dict[str, _RunningTrial] = {}
        self._brackets = Brackets(spec) if spec.pruning else None
        self._study = optuna.create_study(direction=DIRECTIONS[spec.sign])
        self._sampler = Sampler(spec, group, self._study)
        for record in outside_records if spec.sampler == "tpe" else ():
            self._add_outside_trial(record)

        records = sorted(records, key=lambda record: record.index)
        self._config_factory = TrialConfigFactory(spec, [*outside_records, *records])
        self._queue = deque(priority_trials)
        self.previously_failed_keys = {record.key for record in records if record.state == "failed"}
        for record in records:
            if self._should_rerun(record, records, outside_records):
                self._queue.append(record.config)
            else:
                self._start_trial(record, prunable=False)
                self.should_prune(record.key, record.values)
                self.tell(record)
        self._has_weights = (
            not self.best_trial
            or keys_with_weights is None
            or self.best_trial.key in keys_with_weights
        )
        self._tried_keys = {*self.records, *(trial.key for trial in self._queue)}
        self._unsampled_count = 0
        if spec.sampler == "grid":
            grid = (
                self._config_factory.create_config(index, point)
                for index, point in enumerate(self.space.get_grid(group))
            )
            self._queue += (trial for trial in grid if trial.key not in self._tried_keys)
        else:
            self._unsampled_count = max(0, spec.count_group_trials(group) - len(self._tried_keys))
        used_indices = {trial.index for trial in (*self.records.values(), *self._queue)}
        self._free_indices = (index for index in count() if index not in used_indices)
        self._queue_portfolio()
        self._next_index = next(self._free_indices)

    @property
    def untried_count(self) -> int:
        return len(self._queue) + self._unsampled_count

    @property
    def pending_count(self) -> int:
        """The number of trials that `ask` will still return, given the current state."""
        return (0 if self.is_closed else self.untried_count) + (
            self._find_trial_to_rerun() is not None
        )

    @property
    def is_idle(self) -> bool:
        return not self._running_trials and not self.pending_count

    @property
    def testable_winner(self) -> TrialResult | None:
        """The best trial, once no trial is running or pending.

        A failed trial might have won, so it leaves the group undecided, unless the study is closed
        or has a time budget.
        """
        if not (self.is_idle and self._has_weights):
            return None
        must_end = self.is_closed or self.spec.time_budget
        has_failures = any(record.state == "failed" for record in self.records.values())
        return self.best_trial if must_end or not has_failures else None

    @property
    def result_key(self) -> str:
        """The key of the model that is tested and exported. Requires `best_trial`."""
        assert self.best_trial
        return compute_result_key(self.spec, self.best_trial, self.records.values())

    def get_candidate_keys(self) -> list[str]:
        """Return the keys of the ensemble candidates, or an empty list without an ensemble."""
        return [
            record.key for record in select_ensemble_candidates(self.spec, self.records.values())
        ]

    def get_retained_keys(self) -> set[str]:
        return {self.best_trial.key, *self.get_candidate_keys()} if self.best_trial else set()

    def get_queued_trials(self) -> list[TrialConfig]:
        return list(self._queue)

    def get_pending_params(self) -> list[Point]:
        """Return the pending configurations, with a typical point for each unsampled trial."""
        rerun_params = [record.params for record in filter(None, [self._find_trial_to_rerun()])]
        if self.is_closed:
            return rerun_params
        sample_count = min(self._unsampled_count, self.spec.trials or MAX_TYPICAL_POINTS)
        typical_params = [self.space.get_typical_point(self.group)] * sample_count
        return [trial.params for trial in self._queue] + typical_params + rerun_params

    def sample_pending_params(self) -> list[Point]:
        """Like `get_pending_params`, but cycle through a few real samples for unsampled trials."""
        sample_count = min(self._unsampled_count, self.spec.trials or CANDIDATE_SAMPLE_COUNT)
        return [trial.params for trial in self._queue] + list(
            islice(cycle(self._sample_candidates()), sample_count)
        )

    def peek_params(self) -> Point | None:
        return self._queue[0].params if self._queue and not self.is_closed else None

    def ask(self, cost_limit: CostLimit = UNLIMITED) -> TrialConfig | None:
        """Start the next trial, if there is one."""
        if record := self._find_trial_to_rerun():
            return self._start_trial(record.config, prunable=False)
        if self.is_closed:
            return None
        if self._queue:
            # If no queued trial fits, a new sample may be cheaper than all of them.
            samples = (
                self._sample_candidates()
                if cost_limit.allow_cheapest and self._unsampled_count
                else ()
            )
            point = cost_limit.select_point(chain((trial.params for trial in self._queue), samples))
            if trial := next((queued for queued in self._queue if queued.params is point), None):
                self._queue.remove(trial)
                return self._start_trial(trial, prunable=True)
        return self._start_sampled_trial(cost_limit) if self._unsampled_count else None

    def should_prune(self, key: str, values: list[float]) -> PruneDecision | None:
        """Compare a running trial with the others, at each rung that it has newly reached."""
        running = self._running_trials[key]
        if not (self._brackets and running.bracket_trial):
            return None
        return self._brackets.should_prune(running.bracket_trial, values, running.prunable)

    def tell(self, record: TrialResult) -> None:
        """Record the result of a trial that has ended."""
        running = self._running_trials.pop(record.key)
        if record.state == "complete" and self._brackets and running.bracket_trial:
            self._brackets.finish_trial(running.bracket_trial, record.values)
        if record.cut:  # TPE ranks pruned trials by their last step and their score.
            running.trial.report(record.cut.value, record.cut.check)
        value = record.val_mean if record.state == "complete" else None
        self._study.tell(running.trial, value, STATES[record.state])
        is_rerun = record.key in self.records
        previous_best = self.best_trial
        self.records[record.key] = record
        self.best_trial = find_best_trial(
            self.records.values() if is_rerun else filter(None, [record, previous_best])
        )
        if self.best_trial is not previous_best:
            self._has_weights = self.best_trial is None or self.best_trial is record

    def cancel_trial(self, trial: TrialConfig) -> None:
        """Cancel a running trial that reached the deadline, and requeue it unless it is a rerun."""
        self._study.tell(self._running_trials.pop(trial.key).trial, state=STATES["failed"])
        if trial.key in self.records:
            self._may_rerun = False
        else:
            self._queue.appendleft(trial)

    def close(self) -> None:
        """Start no more trials, except a rerun that restores the best trial's weights."""
        self.is_closed = True

    def sort_portfolio(self, estimate_cost: Callable[[Point], float]) -> None:
        """Sort by portfolio rank × cost, because a family's cost depends on the data."""

        def compute_priority(trial: TrialConfig) -> float:
            return self._portfolio_ranks.get(trial.key, 0) * estimate_cost(trial.params)

        if self._portfolio_ranks:
            self._queue = deque(sorted(self._queue, key=compute_priority))

    def _queue_portfolio(self) -> None:
        self._portfolio_ranks: dict[str, int] = {}
        for rank, point in enumerate(self.spec.portfolio, 1):
            requested_params = self.space.complete_point(point)
            params = self.space.find_nearest_point(self.group, requested_params)
            is_new = (key := self.space.compute_key(params)) not in self._tried_keys
            if (
                self._unsampled_count
                and get_model_kind(params) == get_model_kind(requested_params)
                and is_new
            ):
                self._queue.append(
                    self._config_factory.create_config(next(self._free_indices), params)
                )
                self._tried_keys.add(key)
                self._portfolio_ranks[key] = rank
                self._unsampled_count = self._unsampled_count - 1

    def _find_trial_to_rerun(self) -> TrialResult | None:
        """Return the ended trial that must be rerun for the group to have a winner, if any.

        This is the best trial if its weights were deleted. If no trial is complete, the trials that
        caused the pruning have diverged or failed, so it is the best pruned trial.
        """
        if not self._may_rerun:
            return None
        if self.best_trial:
            needs_weights = (
                not self._has_weights and self.best_trial.key not in self._running_trials
            )
            return self.best_trial if needs_weights else None
        if self._running_trials or self.untried_count or self.is_closed:
            return None
        pruned_records = (record for record in self.records.values() if record.state == "pruned")
        return max(
            pruned_records,
            key=lambda record: (len(record.values), record.signed_score),
            default=None,
        )

    def _should_rerun(
        self,
        record: TrialResult,
        inside_records: list[TrialResult],
        outside_records: Collection[TrialResult],
    ) -> bool:
        if record.state != "pruned":
            return record.state == "failed"
        if not (self.spec.pruning and (decision := record.cut)):
            return not self.spec.pruning

        def contains_cutoff(records: Iterable[TrialResult]) -> bool:
            return any(
                other.values and other.values[: decision.check][-1] == decision.cutoff
                for other in records
            )

        # Rerun it if its cutoff came from a trial that is now outside the space.
        return contains_cutoff(outside_records) and not contains_cutoff(inside_records)

    def _add_outside_trial(self, record: TrialResult) -> None:
        """Add `record`'s score at the nearest point, as Optuna accepts only points in the space."""
        if record.state != "complete":
            return
        with suppress(ValidationError):
            point = self.space.find_nearest_point(self.group, record.params)
            values, distributions = self._sampler.distributions.to_optuna_params(point)
            for name, value in list(values.items()):
                if isinstance(value, str) and value not in record.params.values():
                    # The score does not apply to other choices.
                    del values[name], distributions[name]
            self._study.add_trial(
                optuna.create_trial(
                    params=values, distributions=distributions, value=record.val_mean
                )
            )

    def _start_trial(self, config: TrialConfig, prunable: bool) -> TrialConfig:
        values, distributions = self._sampler.distributions.to_optuna_params(config.params)
        self._study.enqueue_trial(values)
        trial = self._study.ask(distributions)
        bracket_trial = self._brackets.add_trial(config) if self._brackets else None
        self._running_trials[config.key] = _RunningTrial(trial, prunable, bracket_trial)
        return config

    def _sample_candidates(self) -> Iterator[Point]:
        return islice(
            self._sampler.sample_points(self._next_index, self._tried_keys), CANDIDATE_SAMPLE_COUNT
        )

    def _start_sampled_trial(self, cost_limit: CostLimit) -> TrialConfig | None:
        if (point := cost_limit.select_point(self._sample_candidates())) is None:
            if cost_limit is UNLIMITED or cost_limit.allow_cheapest:
                self._unsampled_count = 0  # The space is exhausted.
            return None
        config = self._config_factory.create_config(self._next_index, point)
        self._tried_keys.add(config.key)
        self._next_index = next(self._free_indices)
        self._unsampled_count = self._unsampled_count - 1
        return self._start_trial(config, prunable=True)
