"""Splitting spectra into train, val and test, with each patient and isolate in one split."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from data_prep.options import SPLITS
from data_prep.tables.reader import normalize_name

TRAIN_FRACTION = 0.7
_PLACEHOLDER_PATTERN = re.compile(
    "|0+|9{4,}|x{3,}|na|nan|none|null|unknown|unk|missing|anon|anonymous|anonymi[sz]ed"
)


def mask_placeholder_ids(ids: pd.Series) -> pd.Series:
    """Replace placeholder ids, such as blanks, dashes, 0, 9999 and 'unknown', with None."""
    unique_ids = ids.dropna().unique()
    placeholders = [
        name for name in unique_ids if _PLACEHOLDER_PATTERN.fullmatch(normalize_name(name))
    ]
    return ids.astype(object).where(~ids.isin(placeholders), None)


def group_by_shared_ids(*id_columns: pd.Series) -> np.ndarray:
    """Return a group index per row, joining rows that share any id, directly or transitively.

    Groups are indexed in the order of their first rows.
    """
    edge_sources = []
    edge_targets = []
    for ids in id_columns:
        codes = pd.factorize(ids)[0]
        rows = np.flatnonzero(codes >= 0)
        rows = rows[np.argsort(codes[rows], kind="stable")]
        has_same_id = codes[rows[1:]] == codes[rows[:-1]]
        edge_sources.append(rows[:-1][has_same_id])
        edge_targets.append(rows[1:][has_same_id])
    edges = np.array([np.concatenate(edge_sources), np.concatenate(edge_targets)])

    # Union-find on whole arrays. Every two rounds at least halve the groups that can still merge.
    # SciPy's connected_components would add scipy.sparse to the start-up imports.
    roots = np.arange(len(id_columns[0]))
    while (edges := edges[:, roots[edges[0]] != roots[edges[1]]]).size:
        np.minimum.at(roots, roots[edges].max(0), roots[edges].min(0))
        while (roots[roots] != roots).any():
            roots = roots[roots]
    return pd.factorize(roots)[0]


def split_units(
    units: pd.Series,
    train_count: int,
    seed: int,
    dates: pd.Series | None = None,
    extra_val_count: int = 0,
) -> pd.Series:
    """Assign about `train_count` spectra to train, and halve the rest between val and test.

    Units are taken in a seeded random order or, with `dates`, by their first date, undated units
    first. Val gets `extra_val_count` more spectra than test.
    """
    unit_sizes = units.groupby(units).size()
    unit_sizes = unit_sizes.iloc[np.random.default_rng(seed).permutation(len(unit_sizes))]
    if dates is not None:
        first_dates = dates.groupby(units).min()[unit_sizes.index]
        unit_sizes = unit_sizes[first_dates.sort_values(kind="stable", na_position="first").index]
    midpoints = (unit_sizes.cumsum() - unit_sizes / 2).to_numpy()
    in_train = midpoints < train_count
    val_end = (unit_sizes[in_train].sum() + len(units) + extra_val_count) / 2
    split_indices = np.where(in_train, 0, np.where(midpoints <= val_end, 1, 2))
    return units.map(pd.Series(np.array(SPLITS)[split_indices], unit_sizes.index))


def create_default_split(
    spectra: pd.DataFrame, seed: int, earlier_splits: pd.Series | None = None
) -> tuple[pd.Series, str]:
    """Split 70/15/15, by date if there are dates, else at random. Also describe the method.

    `earlier_splits` has the split names of already assigned spectra, which count towards the
    proportions.
    """
    existing_counts = Counter[str](() if earlier_splits is None else earlier_splits)
    train_count = (
        round(TRAIN_FRACTION * (len(spectra) + existing_counts.total())) - existing_counts["train"]
    )
    has_dates = "date" in spectra and spectra["date"].nunique() > 1
    dates = spectra["date"] if has_dates else None
    split = split_units(
        spectra["unit"], train_count, seed, dates, existing_counts["test"] - existing_counts["val"]
    )
    if dates is None:
        return split, f"at random with seed {seed}"
    undated_count = dates.isna().sum()
    return split, "by date, oldest first" + (
        f", after {undated_count:,} undated spectra" if undated_count else ""
    )


def assign_stratified_folds(
    units: np.ndarray, is_positive: np.ndarray, fold_count: int, seed: Sequence[int]
) -> np.ndarray:
    """Return each row's fold index. Units stay whole, and folds get similar positive counts."""
    unit_indices = np.unique(units, return_inverse=True)[1]
    rng = np.random.default_rng(seed)
    unit_sizes = np.bincount(unit_indices)
    positive_counts = np.bincount(unit_indices, is_positive)
    order = np.lexsort((rng.random(len(unit_sizes)), -unit_sizes, -positive_counts))
    # Each batch of similar units is assigned to the folds in a new random order.
    fold_batches = np.tile(np.arange(fold_count), (-(-len(unit_sizes) // fold_count), 1))
    fold_by_unit = np.empty(len(unit_sizes), np.int64)
    fold_by_unit[order] = rng.permuted(fold_batches, axis=1).ravel()[: len(unit_sizes)]
    return fold_by_unit[unit_indices]


def select_held_out_third(
    units: np.ndarray, is_positive: np.ndarray, seed: int, partition: int
) -> np.ndarray:
    return assign_stratified_folds(units, is_positive, 3, [seed, 1, partition]) == 0


def count_cross_split_units(spectra: pd.DataFrame) -> int:
    """Count the patients or isolates that have spectra in more than one split."""
    return int((spectra.groupby("unit")["split"].nunique() > 1).sum())
