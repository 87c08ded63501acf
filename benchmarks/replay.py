"""Replay recorded learning curves through the real pruning rule, on simulated workers."""

import heapq
from collections import deque
from collections.abc import Sequence
from itertools import count
from statistics import fmean
from typing import NamedTuple

import numpy as np

from amr_models.metrics.scores import compute_sample_sd
from search.spec.schema import Spec
from search.study.group_study import GroupStudy
from search.trial import TrialResult

CurveGroup = list[dict]
"""A curve for each configuration: params, mean_best and steps by check, and final by replicate."""


class ReplayOutcome(NamedTuple):
    speedup: float
    """Step count of the full grid, divided by the step count with pruning."""
    regrets: np.ndarray
    """Each group's loss against the full grid's best trial, in its across-seed deviations."""

    @classmethod
    def from_scores(
        cls, groups: Sequence[CurveGroup], selected_scores: Sequence[float], step_count: int
    ) -> "ReplayOutcome":
        best_scores = [max((curve["final"] for curve in group), key=fmean) for group in groups]
        regrets = [
            (fmean(seed_scores) - selected_score) / compute_sample_sd(seed_scores)
            for seed_scores, selected_score in zip(best_scores, selected_scores, strict=True)
        ]
        return cls(
            sum(curve["steps"][-1] for group in groups for curve in group) / step_count,
            np.array(regrets),
        )

    def __str__(self) -> str:
        within_tolerance = f"{(self.regrets <= 1).sum()} of {len(self.regrets)}"
        return f"{self.speedup:.2f}× | {within_tolerance} | {self.regrets.max():.2f}"


def replay_curves(spec: Spec, groups: Sequence[CurveGroup], worker_count: int) -> ReplayOutcome:
    """Run `groups` as one search, round-robin. Simulated time is in training steps."""
    group_studies = [GroupStudy(spec, {}) for _ in groups]
    curves = [
        {spec.search_space.compute_key(curve["params"]): curve for curve in group}
        for group in groups
    ]
    group_queue = deque(range(len(groups)))
    events = []
    event_ids = count()
    step_count = 0

    def schedule_trial(start: float, group: int, trial, last_check: int) -> None:
        curve = curves[group][trial.key]
        rungs = (rung for rung in spec.rung_checks if rung > last_check)
        check = min(len(curve["steps"]), next(rungs, 10**9))
        heapq.heappush(
            events, (start + curve["steps"][check - 1], next(event_ids), start, group, trial, check)
        )

    now = 0.0
    while True:
        while len(events) < worker_count and any(study.pending_count for study in group_studies):
            group_queue.rotate(-1)
            if trial := group_studies[group_queue[-1]].ask():
                schedule_trial(now, group_queue[-1], trial, 0)
        if not events:
            return ReplayOutcome.from_scores(
                groups, [study.best_trial.val_mean for study in group_studies], step_count
            )
        now, _, start, group, trial, check = heapq.heappop(events)
        curve = curves[group][trial.key]
        values = curve["mean_best"][:check]
        is_finished = check == len(curve["steps"])
        if is_finished or group_studies[group].should_prune(trial.key, values):
            state, best_scores = (
                ("complete", curve["final"]) if is_finished else ("pruned", values[-1:])
            )
            group_studies[group].tell(
                TrialResult(*vars(trial).values(), state, values, best_scores, 0, 0, 1, "cpu")
            )
            step_count += curve["steps"][check - 1]
        else:
            schedule_trial(start, group, trial, check)


def replay_fixed_cutoff(groups: Sequence[CurveGroup], cutoff_check: int) -> ReplayOutcome:
    """Train every trial to `cutoff_check`, and only the best of each group to completion."""

    def get_value_at_cutoff(curve: dict, name: str) -> float:
        return curve[name][:cutoff_check][-1]

    selected_curves = [
        max(group, key=lambda curve: get_value_at_cutoff(curve, "mean_best")) for group in groups
    ]
    step_count = sum(get_value_at_cutoff(curve, "steps") for group in groups for curve in group)
    step_count += sum(
        curve["steps"][-1] - get_value_at_cutoff(curve, "steps") for curve in selected_curves
    )
    return ReplayOutcome.from_scores(
        groups, [fmean(curve["final"]) for curve in selected_curves], step_count
    )
