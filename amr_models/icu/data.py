"""The windows available for training, and their partitions and folds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from amr_models.folds import assign_folds, get_partition_test_mask
from amr_models.plugins import Code
from data_prep.errors import InputError
from data_prep.icu.dataset import IcuDataset, Windows


@dataclass(frozen=True)
class IcuProvenance:
    """The dataset metadata that is stored with a model."""

    anchor: str
    slots: int
    slot_hours: float
    channels: list[str]
    families: dict[str, str]
    rules: dict[str, object]
    simulated: bool
    content_hash: str

    def require_same_windows(self, data: IcuDataset) -> None:
        for field_name in ("anchor", "slots", "slot_hours", "channels"):
            if (model_value := getattr(self, field_name)) != (
                dataset_value := getattr(data.manifest, field_name)
            ):
                raise InputError(
                    f"The model has the {field_name} {model_value}, and '{data.path}' has "
                    f"{dataset_value}. Prepare it again with the model's options."
                )


@dataclass(frozen=True)
class IcuData:
    windows: Windows
    """Excludes the held-out test third, unless the search draws its own partitions."""
    folds: int
    provenance: IcuProvenance
    code: Code = field(default_factory=dict)
    """The source code of plugin classes."""

    @classmethod
    def load(cls, data: IcuDataset, folds: int, partitioned: bool = False) -> "IcuData":
        metadata = {name: getattr(data.manifest, name) for name in IcuProvenance.__annotations__}
        row_mask = ~data.windows.test | partitioned
        return cls(data.windows[row_mask], folds, IcuProvenance(**metadata))

    def iter_splits(
        self, partition: int | None, seeds: Sequence[int]
    ) -> Iterator[tuple[tuple[int, int], np.ndarray, np.ndarray]]:
        """Yield `(seed, fold)`, training rows and validation rows. Folds differ by seed."""
        rows = np.flatnonzero(~get_test_mask(self.windows, partition))
        unit = self.windows.unit[rows]
        mdr = self.windows.mdr[rows]
        for seed in seeds:
            fold_indices = assign_folds(unit, mdr, self.folds, seed, partition)
            for fold in range(self.folds):
                yield (seed, fold), rows[fold_indices != fold], rows[fold_indices == fold]

    def get_validation_rows(
        self, partition: int | None, seeds: Sequence[int]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the unique validation rows, and indices into them for all fits, concatenated."""
        all_val_rows = np.concatenate([val for *_, val in self.iter_splits(partition, seeds)])
        return np.unique(all_val_rows, return_inverse=True)


def get_test_mask(windows: Windows, partition: int | None) -> np.ndarray:
    return (
        get_partition_test_mask(windows.unit, windows.mdr, partition) if partition else windows.test
    )


def undersample_rows(rows: np.ndarray, mdr: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return all minority-class rows, and an equal-sized sample of the majority class."""
    minority_rows, majority_rows = sorted((rows[mdr[rows]], rows[~mdr[rows]]), key=len)
    return np.r_[minority_rows, rng.choice(majority_rows, len(minority_rows), replace=False)]
