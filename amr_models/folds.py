"""The folds and partitions of a search. Every task draws them from the same seeds."""

import numpy as np

from data_prep.splits import assign_stratified_folds, select_held_out_third


def assign_folds(
    units: np.ndarray, positives: np.ndarray, fold_count: int, seed: int, partition: int | None
) -> np.ndarray:
    """Return each row's fold index. Each `seed` and `partition` gives different folds."""
    return assign_stratified_folds(units, positives, fold_count, [seed, 2, partition or 0])


def get_partition_test_mask(units: np.ndarray, positives: np.ndarray, partition: int) -> np.ndarray:
    """Return the test row mask of `partition`. It uses no seed, so all searches share it."""
    return select_held_out_third(units, positives, 0, partition)
