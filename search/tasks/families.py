"""A search over several model families on spectra."""

from typing import override

import numpy as np

from amr_models.families.params import FamilyParams
from amr_models.families.trainer import PairReplicates, estimate_pairs_seconds
from amr_models.recommender.embedders import get_embedder
from amr_models.recommender.params import RecommenderParams
from amr_models.spectra.splits import Subset
from amr_models.spectra.transform import Transform
from data_prep.drugs.features import require_smiles
from search.spec.schema import Spec
from search.tasks.family_task import FamilyTask
from search.tasks.spectra import GIGAFLOPS_PER_SECOND, SpectraTask

SPECTRA_POOLING = 3
DEFAULT_FOLD_COUNT = 5
MIN_HOLDOUT_SPECTRUM_COUNT = 2000
"""Cross-validation is the default below this validation spectrum count."""
MAX_VALUES_FOR_FOLDS = 3e7
"""The limit on labels × features, above which five folds would take too long."""
TYPICAL_EPOCH_COUNT = 50
SECONDS_PER_STEP = 1e-3
"""With the epoch count above, describes a typical network on one core."""


class FamiliesTask(FamilyTask, SpectraTask):
    replicates_class = PairReplicates
    is_cost_in_seconds = True

    @override
    def get_default_folds(self) -> int | None:
        manifest = self.data.manifest
        value_count = manifest.counts["labels"] * Transform(self._pooling).get_output_width(
            manifest.features
        )
        is_small = manifest.splits["val"]["spectra"] < MIN_HOLDOUT_SPECTRUM_COUNT
        return (
            DEFAULT_FOLD_COUNT
            if is_small and value_count < MAX_VALUES_FOR_FOLDS
            else super().get_default_folds()
        )

    @override
    def get_default_metric(self, spec: Spec) -> str:
        """Return a within-pair metric, which knowing the species alone cannot improve."""
        return "weighted_pair_auc"

    @override
    def resolve_spec(self, spec: Spec) -> Spec:
        spec = super().resolve_spec(spec)
        embedders = spec.search_space.get_values("embedder")
        if any(get_embedder(name).features != "encode_one_hot" for name in embedders):
            require_smiles(
                self.data.drugs
            )  # Raises an error that lists the drugs without a structure.
        if "pooling" in spec.search_space.names:
            return spec
        return spec.replace_settings(space={"pooling": self._pooling} | spec.space)

    @override
    def estimate_network_cost(self, network: RecommenderParams) -> float:
        row_count = self.sizes[Subset.from_params(vars(network))].train
        step_seconds = np.ceil(row_count / network.batch_size) * SECONDS_PER_STEP
        epoch_seconds = self.estimate_epoch_gigaflops(network) / GIGAFLOPS_PER_SECOND + step_seconds
        return float(min(TYPICAL_EPOCH_COUNT, network.max_epochs) * epoch_seconds)

    @override
    def estimate_classifier_seconds(self, config: FamilyParams) -> float:
        counts = self.get_pair_counts(Subset.from_params(vars(config)))
        return estimate_pairs_seconds(config, counts, self.data.manifest.features)

    @override
    def estimate_classifier_memory(self, config: FamilyParams) -> float:
        subset = Subset.from_params(vars(config))
        sizes = self.sizes[subset]
        feature_count = self.data.manifest.features
        transform = Transform.from_params(config)
        width = transform.get_output_width(feature_count)
        max_pair_size = self.get_pair_counts(subset).tested.max()
        label_count = self.spec.replicates * sizes.labels
        fit_bytes = config.family.estimate_memory_bytes(config, max_pair_size, width, label_count)
        return transform.estimate_copy_bytes(sizes.train, feature_count) + fit_bytes

    @property
    def _pooling(self) -> int:
        """The default pooling width: 1 for tables, whose adjacent columns may be unrelated."""
        return 1 if self.data.manifest.recipe == "table" else SPECTRA_POOLING
