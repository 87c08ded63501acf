"""Time one validation interval of the paper's recipe against `maldi-nn`. Needs no Ray."""

import argparse
import math
from importlib.util import find_spec
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from joblib import cpu_count

from amr_models.recommender.data import SpectraData
from amr_models.recommender.embedders import EMBEDDERS
from amr_models.recommender.params import RecommenderParams
from amr_models.recommender.trainer import RecommenderTrainer
from amr_models.training.runtime import dedicate_process
from benchmarks.cohorts import get_driams_sized_cohort
from benchmarks.common import (
    measure_median_seconds,
    measure_seconds,
    print_table,
    run_in_subprocess,
)

INTERVAL_STEP_COUNT = 320
TIMING_SECONDS = 8
CASES = [RecommenderParams(embedder=embedder) for embedder in EMBEDDERS] + [
    RecommenderParams(size=size) for size in ("S", "L", "XL")
]
BRANCH_CASES = [
    RecommenderParams(bits=2048),
    RecommenderParams(embedder="cnn", kernel=3, width=32),
    RecommenderParams(embedder="gru", bidirectional=False),
    RecommenderParams(embedder="image", kernel=3, width=16),
]
"""Configurations from `drug-branches` that `maldi-nn` also supports."""


class IntervalCost(NamedTuple):
    step_seconds: float
    check_seconds: float
    is_extrapolated: bool

    @property
    def interval_seconds(self) -> float:
        return INTERVAL_STEP_COUNT * self.step_seconds + self.check_seconds

    def __str__(self) -> str:
        mark = "*" if self.is_extrapolated else ""
        return f"{1000 * self.step_seconds:,.2f} ms | {self.interval_seconds:,.2f} s{mark}"


def _synchronize_device(device: str) -> None:
    if device == "cuda":
        torch.cuda.synchronize()


def measure_project_costs(
    cases: list, thread_count: int, device: str
) -> tuple[dict[RecommenderParams, IntervalCost], float, float]:
    """Return costs by case, a large matrix product's FLOP/s, and fit-steps/s with five seeds."""
    dedicate_process(thread_count)
    trainer = RecommenderTrainer(
        SpectraData.load(get_driams_sized_cohort()), "spectrum_auc", device
    )
    costs = {}
    for params in cases:
        replicates = trainer.create_replicates(params, [0])

        def time_steps(step_count: int, replicates=replicates) -> float:
            return measure_seconds(lambda: replicates.train_steps(step_count)) / step_count

        time_steps(2)
        step_count = min(INTERVAL_STEP_COUNT, math.ceil(2 * TIMING_SECONDS / time_steps(2)))
        costs[params] = IntervalCost(
            time_steps(step_count),
            measure_median_seconds(replicates.run_validation, 0.5),
            step_count < INTERVAL_STEP_COUNT,
        )
    matrix = torch.rand(2048, 2048, device=device)
    flop_rate = (
        2
        * 2048**3
        / measure_median_seconds(lambda: (matrix @ matrix, _synchronize_device(device)), 2)
    )
    five_replicates = trainer.create_replicates(RecommenderParams(patience=10**6), range(5))
    five_replicates.train_steps(2)
    return (
        costs,
        flop_rate,
        5
        * five_replicates.fits[0].schedule.validation_interval
        / measure_median_seconds(five_replicates.train_and_validate, 3),
    )


