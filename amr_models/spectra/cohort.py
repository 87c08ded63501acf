"""The subgroups and cohort table of a dataset of spectra."""

import numpy as np
import pandas as pd

from amr_models.metrics.predictions import SUBGROUP_PREFIX, UNKNOWN_SPECIES, Cohort
from amr_models.metrics.small_groups import OTHER, find_large_groups, merge_small_groups
from amr_models.spectra.metrics import Spots
from amr_models.spectra.predictions import get_unit_name
from data_prep.spectra.dataset import Dataset

MAX_GROUP_COUNT = 30
BAND_COUNT = 4
NOT_GIVEN = "not given"
RECIPE_DESCRIPTIONS = {
    "driams": "Spectra were preprocessed as in DRIAMS, and summed into {:,} bins of 3 Da.",
    "paper": "Spectra were preprocessed as by De Waele et al., and summed into {:,} bins of 3 Da.",
    "peaks": "Peak lists were spread over {:,} bins of 3 Da.",
    "external": "Spectra were preprocessed elsewhere, and have {:,} bins.",
    "table": "Each sample has {:,} features from a table.",
}


def get_subgroups(data: Dataset) -> pd.DataFrame:
    """Return each spectrum's site, month and retained columns, omitting constant ones.

    The caller must still merge groups that are small among the rows that it displays.
    """
    metadata = data.spectra
    details = data.details
    columns = {
        name: _coarsen_column(details[name], metadata["unit"]) for name in data.manifest.kept
    }
    columns = {"site": metadata["site"], "month": details["date"].dt.strftime("%Y-%m")} | columns
    table = pd.DataFrame(columns).astype(object).fillna(NOT_GIVEN)
    return table.loc[:, table.nunique() > 1].astype("category").add_prefix(SUBGROUP_PREFIX)


def build_cohort_table(data: Dataset, split_masks: dict[str, np.ndarray]) -> Cohort:
    """`split_masks` maps each column of the table to a spectrum mask."""
    labels = data.select(np.ones(len(data.spectra), bool), False)
    unit_name = get_unit_name(data)
    labels = labels.filter_labels(Spots(labels).rows)
    subgroups = (
        get_subgroups(data)
        .rename(columns=lambda name: name.removeprefix(SUBGROUP_PREFIX))
        .astype(object)
    )
    if "month" in subgroups:
        subgroups["year"] = subgroups.pop("month").str.replace(r"-\d\d$", "", regex=True)
    if data.spectra["species"].notna().any():
        subgroups = pd.concat([data.spectra["species"].fillna(UNKNOWN_SPECIES), subgroups], axis=1)
    is_shown = np.logical_or.reduce([*split_masks.values()])
    shown_units = data.spectra["unit"][is_shown]
    groups = {
        name: merge_small_groups(_keep_frequent(column[is_shown], shown_units), shown_units)
        for name, column in subgroups.items()
    }
    table = {}
    for split_name, row_mask in split_masks.items():
        metadata = data.spectra[row_mask]
        split_labels = labels.filter_by_spectra(row_mask)
        table[split_name] = {
            "spectra": len(metadata),
            "isolates": metadata["isolate"].nunique(),
            unit_name: metadata["unit"].nunique(),
            "results": len(split_labels.drug),
            "resistant results": int(split_labels.resistant.sum()),
        }
        for name, column in groups.items():
            counts = column[row_mask[is_shown]].value_counts(sort=False)
            table[split_name] |= {f"{name}: {value}": int(count) for value, count in counts.items()}
    return table


def format_methods(data: Dataset) -> str:
    """Describe the dataset's preparation for a methods paragraph."""
    manifest = data.manifest
    counts = manifest.counts
    site_names = sorted(find_large_groups(data.spectra["site"], data.spectra["unit"]))
    sites = f" from {', '.join(site_names)}" if site_names else ""
    if 0 < len(site_names) < len(manifest.sites):
        sites += " and other sites"
    sentences = [
        f"The data were {counts['spectra']:,} {'simulated ' if manifest.simulated else ''}"
        f"{'samples' if manifest.recipe == 'table' else 'MALDI-TOF spectra'}{sites}, with "
        f"{counts['labels']:,} susceptibility results for {counts['drugs']:,} "
        f"{'drug' if counts['drugs'] == 1 else 'drugs'}.",
        RECIPE_DESCRIPTIONS[manifest.recipe].format(manifest.features),
    ]
    if counts["skipped"]:
        sentences.append(f"Preparation left out {counts['skipped']:,} entries (see skipped.csv).")
    if manifest.breakpoints:
        sentences.append(f"MICs and zone sizes were interpreted by {manifest.breakpoints}.")
    if manifest.intermediate:
        is_dropped = manifest.intermediate == "drop"
        treatment = "left out" if is_dropped else f"counted as {manifest.intermediate}"
        sentences.append(f"Intermediate results were {treatment}.")
    split_method = f" {manifest.split_method}" if manifest.split_method else ""
    return " ".join(
        [*sentences, f"The data were split{split_method}; the unit was {manifest.split_unit}."]
    )


def _coarsen_column(column: pd.Series, units: pd.Series) -> pd.Series:
    """Bin a numeric column into quantile bands, and merge rare values into one group."""
    numbers = pd.to_numeric(column, errors="coerce")
    if numbers.count() == column.count() and numbers.nunique() > 2 * BAND_COUNT:
        # Edges are rounded, so that they do not reveal an individual's value.
        edges = np.unique(
            [
                float(f"{quantile:.2g}")
                for quantile in numbers.quantile(np.arange(1, BAND_COUNT) / BAND_COUNT)
            ]
        )
        ranges = [f"up to {edge:g}" for edge in edges] + [f"over {edges[-1]:g}"]
        names = [f"band {band_index}, {text}" for band_index, text in enumerate(ranges, 1)]
        column = pd.cut(numbers, [-np.inf, *edges, np.inf], labels=names)
    return _keep_frequent(column.astype(object).map(str, na_action="ignore"), units)


def _keep_frequent(column: pd.Series, units: pd.Series) -> pd.Series:
    """Replace all values but those of the `MAX_GROUP_COUNT` largest groups with `OTHER`."""
    is_frequent = column.isin(find_large_groups(column, units)[:MAX_GROUP_COUNT])
    return column.astype(object).where(is_frequent | column.isna(), OTHER)
