"""Estimating trial durations, by timing one validation check of each kind of trial."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from statistics import fmean
from typing import NamedTuple

from amr_models.params import PARTITION
from cluster.placement import Placement
from search.execution.devices import DeviceSelector
from search.execution.expected_checks import (
    estimate_pruned_check_counts,
    estimate_unpruned_check_count,
)
from search.spec.space import Point
from search.tasks.base import Task, TaskData, Trainer

TRIAL_OVERHEAD_SECONDS = 0.03
"""The overhead per trial of Tune and of writing to the run directory."""
MAX_GROUP_TIMING_SECONDS = 5


class TrialCost(NamedTuple):
    """One trial's duration in seconds in three cases, and the concurrency of such trials."""

    pruned: float
    unpruned: float
    at_most: float
    device: str
    concurrency: int
    speedup: int
    """Less than `concurrency` if trials share a GPU, since they then share its compute time."""


class _Timing(NamedTuple):
    startup_seconds: float
    check_seconds: float
    check_count: int
    estimated_cost: float
    concurrency: int


class TrialTimer:
    def __init__(
        self, task: Task, data: TaskData, devices: DeviceSelector, placement: Placement
    ) -> None:
        self._task = task
        self._spec = task.spec
        self._devices = devices
        self._placement = placement
        self._trainers: dict[str, Trainer] = {
            device: task.create_trainer(
                data.training, task.spec.objective, device, placement.cpus_per_trial
            )
            for device in devices.used_devices
        }
        self.memory_estimation_seconds = 0.0
        """The time spent estimating the trials' memory, which a search's driver also spends."""

    def estimate_costs(self, groups: Sequence[Sequence[Point]]) -> list[list[TrialCost]]:
        """Return the cost of each trial in each group."""
        timings: dict[int, _Timing] = {}
        for members in self._group_similar_points([point for group in groups for point in group]):
            members.sort(key=self._task.estimate_cost)
            median_point = members[len(members) // 2]
            shares_work = self._task.shares_computation(median_point)
            timing = (
                self._time_group(median_point, members)
                if shares_work
                else self._time_trial(median_point, members)
            )
            timings |= {id(point): timing for point in members}
        return [
            [*self._estimate_group_costs(group, [timings[id(point)] for point in group])]
            for group in groups
        ]

    def _group_similar_points(self, points: list[Point]) -> list[list[Point]]:
        """Group trials by device, memory and cost, so they differ only in values such as `lr`."""
        data_axes = {name: points[0].get(name) for name in self._spec.params.DATA_AXES}
        points_by_kind = defaultdict(list)
        start_time = time.perf_counter()
        for point in points:
            normalized_point = point | data_axes
            device = self._devices.get_trial_device(point)
            points_by_kind[
                device,
                self._task.estimate_memory(normalized_point, device),
                self._task.estimate_cost(normalized_point),
            ].append(point)
        self.memory_estimation_seconds += time.perf_counter() - start_time
        return list(points_by_kind.values())

    def _time_trial(self, point: Point, members: Sequence[Point] = ()) -> _Timing:
        """Time one trial, as its fraction of the stack that it forms with some of `members`."""
        device = self._devices.get_trial_device(point)
        spec = self._spec
        concurrency = self._placement.get_max_concurrency(
            self._task.estimate_memory(point, device), device == "cuda"
        )
        other_partitions = (
            member
            for member in members
            if member != point and _is_equal_except_partition(member, point)
        )
        stack = [point, *islice(other_partitions, self._task.trials_per_stack - 1)]
        start_time = time.perf_counter()
        trainer = self._trainers[device]
        trials = [
            trainer.create_replicates(
                spec.create_configuration(stacked_point), spec.replicate_seeds
            )
            for stacked_point in stack
        ]
        startup_seconds = time.perf_counter() - start_time
        check_seconds, check_count = trials[0].time_one_check()
        estimated_cost = self._task.estimate_cost(point)
        return _Timing(
            startup_seconds / len(stack),
            check_seconds / len(stack),
            check_count,
            estimated_cost,
            max(1, concurrency),
        )

    def _time_group(self, point: Point, members: list[Point]) -> _Timing:
        """Average the timings of a group's trials, since later ones reuse cached results."""
        get_group = self._spec.search_space.get_group_name
        if get_group(members[0]) != (group_name := get_group(point)):
            self._time_trial(members[0])  # The first fit also imports its library.
        timings: list[_Timing] = []
        for member in (candidate for candidate in members if get_group(candidate) == group_name):
            timings.append(self._time_trial(member))
            if sum(timing.check_seconds for timing in timings) > MAX_GROUP_TIMING_SECONDS:
                break
        startup_seconds = fmean(timing.startup_seconds for timing in timings)
        check_seconds = fmean(timing.check_seconds for timing in timings)
        return timings[0]._replace(startup_seconds=startup_seconds, check_seconds=check_seconds)

    def _estimate_group_costs(
        self, group: Sequence[Point], timings: list[_Timing]
    ) -> Iterator[TrialCost]:
        spec = self._spec
        gpu_count = sum(node.gpu_count for node in self._placement.machines.nodes)
        unpruned_check_counts = [
            min(timing.check_count, estimate_unpruned_check_count(spec.create_configuration(point)))
            for point, timing in zip(group, timings, strict=True)
        ]
        pruned_check_counts = estimate_pruned_check_counts(spec, group, unpruned_check_counts)
        for point, timing, *check_counts in zip(
            group, timings, pruned_check_counts, unpruned_check_counts, strict=True
        ):
            startup_seconds = TRIAL_OVERHEAD_SECONDS + timing.startup_seconds
            device = self._devices.get_trial_device(point)
            check_seconds = (
                timing.check_seconds * self._task.estimate_cost(point) / timing.estimated_cost
            )
            pruned_seconds, unpruned_seconds, max_seconds = (
                startup_seconds + check_count * check_seconds
                for check_count in (*check_counts, timing.check_count)
            )
            speedup = min(timing.concurrency, gpu_count) if device == "cuda" else timing.concurrency
            yield TrialCost(
                pruned_seconds, unpruned_seconds, max_seconds, device, timing.concurrency, speedup
            )


def _is_equal_except_partition(point: Point, other_point: Point) -> bool:
    return point | {PARTITION: None} == other_point | {PARTITION: None}


def estimate_wall_seconds(costs: Sequence[TrialCost], field_name: str) -> float:
    """The CPU and GPUs run in parallel, and no search is shorter than its longest trial."""
    seconds_by_device: dict[str, float] = defaultdict(float)
    for cost in costs:
        seconds_by_device[cost.device] += getattr(cost, field_name) / cost.speedup
    return max(*seconds_by_device.values(), *(getattr(cost, field_name) for cost in costs))
