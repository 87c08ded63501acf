"""The minimum group size of every table, figure and model card."""

import numpy as np
import pandas as pd

MIN_GROUP_SIZE = 10
"""In patients; in isolates or spectra where the dataset names no patients."""
OTHER = "other"
OTHER_SUFFIX = f" and {OTHER}"


def find_large_groups(values: pd.Series, units: pd.Series) -> pd.Index:
    """The values that at least `MIN_GROUP_SIZE` patients have, the most frequent first."""
    patient_counts = units.groupby(values.astype(object)).nunique()
    large_counts = patient_counts[patient_counts >= MIN_GROUP_SIZE]
    return large_counts.sort_values(ascending=False, kind="stable").index


def count_minority_patients(results: pd.DataFrame, by: list[str]) -> pd.Series:
    """For each group of `by`, the lower of its resistant and susceptible patient counts."""
    counts = results.groupby([*by, "resistant"])["unit"].nunique().unstack()
    return counts.reindex(columns=[False, True]).fillna(0).min(axis=1)


def merge_small_groups(values: pd.Series, units: pd.Series) -> pd.Series:
    """Replace the values of small groups with `OTHER`. The result is categorical, `OTHER` last.

    If `OTHER` is itself too small, it joins the smallest named group. Omitting it would not do,
    because a reader could subtract the remaining groups from the total.
    """
    large_groups = find_large_groups(values, units).drop(OTHER, errors="ignore")
    remainder_name = OTHER
    remainder_size = units[~values.isin(large_groups)].nunique()
    if 0 < remainder_size < MIN_GROUP_SIZE and len(large_groups):
        remainder_name = f"{large_groups[-1]}{OTHER_SUFFIX}"
        large_groups = large_groups[:-1]
    names = [name for name in values.astype("category").cat.categories if name in large_groups]
    merged = values.astype(object).where(values.isin(names), remainder_name)
    return merged.astype(
        pd.CategoricalDtype([*names, remainder_name])
    ).cat.remove_unused_categories()


def merge_small_bins(bins: pd.Series, units: pd.Series) -> pd.Series:
    """Merge neighbouring bins of an ordered variable until each has `MIN_GROUP_SIZE` patients."""
    merged_indices = {}
    complete_count = 0
    patients: set[object] = set()
    for value, bin_units in units.groupby(bins):
        merged_indices[value] = complete_count
        patients.update(bin_units.unique())
        if len(patients) >= MIN_GROUP_SIZE:
            complete_count += 1
            patients = set()
    return np.minimum(bins.map(merged_indices), max(0, complete_count - 1))
