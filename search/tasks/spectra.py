"""The base class of the tasks on spectra: metric, groups and data loading."""

import math
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, override

import numpy as np

from amr_models.families.pair_models import PairCounts
from amr_models.families.trainer import encode_species, estimate_pairs_seconds
from amr_models.hardware.memory_bound import compute_cpu_memory_bound
from amr_models.hardware.synthetic_data import DataShape
from amr_models.metrics.predictions import Cohort
from amr_models.metrics.registry import Metric
from amr_models.recommender.data import SpectraData
from amr_models.recommender.embedders import get_embedder
from amr_models.recommender.params import EMBEDDING_SIZE, SIZES
from amr_models.recommender.trainer import RecommenderTrainer
from amr_models.spectra.cohort import build_cohort_table, format_methods, get_subgroups
from amr_models.spectra.ensemble import SpectraEnsemble
from amr_models.spectra.metrics import SpectraScorer, choose_default_metric
from amr_models.spectra.predictions import get_unit_name
from amr_models.spectra.splits import SplitSource, Subset
from amr_models.spectra.transform import Transform
from data_prep.errors import format_truncated_list
from data_prep.spectra.dataset import Dataset, LabelledSpectra
from search.spec.schema import Spec
from search.tasks.base import FOREST_TIME_FRACTION, Task, TaskData, Trainer
from search.tasks.spectra_tester import DEFAULT_FOREST, SpectraTester
from search.tasks.subsets import Subsets, format_subset

if TYPE_CHECKING:
    from amr_models.hardware.memory import MemoryCounter

GIGAFLOPS_PER_SECOND = 80
"""The throughput of a typical network on one core."""
MIN_RELIABLE_VAL_COUNT = 100
MAX_UNCOUNTED_BYTES = 1e9
"""Below this bound, an exact count would rarely change a placement, and it imports torch."""
SECONDS_PER_LABEL = 2.5e-5
"""The time for testing and reporting."""
ENSEMBLE_TIME_FRACTION = 0.015
"""The fraction of the time budget for ensemble selection, whose cost grows with the budget."""


