"""Detecting rows that are copies of one continuous measurement."""

import hashlib
from collections.abc import Callable, Collection, Sequence

import numpy as np
import pandas as pd

from data_prep.errors import format_truncated_list

SAMPLE_ROW_COUNT = 1000
MAX_DISCRETE_VALUE_COUNT = 20
"""A column with no more distinct values holds categories, gene counts or dilution steps."""
COMMON_VALUE_FRACTION = 0.1
"""A value in a larger share of the rows, such as 0 or a detection limit, is no evidence."""
MAX_CHANCE_MATCH_COUNT = 1e-3
"""The expected number of equal pairs in a whole table, below which equal rows are copies."""

type RowReader = Callable[[np.ndarray], np.ndarray]
"""Returns the features of the rows in a boolean mask."""


class RowHasher:
    """Digests of float32 rows that are independent of column order and of the sign of zero."""

    def __init__(self, feature_names: Sequence[str] | None) -> None:
        self._column_order = np.argsort(feature_names) if feature_names else slice(None)

    def hash_rows(self, block: np.ndarray) -> list[str]:
        rows = np.ascontiguousarray(block[:, self._column_order] + np.float32(0))
        return [hashlib.sha256(row.data).hexdigest()[:32] for row in rows]


def find_copy_keys(
    digests: pd.Series, read_rows: RowReader, recipe: str, earlier_digests: Collection[str] = ()
) -> pd.Series:
    """The digest of each row that has a copy, here or in `earlier_digests`; otherwise NaN.

    Equal spectra are always copies. Equal rows of a table are copies only if their continuous
    columns exclude a chance match, so equal rows of a 0/1 gene table are not.
    """
    is_repeated = digests.duplicated(keep=False) | digests.isin(earlier_digests)
    is_repeated &= digests.notna()
    if recipe != "table" or not is_repeated.any():
        return digests.where(is_repeated)
    is_first = digests.notna() & ~digests.duplicated()
    # Digests are pseudorandom, so this sample does not depend on ids or on row order.
    is_sampled = is_first & digests.isin(sorted(digests[is_first])[:SAMPLE_ROW_COUNT])
    is_candidate = is_first & is_repeated
    match_bits = _compute_match_bits(
        read_rows(is_candidate.to_numpy()), read_rows(is_sampled.to_numpy())
    )
    min_bits = np.log2(_count_pairs(max(2, is_first.sum())) / MAX_CHANCE_MATCH_COUNT)
    return digests.where(digests.isin(digests[is_candidate][match_bits >= min_bits]))


def describe_separated_copies(spectra: pd.DataFrame, copy_keys: pd.Series) -> str | None:
    """Count and name the copies that `split` separates. `spectra` is indexed by spectrum id."""
    is_separated = spectra["split"].groupby(copy_keys).transform("nunique") > 1
    if not is_separated.any():
        return None
    groups = [
        " = ".join(f"{name} ({split_name})" for name, split_name in splits.head(3).items())
        for _, splits in spectra["split"][is_separated].groupby(copy_keys, sort=False)
    ]
    return (
        f"separates copies of {len(groups):,} measurements, which inflates every score: "
        f"{format_truncated_list(groups, 3)}."
    )


def _compute_match_bits(rows: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """For each row, -log2 of the probability that an unrelated row has its continuous values.

    `sample` has distinct rows. Columns are treated as independent.
    """
    match_bits = np.zeros(len(rows))
    max_discrete_count = np.clip(len(sample) // 2, 3, MAX_DISCRETE_VALUE_COUNT)
    for column, sample_column in zip(rows.T, sample.T, strict=True):
        values, counts = np.unique(sample_column, return_counts=True)
        is_common = counts > max(1, COMMON_VALUE_FRACTION * len(sample))
        rare_counts = counts[~is_common]
        if len(values) <= max_discrete_count or len(rare_counts) < 2:
            continue
        tie_probability = (_count_pairs(rare_counts).sum() + 1) / _count_pairs(rare_counts.sum())
        match_bits[~np.isin(column, values[is_common])] -= np.log2(tie_probability)
    return match_bits


def _count_pairs(counts: np.ndarray | np.integer | int) -> np.ndarray:
    return np.multiply(counts, counts - 1) / 2