def measure_peer_costs(
    cases: list, thread_count: int, device: str
) -> dict[RecommenderParams, IntervalCost]:
    from benchmarks.peer import BATCH_SIZE, MaldiNnTrainer, compute_peer_metric

    torch.set_num_threads(thread_count)
    training_data = SpectraData.load(get_driams_sized_cohort())
    rng = np.random.default_rng(0)
    label_count = len(training_data.split.val.drug)
    metric_seconds = measure_seconds(
        lambda: compute_peer_metric(rng.random(label_count, np.float32), training_data.split.val)
    )
    costs = {}
    for params in cases:
        peer = MaldiNnTrainer(training_data, params, 0, device)

        def time_step(peer: MaldiNnTrainer = peer) -> float:
            batch = peer.build_batch(
                training_data.split.train,
                rng.integers(len(training_data.split.train.drug), size=BATCH_SIZE),
            )
            return measure_seconds(lambda: (peer.train_step(batch), _synchronize_device(device)))

        def time_val_batch(peer: MaldiNnTrainer = peer) -> float:
            batch = peer.build_batch(
                training_data.split.val,
                rng.integers(label_count - BATCH_SIZE) + np.arange(BATCH_SIZE),
            )
            return measure_seconds(lambda: peer.predict(batch))

        time_step()
        step_times = [time_step(), time_step()]
        batch_times = [time_val_batch()]
        while sum(step_times) < TIMING_SECONDS and len(step_times) < INTERVAL_STEP_COUNT:
            step_times.append(time_step())
        while sum(batch_times) < TIMING_SECONDS / 2 and len(batch_times) < label_count / BATCH_SIZE:
            batch_times.append(time_val_batch())
        check_seconds = np.mean(batch_times) * label_count / BATCH_SIZE + metric_seconds
        costs[params] = IntervalCost(
            float(np.mean(step_times)), float(check_seconds), len(step_times) < INTERVAL_STEP_COUNT
        )
    return costs


def estimate_grid_seconds(costs: dict[RecommenderParams, IntervalCost]) -> float:
    """Sum one interval of each embedder and size. The two branches' costs are additive."""
    base_seconds = costs[RecommenderParams()].interval_seconds
    pairs = product(EMBEDDERS, ("S", "M", "L", "XL"))
    return sum(
        costs[RecommenderParams(embedder=embedder)].interval_seconds
        + costs[RecommenderParams(size=size)].interval_seconds
        - base_seconds
        for embedder, size in pairs
    )


def format_title(params: RecommenderParams) -> str:
    settings = (
        f"{name} {value}"
        for name, value in params.get_identity().items()
        if name in params.CONDITIONS
    )
    return ", ".join([params.embedder, *settings])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=cpu_count())
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--only", nargs="+", choices=EMBEDDERS, help="embedders, at size M")
    parser.add_argument("--branches", action="store_true", help="other settings of the embedders")
    options = parser.parse_args()
    cases = (
        [RecommenderParams(embedder=embedder) for embedder in options.only]
        if options.only
        else CASES
    )
    cases = BRANCH_CASES if options.branches else cases
    names = {case: (format_title(case), case.size) for case in cases}
    get_driams_sized_cohort()
    project_costs, flop_rate, fit_step_rate = run_in_subprocess(
        measure_project_costs, cases, options.threads, options.device
    )
    title = f"One interval on {options.device}, {options.threads} threads (* extrapolated)"
    peer_costs: dict[RecommenderParams, IntervalCost] = {}
    if find_spec("maldi_nn") is None:
        print_table(
            title,
            ["Embedder", "Size", "Step", "Interval"],
            [(*names[params], project_costs[params]) for params in cases],
        )
    else:
        peer_costs = run_in_subprocess(measure_peer_costs, cases, options.threads, options.device)
        print_table(
            title,
            ["Embedder", "Size", "Peer step", "Peer interval", "Step", "Interval", "Ratio"],
            [
                (
                    *names[params],
                    peer_costs[params],
                    project_costs[params],
                    format(
                        peer_costs[params].interval_seconds
                        / project_costs[params].interval_seconds,
                        ".1f",
                    )
                    + "×",
                )
                for params in cases
            ],
        )
        if cases is CASES:
            speedup = estimate_grid_seconds(peer_costs) / estimate_grid_seconds(project_costs)
            print(f"\nThe whole grid, unpruned: {speedup:.1f}×")
    # The first layer needs no gradient for its input.
    step_flops = 128 * (4 * 6000 * 512 + 6 * (512 * 256 + 256 * 128 + 128 * 64))
    for embedder in ("onehot", "morgan", "lingo"):
        if cost := project_costs.get(RecommenderParams(embedder=embedder)):
            efficiency = step_flops / cost.step_seconds / flop_rate
            print(f"{embedder} M: {efficiency:.0%} of {flop_rate / 1e9:,.0f} GFLOP/s")
    print(f"morgan M with 5 seeds: {fit_step_rate:,.0f} fit-steps a second, validation included")
    if cost := peer_costs.get(RecommenderParams()):
        speedup = fit_step_rate * cost.interval_seconds / INTERVAL_STEP_COUNT
        print(f"That is {speedup:,.1f}× the peer, seed after seed")


if __name__ == "__main__":
    main()
