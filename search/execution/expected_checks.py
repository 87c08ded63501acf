"""How many checks a trial is expected to take, given early stopping and pruning."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

from amr_models.params import Parameters
from search.spec.schema import Spec
from search.spec.space import Point
from search.study.brackets import get_bracket_key


def estimate_unpruned_check_count(params: Parameters) -> float:
    """Estimated from simulated cohorts. A trial without a network ends at its first check."""
    network = params.get_network()
    return network.estimate_check_count() if network else 1


def estimate_pruned_check_counts(
    spec: Spec, group: Sequence[Point], unpruned_check_counts: Sequence[float]
) -> Iterator[float]:
    """Yield each trial's expected check count, in start order, assuming a random ranking."""
    bracket_sizes: Counter[tuple] = Counter()
    rungs = spec.rung_checks
    reduction = spec.pruning.reduction if spec.pruning else 1
    for point, check_count in zip(group, unpruned_check_counts, strict=True):
        bracket_sizes[bracket := get_bracket_key(point)] += 1
        # The best so far passes every rung, so a small bracket saves little.
        reach_probabilities = [
            1 / min(bracket_sizes[bracket], reduction**rung_index)
            for rung_index in range(len(rungs) + 1)
        ]
        intervals = pairwise(min(check, check_count) for check in (0, *rungs, check_count))
        yield sum(
            probability * (end - start)
            for probability, (start, end) in zip(reach_probabilities, intervals, strict=True)
        )
