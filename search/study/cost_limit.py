"""Selection of a trial that can finish in the remaining time."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from search.spec.space import Point


class CostLimit(NamedTuple):
    """The maximum estimated cost of a trial that can finish within the time budget."""

    estimate_cost: Callable[[Point], float]
    max_cost: float
    allow_cheapest: bool = False
    """If every point exceeds `max_cost`, select the cheapest one."""

    def select_point(self, points: Iterable[Point]) -> Point | None:
        over_limit_points = []
        for point in points:
            if self.estimate_cost(point) <= self.max_cost:
                return point
            over_limit_points.append(point)
        return (
            min(over_limit_points, key=self.estimate_cost, default=None)
            if self.allow_cheapest
            else None
        )


UNLIMITED = CostLimit(lambda _: 0, math.inf)
