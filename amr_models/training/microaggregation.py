"""Masking training values that few rows share, so that no fitted number equals one row's value.

Features that hold only 0 and 1 are left unchanged: a threshold or a mean of such a feature shows
only how often it is set.
"""

from collections.abc import Iterable

import numpy as np

MIN_ROW_COUNT = 5
RELATIVE_STEP = 2**-10
MIN_STEP = 2**-20
"""scikit-learn's trees take values within 1e-7 of each other as equal."""
CHUNK_VALUE_COUNT = 2**16
"""Keeps the temporary arrays of `microaggregate` in a core's cache."""


def mask_resistant_counts(
    tested: np.ndarray, resistant: np.ndarray, drug_index: np.ndarray
) -> np.ndarray:
    """Replace the count of each species-drug pair with under `MIN_ROW_COUNT` labels.

    It gets the count expected from the larger pairs of its drug, or failing those of any drug.
    Small pairs contribute to neither rate, so their results cannot be found by subtraction.
    """
    is_large = tested >= MIN_ROW_COUNT
    overall_rate = resistant[is_large].sum() / tested[is_large].sum() if is_large.any() else 0.5
    drug_tested = np.bincount(drug_index, tested * is_large)
    drug_rates = np.bincount(drug_index, resistant * is_large) / drug_tested.clip(1)
    drug_rates[drug_tested == 0] = overall_rate
    return np.where(is_large, resistant, tested * drug_rates[drug_index])


def microaggregate(x: np.ndarray) -> np.ndarray:
    """Return a copy of `x` in which each value derives from at least `MIN_ROW_COUNT` rows.

    Values that so many rows share are kept. The others are sorted, grouped with their neighbours
    and replaced by the group's trimmed mean. Too few for a group get a value that derives from the
    adjacent kept values alone, so a tree can still ask whether a sparse feature is non-zero.
    The order of each feature's values is preserved.
    """
    result = x.copy()
    columns = np.flatnonzero(~_is_binary(x))
    step = max(1, CHUNK_VALUE_COUNT // len(x))
    for start in range(0, len(columns), step):
        chunk = columns[start : start + step]
        features = np.ascontiguousarray(x[:, chunk].T)
        order = features.argsort(1)
        aggregated = _aggregate_sorted(np.take_along_axis(features, order, 1))
        np.put_along_axis(features, order, aggregated, 1)
        result[:, chunk] = features.T
    return result


def find_rare_features(blocks: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return a mask of the features that vary in too few rows, and a constant to replace each.

    `blocks` are consecutive blocks of rows. The first must have `2 * MIN_ROW_COUNT - 1` rows, or
    all of them.
    """
    iterator = iter(blocks)
    first_block = next(iterator)
    # A rare feature's mode is a majority of any rows this many, and so their median.
    head = first_block[: 2 * MIN_ROW_COUNT - 1]
    mode = np.sort(head, 0)[len(head) // 2]
    mode_count = (first_block == mode).sum(0)
    is_binary = _is_binary(first_block)
    row_count = len(first_block)
    for block in iterator:
        mode_count += (block == mode).sum(0)
        is_binary &= _is_binary(block)
        row_count += len(block)
    is_rare = (mode_count < row_count) & (row_count - mode_count < MIN_ROW_COUNT) & ~is_binary
    return is_rare, np.where(mode_count >= MIN_ROW_COUNT, mode, 0)


def suppress_rare_features(x: np.ndarray) -> np.ndarray:
    """Make rare features constant, since their mean, variance or weight reveals a row's value."""
    is_rare, constant = find_rare_features([x])
    return np.where(is_rare, constant, x) if is_rare.any() else x


def _is_binary(x: np.ndarray) -> np.ndarray:
    return ((x == 0) | (x == 1)).all(0)


def _aggregate_sorted(features: np.ndarray) -> np.ndarray:
    """`features` has one sorted feature in each row. All are processed as one flat array."""
    row_count = features.shape[1]
    values = features.ravel()
    # A run is a sequence of equal values.
    is_run_start = np.r_[True, values[1:] != values[:-1]]
    is_run_start[::row_count] = True
    run_starts = np.flatnonzero(is_run_start)
    run_lengths = np.diff(run_starts, append=len(values))
    is_kept = run_lengths >= MIN_ROW_COUNT

    # A segment is one kept run, or all the runs between two kept runs of a feature.
    is_segment_start = is_kept | np.r_[True, is_kept[:-1]] | (run_starts % row_count == 0)
    segment_starts = run_starts[is_segment_start]
    segment_lengths = np.diff(segment_starts, append=len(values))
    group_counts = np.where(is_kept[is_segment_start], 1, segment_lengths // MIN_ROW_COUNT).clip(1)
    group_ranks = np.arange(group_counts.sum()) - np.repeat(
        group_counts.cumsum() - group_counts, group_counts
    )
    starts = np.repeat(segment_starts, group_counts) + MIN_ROW_COUNT * group_ranks
    lengths = np.diff(starts, append=len(values))

    # Without a group's extremes, no outlier dominates its mean.
    inner_values = values.astype(np.float64)
    inner_values[starts] = 0
    inner_values[starts + lengths - 1] = 0
    means = np.add.reduceat(inner_values, starts) / (lengths - 2).clip(1)

    # Equal values must stay equal, so a run that spans two groups takes its first group's mean.
    run_groups = np.repeat(np.arange(len(starts)), lengths)[run_starts]
    run_values = means[run_groups]
    short_runs = np.flatnonzero(lengths[run_groups] < MIN_ROW_COUNT)
    start = starts[run_groups[short_runs]]
    stop = start + lengths[run_groups[short_runs]]
    below = np.where(start % row_count > 0, values[start - 1], np.nan)
    above = np.where(stop % row_count > 0, values[stop % len(values)], np.nan)
    run_values[short_runs] = _interpolate_between(below, above)
    return np.repeat(run_values, run_lengths).reshape(features.shape)


def _interpolate_between(below: np.ndarray, above: np.ndarray) -> np.ndarray:
    """Return the midpoint; one step beyond the other bound where one is NaN; 0 where both are."""
    step = np.maximum(np.abs(np.fmax(below, above)) * RELATIVE_STEP, MIN_STEP)
    is_open = [np.isnan(below), np.isnan(above)]
    choices = [above - step, below + step]
    return np.nan_to_num(np.select(is_open, choices, (below + above) / 2))
