"""`plan`: estimating a search's cost from a few steps of each kind of trial on this machine."""

import resource
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from typing import TYPE_CHECKING

from cluster.placement import GB, Placement
from search.reports.terminal import format_duration
from search.spec.load import SpecSource, load_spec
from search.spec.schema import Spec
from search.spec.space import Point
from search.tasks.base import open_task

if TYPE_CHECKING:
    from search.execution.timing import TrialCost
    from search.study.group_study import GroupStudy

SAMPLE_COUNT = 24
RAY_OVERHEAD_SECONDS = 4
"""The time to start and stop a private Ray instance and to write the report."""


@dataclass(frozen=True)
class Plan:
    """Estimates for the whole of `run` on this machine. Early stopping is assumed, not measured."""

    trials: int
    groups: int
    fits: int
    device: str
    """`gpu` if any trial uses one, or else `cpu`."""
    reasons: list[str]
    """Each device that trials use, and why."""
    at_once: int
    seconds_at_most: float
    """The duration without early stopping or pruning."""
    seconds_unpruned: float
    seconds_pruned: float
    seconds_overhead: float
    """The part of each duration spent on start-up, testing the winners and the report."""
    trial_memory: float
    """The peak resident memory of the largest trial's process, excluding the data."""
    data_memory: float
    simulated: bool
    time_budget: str | None = None
    trials_in_budget: int | None = None
    """The estimated number of trials within the time budget, if the cheapest run first."""
    is_open_ended: bool = False
    """Whether only the budget limits the trials. Counts and durations are then for a sample."""
    seconds_by_tpe: tuple[float, float] | None = None
    """`seconds_pruned` if TPE converges on the cheapest configurations, and on the costliest."""

    def __str__(self) -> str:
        data_suffix = ", on simulated data" if self.simulated else ""
        trial_summary = f"{self.trials:,} in {self.groups:,} groups, {self.fits:,} fits"
        if self.is_open_ended:
            trial_summary = f"as many as the budget allows, in {self.groups:,} groups"
        lines = [
            f"Trials:  {trial_summary}{data_suffix}",
            f"Device:  {'; or '.join(self.reasons)}",
            f"Machine: {self.at_once} at a time",
            f"Memory:  {self.data_memory / GB:.1f} GB of data, and up to "
            f"{self.trial_memory / GB:.1f} GB a trial",
        ]
        if not self.is_open_ended:
            lines += [
                f"Time:    about {format_duration(self.seconds_pruned)} with pruning",
                f"         about {format_duration(self.seconds_unpruned)} without",
                f"         {format_duration(self.seconds_at_most)} if no fit stops early",
                f"         each with {format_duration(self.seconds_overhead)} "
                "for start-up and testing",
            ]
        if self.seconds_by_tpe:
            low, high = map(format_duration, self.seconds_by_tpe)
            lines.append(f"TPE:     from {low} to {high}, as it favours cheap or costly trials")
        if self.time_budget:
            lines.append(f"Budget:  {self._format_budget_capacity()}")
        lines.append(
            "Step times are measured. The estimates assume that fits stop as soon as they do on "
            "simulated data."
        )
        return "\n".join(lines)

    def _format_budget_capacity(self) -> str:
        if not self.trials_in_budget:
            return f"{self.time_budget} may be too short for even one trial"
        if self.trials_in_budget >= self.trials and not self.is_open_ended:
            return f"all the trials fit into {self.time_budget}"
        return f"about {self.trials_in_budget:,} trials fit into {self.time_budget}"


def plan(
    spec: SpecSource, data: str | Path, overrides: Sequence[str] = (), *, trust_code: bool = False
) -> Plan:
    """Count a search's trials and fits, and estimate their time and memory. No output is stored.

    Args:
        spec: a preset name, a YAML file, or a mapping with the same keys.
        data: a prepared dataset, as a path or an `s3://` URI.
        overrides: `KEY=VALUE` overrides of `spec`.
        trust_code: allow the Python code in the spec to run.
    """
    loaded_spec = load_spec(spec, overrides, trust_code=trust_code)
    from joblib.externals.loky import ProcessPoolExecutor

    # A subprocess isolates the memory measurement, and keeps this process's settings unchanged.
    pool = ProcessPoolExecutor(1)
    try:
        return pool.submit(_measure_plan, loaded_spec.model_dump(), data).result()
    finally:
        pool.shutdown(kill_workers=True)  # Otherwise Ctrl-C would wait for a native fit.


