"""A search over several model families on ICU windows."""

from typing import override

import numpy as np

from amr_models.icu.params import IcuParams
from amr_models.icu_families.classifiers import build_features
from amr_models.icu_families.params import IcuFamilyParams
from amr_models.icu_families.trainer import IcuClassifierReplicates
from search.tasks.family_task import FamilyTask
from search.tasks.icu import IcuTask

TYPICAL_EPOCH_COUNT = 21
SECONDS_PER_STEP = 2e-4
"""With the epoch count above, describes a fit in a stack of width-10 LSTMs on one core."""


class IcuFamiliesTask(FamilyTask, IcuTask):
    replicates_class = IcuClassifierReplicates
    is_cost_in_seconds = True

    @override
    def estimate_network_cost(self, network: IcuParams) -> float:
        row_count = len(self._training_data.windows)
        step_count = min(TYPICAL_EPOCH_COUNT, network.max_epochs) * row_count / network.batch_size
        return step_count * SECONDS_PER_STEP * (0.7 + network.hidden * network.batch_size / 1000)

    @override
    def estimate_classifier_seconds(self, config: IcuFamilyParams) -> float:
        row_counts = np.array([len(self._training_data.windows)])
        feature_count = self._count_features(config)
        return config.family.estimate_seconds(config, row_counts, feature_count).sum()

    @override
    def estimate_classifier_memory(self, config: IcuFamilyParams) -> float:
        row_count = len(self._training_data.windows)
        feature_count = self._count_features(config)
        return config.family.estimate_memory_bytes(
            config, row_count, feature_count, self.spec.replicates * row_count
        )

    @override
    def estimate_test_seconds(self, trial_seconds: float) -> float:
        return 1 + 5e-4 * len(self.data.windows)

    def _count_features(self, config: IcuFamilyParams) -> int:
        return build_features(self.data.windows[np.arange(1)], config).shape[1]