class SpectraTask(Task):
    def __init__(self, data: Path, spec: Spec) -> None:
        super().__init__(data, spec)
        self.data = Dataset(data)
        manifest = self.data.manifest
        self.content_hash = manifest.content_hash
        self.simulated = manifest.simulated
        if self.data.has_regrouped_copies:
            # The content hash is unchanged, but trials by an earlier release had other folds.
            self.tags["copies"] = "regrouped"
        self._pair_counts: dict[Subset, PairCounts] = {}
        self._partition = spec.search_space.partitions[0]
        folds = spec.folds or self.get_default_folds()
        self.pool = SplitSource.from_dataset(
            self.data, folds, include_test=True, load_intensities=False
        )

        metric = self.get_default_metric(spec) if spec.metric == "auto" else spec.metric
        spec = self.resolve_spec(spec.replace_settings(folds=folds, metric=metric))
        subsets = Subsets(spec, self.pool, self.find_leakage_reason)
        self.spec = subsets.spec
        self.sizes = subsets.sizes
        self.skipped = subsets.skipped
        self.notes[:0] = self._build_notes()
        self.validate_plugins()

    def get_default_folds(self) -> int | None:
        return 5 if self._partition else None

    def get_default_metric(self, spec: Spec) -> str:
        return (
            "pair_auc"
            if "pair" in spec.search_space.names
            else choose_default_metric(self._val_labels)
        )

    @override
    def describe_data(self) -> tuple[Cohort, str]:
        split = self.data.spectra["split"].to_numpy()
        split_masks = {"training": split == "train", "validation": split == "val"}
        if self.spec.folds:
            split_masks = {"training, in folds": split != "test"}
        split_masks = (
            {"all": np.ones(len(split), bool)}
            if self._partition
            else split_masks | {"test": split == "test"}
        )
        return build_cohort_table(self.data, split_masks), format_methods(self.data)

    def find_leakage_reason(self, labels: LabelledSpectra) -> str | None:
        """Return the reason why `labels` cannot be used for validation or testing, if any."""
        return None

    @override
    def load(self) -> TaskData:
        training = self.load_training()
        if self.spec.search_space.is_repeated:
            rows = np.arange(len(self.pool.metadata))
            x = training.pool.labels.intensities
        else:
            is_test = self.pool.get_test_mask(None)
            rows = np.flatnonzero(is_test)
            x = self.data.intensities(is_test)
        units = get_unit_name(self.data)
        subgroups = get_subgroups(self.data)
        references = self.get_reference_models()
        tester = SpectraTester(
            self.spec, self.pool, rows, x, units, subgroups, references, training
        )
        return TaskData(training, tester)

    def load_training(self) -> SpectraData:
        data = SpectraData.load(self.data, self.spec.folds, self.spec.search_space.is_repeated)
        return replace(data, code=self.spec.code)

    @classmethod
    @override
    def create_trainer(
        cls, training: SpectraData, metric: Metric, device: str, threads: int
    ) -> Trainer:
        return RecommenderTrainer(training, metric, device)

    @override
    def estimate_test_seconds(self, trial_seconds: float) -> float:
        """Include ensemble selection, member predictions, the reference forest and the report."""
        spec = self.spec
        shared_seconds = SECONDS_PER_LABEL * self.data.manifest.counts["labels"]
        shared_seconds += ENSEMBLE_TIME_FRACTION * (spec.budget_seconds or 0) * spec.ensemble
        group_seconds = super().estimate_test_seconds(trial_seconds) + self._forest_seconds
        return group_seconds + shared_seconds / len(spec.search_space.groups)

    @cached_property
    def _forest_seconds(self) -> float:
        """The first group's reference forest fit time, or 0 unless a time budget allows it."""
        groups = self.spec.search_space.groups
        budget_seconds = self.spec.budget_seconds
        if not budget_seconds:
            return 0
        counts = self.get_pair_counts(Subset.from_params(next(iter(groups.values()))))
        seconds = estimate_pairs_seconds(DEFAULT_FOREST, counts, self.data.manifest.features)
        return seconds if seconds <= FOREST_TIME_FRACTION * budget_seconds / len(groups) else 0

    def get_pair_counts(self, subset: Subset) -> PairCounts:
        """Return the training label counts per species-drug pair of `subset`."""
        if subset not in self._pair_counts:
            train = next(iter(self.pool.create_splits(subset, [self.spec.seed]).values())).train
            species = encode_species(self.pool)[1]
            self._pair_counts[subset] = PairCounts.from_labels(train, species, len(self.pool.drugs))
        return self._pair_counts[subset]

    def estimate_epoch_gigaflops(self, params: Any) -> float:
        """Estimate the gigaflops per epoch of a recommender with `params`."""
        sizes = self.sizes[Subset.from_params(vars(params))]
        embedder = get_embedder(params.embedder)
        feature_count = Transform.from_params(params).get_output_width(self.data.manifest.features)
        widths = (feature_count, *SIZES[params.size], EMBEDDING_SIZE)
        weight_count = sum(a * b for a, b in pairwise(widths))
        width_ratio = (params.width or 1) / params.CONDITIONS["width"].defaults.get(
            params.embedder, 1
        )
        step_gigaflops = (
            6e-9 * weight_count * params.batch_size + embedder.gigaflops * width_ratio**2
        )
        example_count = sizes.labels if params.batching == "pairs" else sizes.train
        return step_gigaflops * math.ceil(example_count / params.batch_size)

    @override
    def estimate_network_memory(self, network: Any, device: str) -> float:
        bound = compute_cpu_memory_bound(network, self._data_shape, self.spec.replicates)
        if device == "cpu" and bound < MAX_UNCOUNTED_BYTES:
            return bound
        return self._memory_counter.estimate_trial_bytes(
            network, self.spec.replicates, device, bool(self.spec.folds)
        )

    def get_reference_models(self) -> dict[str, SpectraEnsemble]:
        """Return the reference models to score with each group's best model, by name."""
        return {}

    @cached_property
    def _memory_counter(self) -> "MemoryCounter":
        from amr_models.hardware.memory import MemoryCounter

        return MemoryCounter(self._data_shape)

    @cached_property
    def _data_shape(self) -> DataShape:
        """Memory is counted for the largest group, so each architecture is counted only once."""
        max_sizes = max(self.sizes.values())
        feature_count = self.data.manifest.features
        return DataShape(
            feature_count, self.data.drugs, max_sizes.train, max_sizes.labels, self.spec.code
        )

    @cached_property
    def _val_labels(self) -> LabelledSpectra:
        """The validation labels of all species and sites."""
        return self.pool.create_splits(Subset(partition=self._partition), [0])[0].val

    def _build_notes(self) -> list[str]:
        spec = self.spec
        manifest = self.data.manifest
        sites = f" from {', '.join(manifest.sites)}" if manifest.sites else ""
        split_summary = ", ".join(
            f"{counts['spectra']:,} {split_name}" for split_name, counts in manifest.splits.items()
        )
        notes = [f"Spectra{sites}: {split_summary}."]
        if spec.folds:
            fold_source = (
                "two thirds of each partition" if self._partition else "train and val together"
            )
            notes.append(
                f"Replicates: {spec.seeds} × {spec.folds} folds of {fold_source}, "
                f"which keep {get_unit_name(self.data)} whole."
            )
        if set(spec.search_space.names).isdisjoint(Subset._fields) and not spec.folds:
            scorer = SpectraScorer(spec.objective, self._val_labels)
            notes.append(
                f"Metric: {spec.metric}, over the "
                f"{scorer.group_count:,} of {scorer.groups.total_count:,} "
                f"validation {scorer.metric.over} that have both classes."
            )
        else:
            notes.append(f"Metric: {spec.metric}.")
        notes.append("The baseline is the antibiogram: how often each species resists each drug.")
        groups = dict.fromkeys(
            Subset.from_params(group) for group in spec.search_space.groups.values()
        )
        notes += [
            f"{format_subset(subset._replace(partition=None))}: "
            f"{self.sizes[subset].train:,} training "
            f"and {self.sizes[subset].val:,} validation spectra."
            for subset in groups
            if subset.train_spectra and subset.partition == self._partition
        ]
        if (
            min_val_count := min(self.sizes[s].val for s in groups)
        ) < MIN_RELIABLE_VAL_COUNT and not spec.folds:
            notes.append(
                f"With as few as {min_val_count} validation spectra, differences "
                "in score are mostly noise. folds=5 validates on all but the test spectra."
            )
        if self.skipped:
            reasons = (f"{group} ({reason})" for group, reason in self.skipped.items())
            notes.append(f"Skipped, and listed in skipped.csv: {format_truncated_list(reasons)}.")
        return notes
