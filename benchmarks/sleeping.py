"""A task whose trials only sleep, to measure the overhead of the search itself."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import override

import numpy as np

from amr_models.metrics.registry import Metric
from amr_models.metrics.scores import Scores
from amr_models.params import Parameters
from amr_models.serialization import write_model
from amr_models.training.protocol import ValidationResult
from search import Spec
from search.spec.registry import TASKS, DataKind, TaskEntry
from search.tasks.base import Task, TaskData, TestResult


class SleepingParams(Parameters):
    number: int = 0
    variant: int = 0
    checks: int = 3
    seconds: float = 0.0
    """Sleep duration per check."""


@dataclass
class Sleeper:
    params: SleepingParams
    seeds: Sequence[int]
    check_count: int = 0

    def train_and_validate(self) -> ValidationResult:
        time.sleep(self.params.seconds)
        self.check_count += 1
        scores = [
            (self.params.number + 500 * self.params.variant) * 7919 % 10007 / 10007 + seed / 1e6
            for seed in self.seeds
        ]
        return ValidationResult(
            scores,
            scores,
            1 / self.check_count,
            self.check_count,
            self.check_count == self.params.checks,
        )

    def get_state(self) -> dict:
        return {"done": np.array(self.check_count)}

    def load_state(self, state: dict) -> None:
        self.check_count = int(state["done"])

    def save(self, output_directory: Path) -> None:
        # `export` copies only registered kinds. Nothing loads this empty model.
        write_model(output_directory, "specialist", {}, {})


class SleepingTask(Task):
    content_hash = "none"
    simulated = True

    def __init__(self, data: Path, spec: Spec) -> None:
        super().__init__(data, spec.replace_settings(metric="score"))

    @override
    def load(self) -> TaskData:
        return TaskData(None, NullTester())

    @staticmethod
    @override
    def create_trainer(*_: object) -> SimpleNamespace:
        return SimpleNamespace(create_replicates=Sleeper)

    @override
    def estimate_cost(self, params: dict) -> float:
        return 1 + params["checks"] * params["seconds"]

    @override
    def measure_memory(self, params: dict, device: str) -> float:
        return 0


class NullTester:
    def evaluate_model(self, *_: object) -> TestResult:
        return TestResult(Scores({}))


ANY_DATASET = DataKind("dataset", {"score": Metric(None)})
TASKS["sleeping"] = TaskEntry(SleepingParams, ANY_DATASET, "benchmarks.sleeping:SleepingTask")
