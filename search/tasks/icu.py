"""The ICU LSTM as a search task."""

from dataclasses import replace
from pathlib import Path
from typing import override

from amr_models.hardware.memory import MemoryCounter
from amr_models.hardware.synthetic_data import DataShape
from amr_models.icu.cohort import build_cohort_table, format_methods, get_subgroups
from amr_models.icu.data import IcuData
from amr_models.icu.params import UNDERSAMPLE, IcuParams
from amr_models.icu.trainer import IcuTrainer
from amr_models.metrics.predictions import Cohort
from amr_models.metrics.registry import Metric
from amr_models.training.runtime import dedicate_process
from data_prep.errors import InputError
from data_prep.icu.dataset import IcuDataset
from search.spec.schema import Spec
from search.spec.space import Point
from search.tasks.base import Task, TaskData, Trainer
from search.tasks.icu_tester import IcuTester

MIN_CASES = 50
MIN_CASES_PER_FOLD = 3
BASELINE_SECONDS_PER_WINDOW = 1e-4


class IcuTask(Task):
    stack_size = 100

    def __init__(self, data: Path, spec: Spec) -> None:
        super().__init__(data, spec)
        self.data = IcuDataset(data)
        manifest = self.data.manifest
        self.content_hash = manifest.content_hash
        self.simulated = manifest.simulated
        self.tags = {"anchor": manifest.anchor}
        metric = "average_precision" if spec.metric == "auto" else spec.metric
        fold_count = spec.folds or 5
        self.spec = self.resolve_spec(spec.replace_settings(metric=metric, folds=fold_count))

        windows = self.data.windows
        minority_patient_count = min(
            len(set(windows.unit[class_mask])) for class_mask in (windows.mdr, ~windows.mdr)
        )
        if minority_patient_count < (
            min_patient_count := max(MIN_CASES, 2 * fold_count * MIN_CASES_PER_FOLD)
        ):
            raise InputError(
                f"'{data}' is too small to train on: it has {windows.mdr.sum()} cases and "
                f"{(~windows.mdr).sum()} control windows, and a search with {fold_count} folds "
                f"needs {min_patient_count} patients of each class."
            )
        is_partitioned = spec.search_space.is_repeated
        slot_count, channel_count = windows.exposure.shape[1:]
        self._memory_counter = MemoryCounter(
            DataShape(drugs={}, code=spec.code, slot_count=slot_count, channel_count=channel_count)
        )
        self._training_data = replace(
            IcuData.load(self.data, fold_count, is_partitioned), code=spec.code
        )
        test_description = (
            "a third of each partition" if is_partitioned else f"a locked {windows.test.sum():,}"
        )
        self.notes = [
            f"Windows: {len(windows):,} with {windows.mdr.sum():,} cases, anchor {manifest.anchor};"
            f" {test_description} for testing.",
            f"Metric: {metric}, over {spec.seeds} × {fold_count} folds. The baseline sees only "
            "how long the stay has lasted.",
        ]
        self.validate_plugins()

    @override
    def describe_data(self) -> tuple[Cohort, str]:
        test_mask = self.data.windows.test
        is_repeated = self.spec.search_space.is_repeated
        split_masks = (
            {"all": test_mask | True}
            if is_repeated
            else {"training": ~test_mask, "test": test_mask}
        )
        return build_cohort_table(self.data, split_masks), format_methods(self.data)

    @override
    def load(self) -> TaskData:
        tester = IcuTester(
            self.spec, self._training_data, self.data.windows, get_subgroups(self.data)
        )
        return TaskData(self._training_data, tester)

    @classmethod
    @override
    def create_trainer(
        cls, training: IcuData, metric: Metric, device: str, threads: int
    ) -> Trainer:
        dedicate_process(threads)
        return IcuTrainer(training, metric, device)

    @override
    def estimate_cost(self, params: Point) -> float:
        windows = self.data.windows
        row_count = 2 * windows.mdr.sum() if params["loss"] == UNDERSAMPLE else len(windows)
        return row_count * (8 * params.get("hidden", 10) + windows.exposure.shape[-1])

    @override
    def estimate_network_memory(self, network: IcuParams, device: str) -> float:
        windows = self.data.windows
        fit_count = max(
            self.spec.replicates, self.stack_size if self.spec.search_space.is_repeated else 1
        )
        # The inputs as floats, and each fit's row indices and validation logits.
        row_bytes = 8 * windows.exposure.size + 24 * fit_count * len(windows)
        return row_bytes + self._memory_counter.estimate_trial_bytes(network, fit_count, device)

    @override
    def estimate_test_seconds(self, trial_seconds: float) -> float:
        """Include the baselines, which a partition's groups share, and the plain-BCE LSTM."""
        space = self.spec.search_space
        baselines_per_group = (
            len(space.partitions) * len(space.get_values("features")) / len(space.groups)
        )
        baseline_seconds = (
            min(baselines_per_group, 1) * BASELINE_SECONDS_PER_WINDOW * len(self.data.windows)
        )
        reference_seconds = 1.5 * trial_seconds if "fitted" in space.get_values("threshold") else 0
        return super().estimate_test_seconds(trial_seconds) + baseline_seconds + reference_seconds
