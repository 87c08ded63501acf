"""The recommender paper's splits of DRIAMS (sections 3.1 and 4.4), keeping patients together."""

import json
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import pandas as pd

from data_prep.errors import InputError, require_path
from data_prep.options import SPLITS
from data_prep.spectra.cohort import Cohort
from data_prep.splits import (
    TRAIN_FRACTION,
    create_default_split,
    group_by_shared_ids,
    mask_placeholder_ids,
    split_units,
)

SMALL_SITE_TRAIN_COUNT = 1000
MAX_CASES_PER_YEAR = 50
"""A patient id with more hospital cases than this in one year is treated as a placeholder."""


def apply_split_files(cohort: Cohort, split_files: Sequence[str | Path]) -> None:
    """Set `split` for the sites that the files cover. It is None for the other sites."""
    published_splits: dict[tuple[str, str], str] = {}
    for path in split_files:
        published_splits |= _read_split_file(require_path("split file", path))
    covered_sites = {site for site, _ in published_splits}
    spectra = cohort.spectra
    if published_splits and covered_sites.isdisjoint(spectra["site"]):
        raise InputError(
            f"The split file is for {', '.join(sorted(covered_sites))}, which was not read."
        )
    keys = zip(spectra["site"], spectra["code"], strict=True)
    spectra["split"] = pd.Series([published_splits.get(key) for key in keys], spectra.index, object)
    cohort.filter_spectra(
        spectra["split"].notna() | ~spectra["site"].isin(covered_sites), "not in the split file"
    )


def assign_splits(cohort: Cohort, seed: int) -> None:
    """Draw a split for each site that has none from `apply_split_files`."""
    spectra = cohort.spectra
    is_generated = spectra["split"].isna()
    _assign_units(spectra, cohort.get_copy_keys(), cohort.notes)
    methods = []
    for site, rows in spectra.groupby("site"):
        method = "as the split file says"
        if rows["split"].isna().all():
            spectra.loc[rows.index, "split"], method = _generate_site_split(site, rows, seed)
        methods.append(f"{site} {method}")
    cohort.split_method = "; ".join(methods)
    # Copies can join two sites' units. A published split has priority, then train, then val.
    priority = spectra["split"].map(SPLITS.index) + len(SPLITS) * is_generated
    first_rows = priority.groupby(spectra["unit"]).transform("idxmin")
    spectra.loc[is_generated, "split"] = first_rows[is_generated].map(spectra["split"])


def _assign_units(spectra: pd.DataFrame, copy_keys: pd.Series, notes: list[str]) -> None:
    """Clear placeholder patients. Link copies, and patients, cases and isolates within a site."""
    patient, case = (mask_placeholder_ids(spectra[role]) for role in ("patient", "case"))
    case_counts = case.groupby([spectra["year"], patient]).transform("nunique")
    if (is_placeholder := case_counts > MAX_CASES_PER_YEAR).any():
        notes.append(
            f"{is_placeholder.sum():,} spectra have a patient number with over "
            f"{MAX_CASES_PER_YEAR} cases in a year. It is taken as a placeholder, and they are "
            "split by case."
        )
    spectra["patient"] = patient.where(~is_placeholder, None)
    # One isolate measured on two instruments has one UUID with two suffixes.
    isolate = spectra["code"].str.extract(r"^([0-9a-f-]{36})_", expand=False)
    site_prefix = spectra["site"].astype("string") + "/"
    identities = (spectra["patient"], case, isolate.fillna(spectra["code"]))
    spectra["unit"] = group_by_shared_ids(
        *(site_prefix + ids.astype("string") for ids in identities), copy_keys
    )


def _generate_site_split(site: str, rows: pd.DataFrame, seed: int) -> tuple[pd.Series, str]:
    last_year = rows["year"].max()
    if site == "DRIAMS-A" and rows["year"].min() < last_year:
        is_new_in_last_year = rows.groupby("unit")["year"].transform("min") == last_year
        split = split_units(rows["unit"][is_new_in_last_year], 0, seed).reindex(
            rows.index, fill_value="train"
        )
        method = f"before {last_year} for training, {last_year} halved"
        if returning_count := ((rows["year"] == last_year) & ~is_new_in_last_year).sum():
            method += (
                f" ({returning_count:,} of its spectra are in training with their patient's "
                "earlier ones)"
            )
        return split, method
    if site != "DRIAMS-A" and TRAIN_FRACTION * len(rows) >= SMALL_SITE_TRAIN_COUNT:
        method = f"{SMALL_SITE_TRAIN_COUNT:,} for training, the rest halved"
        return split_units(rows["unit"], SMALL_SITE_TRAIN_COUNT, seed), method
    split, method = create_default_split(rows[["unit"]], seed)  # DRIAMS is not split by date.
    reason = (
        "one year only"
        if site == "DRIAMS-A"
        else f"too few to set {SMALL_SITE_TRAIN_COUNT:,} apart"
    )
    return split, f"70/15/15 {method} ({reason})"


def _read_split_file(path: Path) -> dict[tuple[str, str], str]:
    """Read split names by (site, code), from `{file: "A_test"}` or `{"B_train": [file, ...]}`."""
    split_by_spectrum: dict[tuple[str, str], str] = {}
    try:
        for name, value in json.loads(path.read_bytes()).items():
            pairs = [(name, value)] if isinstance(value, str) else [(file, name) for file in value]
            for file, label in pairs:
                spectrum_key = PurePosixPath(file).parts[0], PurePosixPath(file).stem
                split_name = label.rpartition("_")[2]
                if split_name not in SPLITS:
                    raise ValueError(f"'{label}' does not end in train, val or test")
                if split_by_spectrum.setdefault(spectrum_key, split_name) != split_name:
                    raise ValueError(f"'{file}' is in more than one split")
    except (ValueError, TypeError, AttributeError, IndexError) as error:
        raise InputError(f"'{path}' is not a valid DRIAMS split file: {error}") from None
    if not split_by_spectrum:
        raise InputError(f"The split file '{path}' lists no spectra.")
    return split_by_spectrum
