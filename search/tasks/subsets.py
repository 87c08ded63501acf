"""Expansion of `top25` and `each` to the species, pairs and sites that have enough data."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from amr_models.spectra.metrics import SpectraScorer
from amr_models.spectra.splits import SplitSource, Subset
from data_prep.errors import InputError, format_truncated_list, require_choice
from data_prep.spectra.dataset import LabelledSpectra
from search.spec.schema import Spec

MIN_SPECTRUM_COUNTS = {"species": (50, 10), "site": (10, 3), "train_spectra": (10, 3)}
"""Minimum (training, validation) spectrum counts. A species' model replaces a general one."""
MIN_BUDGET_FRACTION = 0.95
"""Splits are grouped by patient, so a subset can be slightly smaller than `train_spectra`."""


class SubsetSizes(NamedTuple):
    train: int
    val: int
    labels: int


@dataclass
class Subsets:
    """Resolves `topN` and `each` in `spec` to names, and removes the `skipped` groups from it."""

    spec: Spec
    pool: SplitSource
    find_leakage_reason: Callable[[LabelledSpectra], str | None]
    """Returns the reason why the labels must not be used for scoring, or None."""
    sizes: dict[Subset, SubsetSizes] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._partitions = self.spec.search_space.partitions
        space = dict(self.spec.space)
        for name in (
            name for name in ("species", "pair", "site") if name in self.spec.search_space.names
        ):
            known_values = self._list_by_frequency(name)
            selector = space.get(name)
            if isinstance(selector, str) and (
                match := re.fullmatch(r"each|top([1-9]\d*)", selector)
            ):
                space[name] = self._select_top(
                    name, known_values, int(match[1] or len(known_values))
                )
                if not known_values and name == "site":
                    del space[name]  # The dataset has a single site.
                elif not space[name]:
                    raise self._create_empty_search_error(name)
            else:
                for value in filter(None, self.spec.search_space.get_values(name)):
                    require_choice(name, value, known_values)
        self.spec = self._drop_small_groups(self.spec.replace_settings(space=space))

    def _list_by_frequency(self, name: str) -> list[str]:
        if name == "pair":
            return list(self.pool.pairs)
        metadata = self.pool.metadata
        counts = (metadata["split"] == "train").groupby(metadata[name], observed=True).sum()
        return list(counts.sort_values(ascending=False, kind="stable").index)

    def _select_top(self, name: str, known_values: list[str], count: int) -> list[str]:
        if name != "pair":
            return known_values[:count]
        # The paper counts only the pairs that can be trained and scored.
        usable_pairs = (pair for pair in known_values if self._is_usable(Subset(pair=pair)))
        return [pair for _, pair in zip(range(count), usable_pairs, strict=False)]

    def _drop_small_groups(self, spec: Spec) -> Spec:
        subsets = dict.fromkeys(
            Subset.from_params(g)._replace(partition=None)
            for g in spec.search_space.groups.values()
        )
        usable_subsets = [subset for subset in subsets if self._is_usable(subset)]
        if not usable_subsets:
            raise self._create_empty_search_error("group")
        space = dict(spec.space)
        skip = [_get_filters(s) for s in subsets if s not in usable_subsets]
        for name in (name for name in Subset._fields[:-1] if isinstance(space.get(name), list)):
            space[name] = [
                v for v in space[name] if any(getattr(s, name) == v for s in usable_subsets)
            ]
            skip = [values for values in skip if values[name] in space[name]]
        return spec.replace_settings(space=space, skip=[*spec.skip, *skip])

    def _is_usable(self, subset: Subset) -> bool:
        subsets = [subset._replace(partition=partition) for partition in self._partitions]
        if all(partition_subset in self.sizes for partition_subset in subsets):
            return True
        sizes: dict[Subset, SubsetSizes] = {}
        for partition_subset in subsets:
            test = self.pool.get_test_labels(partition_subset)
            # One seed's folds at a time, since a thousand seeds' would take gigabytes.
            for seed in self.spec.replicate_seeds[: None if self.spec.folds else 1]:
                for split in self.pool.create_splits(partition_subset, [seed]).values():
                    if reason := next(
                        self._iterate_skip_reasons(partition_subset, split.train, split.val, test),
                        None,
                    ):
                        self.skipped[format_subset(subset)] = reason
                        return False
                    size = SubsetSizes(
                        len(split.train.rows), len(split.val.rows), len(split.train.drug)
                    )
                    sizes.setdefault(partition_subset, size)
        self.sizes |= sizes
        return True

    def _iterate_skip_reasons(
        self, subset: Subset, train: LabelledSpectra, val: LabelledSpectra, test: LabelledSpectra
    ) -> Iterator[str]:
        labels_by_split = {"training": train, "validation": val, "test": test}
        if budget := subset.train_spectra:
            spectrum_count = len(train.rows) + len(val.rows) * self.pool.budget_covers_validation(
                train
            )
            if spectrum_count < MIN_BUDGET_FRACTION * budget:
                yield f"only {spectrum_count:,} spectra to train with"
        min_counts = max(
            (
                MIN_SPECTRUM_COUNTS[name]
                for name in _get_filters(subset)
                if name in MIN_SPECTRUM_COUNTS
            ),
            default=(1, 1),
        )
        for (split_name, labels), min_count in zip(
            labels_by_split.items(), (*min_counts, 1), strict=True
        ):
            if len(labels.rows) < min_count:
                shortage_message = (
                    f"only {len(labels.rows)} {split_name} spectra, where {min_count} are needed"
                )
                yield shortage_message if len(labels.rows) else f"no {split_name} spectra"
            if subset.pair and len(set(labels.resistant)) < 2:
                yield f"only one class among the {split_name} labels"
        if not (scorer := SpectraScorer(self.spec.objective, val)).group_count:
            yield (
                f"{self.spec.metric} cannot be computed: none of the validation "
                f"{scorer.metric.over} has both a resistant and a susceptible label. "
                "Choose another metric, or add data"
            )
        yield from filter(None, map(self.find_leakage_reason, (val, test)))

    def _create_empty_search_error(self, subject: str) -> InputError:
        reasons = format_truncated_list(
            (f"{group}: {reason}" for group, reason in self.skipped.items()), 3
        )
        if list(self.skipped) == [format_subset(Subset())]:
            return InputError(f"The data cannot be searched: {self.skipped.popitem()[1]}.")
        return InputError(f"No {subject} can be searched. {reasons or 'The data name no species'}.")


def format_subset(subset: Subset) -> str:
    value_labels = (
        v if isinstance(v, str) else f"{n}={v}" for n, v in _get_filters(subset).items()
    )
    return ", ".join(value_labels) or "all"


def _get_filters(subset: Subset) -> dict[str, Any]:
    return {name: value for name, value in subset._asdict().items() if value is not None}
