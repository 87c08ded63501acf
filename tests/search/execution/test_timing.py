from types import SimpleNamespace

import numpy as np
import pytest

import search
from amr_models.icu.replicates import IcuReplicates
from amr_models.recommender.params import RecommenderParams
from amr_models.specialists.params import SpecialistParams
from cluster.machines import Machines
from search.execution.devices import DeviceSelector
from search.execution.expected_checks import (
    estimate_pruned_check_counts,
    estimate_unpruned_check_count,
)
from search.execution.timing import (
    TRIAL_OVERHEAD_SECONDS,
    TrialCost,
    TrialTimer,
    estimate_wall_seconds,
)
from search.study.brackets import Brackets
from search.study.studies import build_studies
from search.tasks.base import open_task
from tests.helpers import SMALL_SPEC


def create_cost(seconds, device, speedup):
    return TrialCost(seconds, seconds, seconds, device, speedup, speedup)


def test_wall_time_overlaps_devices_and_is_bounded_by_longest_trial():
    cpu_costs = [create_cost(10, "cpu", 4)] * 8
    gpu_costs = [create_cost(10, "cuda", 2)] * 6
    assert estimate_wall_seconds(cpu_costs, "pruned") == 20
    assert estimate_wall_seconds(cpu_costs + gpu_costs, "pruned") == 30
    assert estimate_wall_seconds([*cpu_costs, create_cost(100, "cpu", 4)], "pruned") == 100


@pytest.mark.parametrize("limit", ["trials=30", "time_budget=1h"])
def test_plan_reports_device_and_startup_overhead(small_dataset_path, limit):
    overrides = "sampler=random", "space.lr={low: 1e-4, high: 1e-2}", limit
    plan = search.plan(SMALL_SPEC, small_dataset_path, [*overrides, "resources.gpus=0"])
    assert plan.device == "cpu" and "the CPU, because GPUs were turned off" in str(plan)
    assert 0 < plan.seconds_overhead < plan.seconds_pruned
    assert plan.trials_in_budget if plan.is_open_ended else plan.trials == 30
    assert plan.seconds_by_tpe is None


def test_plan_reports_range_when_tpe_trial_costs_vary(small_dataset_path):
    overrides = (
        "sampler=tpe",
        "trials=40",
        "space.lr={low: 1e-4, high: 1e-2}",
        "space.size=[Linear,M]",
    )
    plan = search.plan(SMALL_SPEC, small_dataset_path, overrides)
    assert plan.seconds_by_tpe[0] < plan.seconds_pruned < plan.seconds_by_tpe[1]
    assert "favours cheap or costly" in str(plan)


def test_expected_checks_increase_with_patience_low_lr_or_averaging():
    def estimate_checks(**params):
        return estimate_unpruned_check_count(RecommenderParams(**params))

    assert estimate_checks(patience=30) == estimate_checks() + 20
    assert (
        estimate_checks(lr=5e-3)
        < estimate_checks()
        < estimate_checks(averaging=0.9)
        < estimate_checks(lr=1e-5)
    )
    assert estimate_unpruned_check_count(SpecialistParams(classifier="logistic")) == 1


@pytest.mark.parametrize(("trial_count", "embedder_count"), [(2, 1), (3, 2), (30, 1)])
def test_pruning_estimate_matches_simulated_asha(trial_count, embedder_count):
    learning_rates = np.geomspace(1e-5, 1e-2, trial_count).tolist()
    space = {"lr": learning_rates, "embedder": ["morgan", "onehot"][:embedder_count]}
    spec = search.load_spec({"space": space, "pruning": {"first_rung": 4}})
    points = [*spec.search_space.get_grid({})]
    rng = np.random.default_rng(0)
    totals = []
    for _ in range(30):
        brackets = Brackets(spec)
        total = 0
        for point in points:
            bracket_trial = brackets.add_trial(SimpleNamespace(params=point))
            pruning_decision = brackets.should_prune(
                bracket_trial, [rng.random()] * 50, prunable=True
            )
            total += pruning_decision.check if pruning_decision else 50
        totals.append(total)
    expected = sum(estimate_pruned_check_counts(spec, points, [50] * len(points)))
    assert expected == pytest.approx(np.mean(totals), rel=0.15)


def test_partitions_are_timed_as_one_stack(icu_data, monkeypatch):
    def record_stack_size(replicates):
        stack_sizes.append(len(replicates._run_epoch.__self__.create_stack(replicates)._members))
        return 1.0, 1

    stack_sizes = []
    monkeypatch.setattr(IcuReplicates, "time_one_check", record_stack_size)
    monkeypatch.setattr("search.tasks.icu.dedicate_process", lambda _: None)
    spec = search.load_spec({"task": "icu", "partitions": 10, "seeds": 1, "pruning": "none"})
    with open_task(spec, icu_data) as task:
        points = [study.sample_pending_params() for study in build_studies(task.spec)]
        devices = DeviceSelector(task.spec, False)
        placement = SimpleNamespace(cpus_per_trial=1, get_max_concurrency=lambda *_: 1)
        placement.machines = Machines([])
        costs = TrialTimer(task, task.load(), devices, placement).estimate_costs(points)
    assert stack_sizes == [10]
    assert [trial_cost.at_most for (trial_cost,) in costs] == pytest.approx(
        [0.1 + TRIAL_OVERHEAD_SECONDS] * 10, abs=0.05
    )
