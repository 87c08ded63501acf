"""Measure the speedup and regret of pruning, on the curves from `benchmarks.record_curves`.

The defaults were tuned on cohorts with odd seeds. Those with even seeds are held out.
"""

import json
from collections.abc import Iterator
from itertools import combinations, product
from unittest.mock import patch

import numpy as np

from benchmarks.common import print_table
from benchmarks.record_curves import (
    CURVES_DIRECTORY,
    LEARNING_RATES,
    MIXED_LEARNING_RATES,
    VARIANTS,
    build_mixed_spec,
)
from benchmarks.replay import CurveGroup, ReplayOutcome, replay_curves, replay_fixed_cutoff
from search import Spec, load_spec
from search.spec.schema import Asha

COLUMNS = ["Fewer steps", "Groups within one deviation", "Worst loss, in deviations"]


def _load_curves(pattern: str) -> list[CurveGroup]:
    return [
        json.loads(path.read_text()) for path in sorted(CURVES_DIRECTORY.glob(f"{pattern}.json"))
    ]


def load_learning_rate_groups(pattern: str) -> list[CurveGroup]:
    """Load the recommender's groups, each as a search over only the learning rate."""
    return [
        [curve | {"params": {"lr": curve["params"]["lr"]}} for curve in group]
        for group in _load_curves(pattern)
    ]


def report_icu_pruning() -> None:
    tuning_groups = [
        [curve | {"params": curve["params"] | {"hidden": 7}} for curve in group]
        for group in _load_curves("icu-1-*")
    ]
    settings = [
        f"pruning={{first_rung: {first_rung}, reduction: 3}}" for first_rung in (2, 3, 4, 6, 12)
    ]
    rows = [
        (setting, replay_curves(load_spec("icu", ["space.hidden=7", setting]), tuning_groups, 8))
        for setting in settings
    ]
    print_table("ICU settings on the choosing cohort, with 8 workers", ["Setting", *COLUMNS], rows)
    held_out_groups = [[curve for group in _load_curves("icu-2-*") for curve in group]]
    rows = [
        (f"ASHA, {count} workers", replay_curves(load_spec("icu"), held_out_groups, count))
        for count in (1, 8, 64)
    ]
    print_table("The icu preset on the held-out cohort", ["Rule", *COLUMNS], rows)


def report_multi_embedder_pruning() -> None:
    """Replay each cohort's three embedders as one group. No setting was tuned on this case."""
    space = {"embedder": ["morgan", "onehot", "lingo"], "size": "S", "lr": list(LEARNING_RATES)}
    cohorts = (
        [curve for curves in _load_curves(f"recommender-600-{seed}-*") for curve in curves]
        for seed in range(1, 9)
    )
    groups = [group for group in cohorts if len(group) == 18]
    spec = load_spec({"space": space})
    rows = [(f"ASHA, {count} workers", replay_curves(spec, groups, count)) for count in (1, 8, 64)]
    print_table("The defaults with three embedders in a group", ["Rule", *COLUMNS], rows)


def replay_mixed_searches(
    cohort_pattern: str, worker_count: int, pruning: object = "asha"
) -> ReplayOutcome:
    """Replay 45 searches per cohort: every subset of `VARIANTS`, with three learning rate sets.

    Cost is CPU time, because the cost of a step differs between variants.
    """
    subsets = [subset for size in range(1, 5) for subset in combinations(VARIANTS, size)]
    learning_rate_sets = (MIXED_LEARNING_RATES, MIXED_LEARNING_RATES[1:], MIXED_LEARNING_RATES[:2])
    regrets = []
    unpruned_seconds = 0
    pruned_seconds = 0
    for curves, variants, lr in product(
        _load_curves(f"mixed-{cohort_pattern}"), subsets, learning_rate_sets
    ):
        spec = load_spec(build_mixed_spec(variants, lr) | {"pruning": pruning})
        space = spec.search_space
        group = [
            curve | {"steps": curve["seconds"]}
            for curve in curves
            if space.complete_point(curve["params"]) in space
        ]
        outcome = replay_curves(spec, [group], worker_count)
        cost = sum(curve["seconds"][-1] for curve in group)
        regrets = [*regrets, *outcome.regrets]
        unpruned_seconds = unpruned_seconds + cost
        pruned_seconds = pruned_seconds + cost / outcome.speedup
    return ReplayOutcome(unpruned_seconds / pruned_seconds, np.array(regrets))


def report_mixed_pruning() -> None:
    def generate_rows(cohort_pattern: str, settings: list[tuple]) -> Iterator[tuple]:
        for bracket_parameters, first_rung, worker_count in settings:
            with patch("search.study.brackets.BRACKET_PARAMETERS", bracket_parameters):
                outcome = replay_mixed_searches(
                    cohort_pattern, worker_count, {"first_rung": first_rung}
                )
            yield ", ".join(bracket_parameters) or "nothing", first_rung, worker_count, outcome

    kind_parameters = "embedder", "spectrum_embedder"
    rules = (
        (),
        kind_parameters,
        (*kind_parameters, "batching"),
        (*kind_parameters, "batching", "size"),
    )
    columns = ["Rivals share", "First rung", "Workers", "Less time", *COLUMNS[1:]]
    print_table(
        "Mixed searches, choosing",
        columns,
        generate_rows("[13579]", [*product(rules, (4, 6, 8, 12), [1, 8])]),
    )
    settings = [(rules[2], Asha().first_rung, worker_count) for worker_count in (1, 8, 64)]
    settings += [(rule, Asha().first_rung, 1) for rule in rules[:2]]
    print_table("Mixed searches, held out", columns, generate_rows("[02468]", settings))


def build_pruning_spec(pruning: object = "asha") -> Spec:
    return load_spec({"space": {"lr": list(LEARNING_RATES)}, "pruning": pruning})


def main() -> None:
    tuning_groups = load_learning_rate_groups("recommender-600-*[13579]-*")
    print_table(
        "Settings on the choosing cohorts, with 8 workers",
        ["First rung", "Reduction", *COLUMNS],
        (
            (
                first_rung,
                reduction,
                replay_curves(
                    build_pruning_spec({"first_rung": first_rung, "reduction": reduction}),
                    tuning_groups,
                    8,
                ),
            )
            for first_rung, reduction in product((2, 4, 6, 8, 10, 12, 16, 20), (2, 3, 4))
        ),
    )
    for bin_count in (600, 6000):
        if groups := load_learning_rate_groups(f"recommender-{bin_count}-*[02468]-*"):
            rows = [
                (f"ASHA, {count} workers", replay_curves(build_pruning_spec(), groups, count))
                for count in (1, 8, 64)
            ]
            rows += [
                (f"Fixed cut at check {count}", replay_fixed_cutoff(groups, count))
                for count in (4, 8, 16)
            ]
            print_table(
                f"The defaults on held-out cohorts with {bin_count:,} bins",
                ["Rule", *COLUMNS],
                rows,
            )


if __name__ == "__main__":
    main()
    report_multi_embedder_pruning()
    report_mixed_pruning()
    report_icu_pruning()
