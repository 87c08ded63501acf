"""The result types of `explain`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd


class Finding(NamedTuple):
    """Feature importance for one species-drug pair, or for an ICU model."""

    name: str
    table: pd.DataFrame
    """The most important features, indexed by their column in `means`."""
    means: np.ndarray
    """Each feature's mean: among the resistant, and among the susceptible."""


@dataclass(frozen=True)
class Explanation:
    findings: Sequence[Finding]
    simulated: bool
    notes: list[str]


def compute_class_means(x: np.ndarray, positive: np.ndarray) -> np.ndarray:
    return np.stack([x[positive].mean(0), x[~positive].mean(0)])
