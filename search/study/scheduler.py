"""Selection of the next trial, and of the trials that share its worker."""

from collections import defaultdict, deque
from collections.abc import Callable
from itertools import islice
from statistics import fmean

from search.spec.space import Point
from search.study.cost_limit import UNLIMITED, CostLimit
from search.study.group_study import GroupStudy
from search.tasks.base import Task
from search.trial import TrialConfig

MAX_TRIALS_PER_WORKER = 50

StartedTrial = tuple[GroupStudy, TrialConfig]
TrialFilter = Callable[[Point], bool] | None


class Scheduler:
    def __init__(self, task: Task, studies: list[GroupStudy]) -> None:
        self._task = task
        self._spec = task.spec
        self.mean_costs = {
            study.name: fmean([*map(task.estimate_cost, study.get_pending_params())] or [0])
            for study in studies
        }
        """By group, the mean estimated cost of the trials that were pending at the start."""
        # Groups are scheduled round-robin, the most expensive first to avoid stragglers. With a
        # time budget the cheapest are first, so that as many as possible get a winner.
        sort_sign = 1 if self._spec.time_budget else -1
        self._study_queue = deque(
            sorted(studies, key=lambda study: sort_sign * self.mean_costs[study.name])
        )
        self._studies_by_series = defaultdict(list)
        for study in studies:
            if self._spec.time_budget:
                study.sort_portfolio(task.estimate_cost)
            self._studies_by_series[study.space.get_series_name(study.group)].append(study)

    def start_next_trials(
        self, max_cost: float | None = None, trial_filter: TrialFilter = None
    ) -> list[StartedTrial]:
        """Start the next trial, with those that share its computation or can be stacked with it.

        Trials within `max_cost` start first. If there is none, the cheapest starts anyway: the
        estimate may be wrong, and its checkpoint is reused if the search is resumed. A group is
        skipped if its next trial is known and `trial_filter` rejects it.
        """
        if max_cost is None:
            return self._start_round_robin(UNLIMITED, trial_filter)
        cost_limit = CostLimit(self._task.estimate_cost, max_cost)
        if started_trials := self._start_round_robin(cost_limit, trial_filter):
            return started_trials
        self._study_queue = deque(
            sorted(self._study_queue, key=lambda study: self.mean_costs[study.name])
        )
        return self._start_round_robin(
            CostLimit(self._task.estimate_cost, max_cost, allow_cheapest=True), trial_filter
        )

    def _start_round_robin(
        self, cost_limit: CostLimit, trial_filter: TrialFilter
    ) -> list[StartedTrial]:
        for _ in range(len(self._study_queue)):
            study = self._study_queue[0]
            self._study_queue.rotate(-1)
            if trial_filter and (point := study.peek_params()) and not trial_filter(point):
                continue
            if first_trial := study.ask(cost_limit):
                return [(study, first_trial), *self._start_colocated_trials(study, first_trial)]
        return []

    def _start_colocated_trials(
        self, study: GroupStudy, first_trial: TrialConfig
    ) -> list[StartedTrial]:
        started_trials: list[StartedTrial] = []
        if self._task.shares_computation(first_trial.params):
            # Trials that share a worker end together, which a time budget may not allow.
            capacity = 0 if self._spec.time_budget else MAX_TRIALS_PER_WORKER - 1
            while (
                len(started_trials) < capacity
                and (point := study.peek_params())
                and self._task.shares_computation(point)
            ):
                started_trials += [(study, trial) for trial in filter(None, [study.ask()])]
            return started_trials
        capacity = self._task.trials_per_stack
        series_studies = self._studies_by_series[study.space.get_series_name(study.group)]
        matching_studies = (
            other
            for other in series_studies
            if other.peek_params() == first_trial.params | other.group
        )
        return [
            (other, trial)
            for other in islice(matching_studies, capacity - 1)
            if (trial := other.ask())
        ]