def _measure_plan(spec_fields: dict, data: str | Path) -> Plan:
    start_time = time.perf_counter()
    import torch  # noqa: F401

    import_seconds = time.perf_counter() - start_time
    with open_task(Spec.from_settings(spec_fields), data) as task:
        from cluster.machines import Machines
        from cluster.session import describe_private_node
        from search.execution import gpu_check
        from search.execution.devices import DeviceSelector
        from search.execution.runtime_env import count_array_bytes
        from search.execution.timing import TrialTimer, estimate_wall_seconds
        from search.study.studies import build_studies

        spec = task.spec
        studies = build_studies(task.spec)
        loaded_data = task.load()
        # The driver repeats these steps, and then each worker imports torch again.
        overhead_seconds = time.perf_counter() - start_time + RAY_OVERHEAD_SECONDS + import_seconds
        groups = [_sample_trials(study, len(studies)) for study in studies]
        points = [point for group in groups for point in group]
        data_memory = count_array_bytes(loaded_data)

        cuda = gpu_check.Cuda()
        gpu_memory = None
        machines = Machines([describe_private_node(data_memory, cuda.count_gpus())])
        devices = DeviceSelector(spec, machines.has_gpu)
        if machines.has_gpu and "cuda" in devices.used_devices:
            start_time = time.perf_counter()
            result = gpu_check.GpuCheck.for_task(task, devices.list_gpu_networks()).run_on_device(
                "cuda:0"
            )
            gpu_check.require_passed(result, "this machine", lambda _: None)
            overhead_seconds += time.perf_counter() - start_time + 2 * import_seconds
            gpu_memory = result.memory
        workload = devices.compute_workload(points, data_memory)
        placement = Placement(spec.resources, machines, workload, gpu_memory)
        timer = TrialTimer(task, loaded_data, devices, placement)
        group_costs = timer.estimate_costs(groups)

    trial_costs = [cost for group in group_costs for cost in group]
    winner_seconds = [max(cost.unpruned for cost in group) for group in group_costs if group]
    test_seconds = [*map(task.estimate_test_seconds, winner_seconds)]
    overhead_seconds += timer.memory_estimation_seconds
    overhead_seconds += sum(test_seconds) / min(
        len(test_seconds), placement.get_max_concurrency(0, on_gpu=False)
    )
    pruned, unpruned, worst_case = (
        overhead_seconds + estimate_wall_seconds(trial_costs, case)
        for case in ("pruned", "unpruned", "at_most")
    )
    return Plan(
        trials=len(points),
        groups=len(studies),
        fits=len(points) * spec.replicates,
        device="gpu" if workload.gpu_trial_count else "cpu",
        reasons=devices.list_reasons(),
        at_once=max(cost.concurrency for cost in trial_costs),
        seconds_at_most=worst_case,
        seconds_unpruned=unpruned,
        seconds_pruned=pruned,
        seconds_overhead=overhead_seconds,
        trial_memory=_get_peak_memory_bytes() - data_memory,
        data_memory=data_memory,
        simulated=task.simulated,
        time_budget=spec.time_budget,
        trials_in_budget=_count_trials_in_budget(spec, trial_costs, overhead_seconds),
        is_open_ended=spec.is_open_ended,
        seconds_by_tpe=_estimate_tpe_seconds_range(spec, group_costs, overhead_seconds),
    )


def _sample_trials(study: "GroupStudy", group_count: int) -> list[Point]:
    """Return a group's trials. Sampled trials vary widely in cost, so many samples are drawn."""
    points = study.sample_pending_params()
    if study.spec.sampler == "grid":
        return points
    sample_count = max(SAMPLE_COUNT // group_count, 1)
    if not study.spec.is_open_ended:
        sample_count = min(sample_count, len(points))
    sampled_points = [trial.params for _ in range(sample_count) if (trial := study.ask())]
    if len(sampled_points) < len({repr(point) for point in points}):
        return points
    return list(islice(cycle(sampled_points), max(len(points), len(sampled_points))))


def _estimate_tpe_seconds_range(
    spec: Spec, group_costs: list[list["TrialCost"]], overhead_seconds: float
) -> tuple[float, float] | None:
    """Return the minimum and maximum duration under TPE.

    TPE's later trials resemble its best trials, whose cost is not known in advance.
    """
    from search.execution.timing import estimate_wall_seconds
    from search.study.sampler import TPE_STARTUP_TRIAL_COUNT

    startup_trial_count = max(TPE_STARTUP_TRIAL_COUNT, len(spec.portfolio))
    if (
        spec.sampler != "tpe"
        or spec.is_open_ended
        or max(map(len, group_costs)) <= startup_trial_count
    ):
        return None

    def estimate_seconds(select_cost: Callable) -> float:
        startup_costs = [cost for group in group_costs for cost in group[:startup_trial_count]]
        later_costs = [
            cost
            for costs in group_costs
            if costs
            for cost in [select_cost(costs)] * len(costs[startup_trial_count:])
        ]
        return overhead_seconds + estimate_wall_seconds(startup_costs + later_costs, "pruned")

    # Costs compare by their first field, `pruned`.
    return estimate_seconds(min), estimate_seconds(max)


def _get_peak_memory_bytes() -> int:
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit


def _count_trials_in_budget(
    spec: Spec, costs: list["TrialCost"], overhead_seconds: float
) -> int | None:
    if spec.budget_seconds is None:
        return None
    remaining_seconds = spec.budget_seconds - overhead_seconds
    if min(cost.unpruned for cost in costs) > remaining_seconds:
        return 0
    amortized_seconds = sorted(cost.pruned / cost.speedup for cost in costs)
    for trial_count, seconds in enumerate(amortized_seconds):
        if (remaining_seconds := remaining_seconds - seconds) < 0:
            return max(1, trial_count)
    return len(costs) + (
        int(remaining_seconds * len(amortized_seconds) / sum(amortized_seconds))
        if spec.is_open_ended
        else 0
    )
