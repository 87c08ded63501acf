"""`prepare driams`: any sites and years of the DRIAMS database (Weis et al. 2022)."""

import os
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd

from data_prep.drugs.catalogue import load_catalogue
from data_prep.errors import InputError, format_truncated_list, require_choice, require_path
from data_prep.options import SITES, DriamsStage, Recipe
from data_prep.sources.driams_splits import apply_split_files, assign_splits
from data_prep.spectra.binning import bin_files
from data_prep.spectra.cohort import Cohort
from data_prep.spectra.dataset import Manifest
from data_prep.spectra.writer import write_dataset
from data_prep.tables.reader import normalize_name, read_table

DIRECTORY_BY_STAGE: dict[DriamsStage, str] = {"binned": "binned_6000", "raw": "raw"}
_CALL_BITS = {"S": 1, "I": 2, "R": 4}
_UNIDENTIFIED_SPECIES = ("", "not reliable identification", "no peaks found")


def prepare_driams(
    root: str | Path,
    out: str | Path,
    *,
    sites: Sequence[str] = (),
    years: Sequence[int] = (),
    stage: DriamsStage | None = None,
    recipe: Recipe = "driams",
    split_files: Sequence[str | Path] = (),
    seed: int = 0,
) -> Manifest:
    """Write a dataset from DRIAMS as published, with the recommender paper's drugs and splits.

    Args:
        root: the directory that contains `DRIAMS-A` and so on, or one site's directory.
        out: the output directory.
        sites: the sites to read, as `A` or `DRIAMS-A`; by default all that exist.
        years: the years to read; by default all that exist.
        stage: `raw` or `binned`. By default, binned files are read if they exist and match
            `recipe`.
        recipe: the preprocessing recipe, `driams` or `paper`.
        split_files: the paper's published split files, used instead of a generated split.
        seed: the random seed of a generated split.
    """
    require_choice("recipe", recipe, get_args(Recipe))
    require_choice("stage", stage or "raw", DIRECTORY_BY_STAGE)
    if (stage, recipe) == ("binned", "paper"):
        raise InputError("binned_6000 was made by the driams recipe. The paper recipe needs raw.")
    stages: list[DriamsStage] = (
        [stage or "raw"] if stage or recipe == "paper" else list(DIRECTORY_BY_STAGE)
    )

    notes: list[str] = []
    year_tables = [
        _read_year(site_directory, year, stages, notes)
        for site_directory, year in _find_site_years(
            require_path("DRIAMS directory", root), sites, years
        )
    ]
    spectra = pd.concat([year_table for year_table, _ in year_tables], ignore_index=True)
    calls = (
        pd.concat([year_table for _, year_table in year_tables], ignore_index=True)
        .fillna(0)
        .astype(np.uint8)
    )
    is_shared_code = spectra.groupby("code")["site"].transform("nunique") > 1
    ids = (
        spectra["code"].where(~is_shared_code, spectra["site"] + "/" + spectra["code"]).rename("id")
    )

    # A code that is listed twice is one spectrum; the row that has a file is preferred.
    preferred_order = spectra["path"].isna().sort_values(kind="stable").index
    cohort = Cohort(
        spectra.loc[preferred_order].groupby(ids).first(),
        _merge_calls(calls, ids, notes),
        {name: drug.smiles for name, drug in load_catalogue().items()},
        intermediate="resistant",
        simulated=bool(spectra["simulated"].any()),
        notes=notes,
    )
    cohort.drop_unlabelled()
    cohort.filter_spectra(cohort.spectra["path"].notna(), "no spectrum file")
    apply_split_files(cohort, split_files)
    for file_stage, file_count in cohort.spectra["stage"].value_counts().items():
        notes.append(f"Read {file_count:,} files from {DIRECTORY_BY_STAGE[file_stage]}.")
    files = list(zip(cohort.spectra["path"], cohort.spectra["stage"], strict=True))
    split_cohort = partial(assign_splits, seed=seed)
    return write_dataset(cohort, bin_files(files, recipe), out, recipe, assign_split=split_cohort)


def normalize_site_names(sites: Sequence[str]) -> list[str]:
    """Normalize `A` or `DRIAMS-A`, case-insensitively, to `DRIAMS-A`; sort and deduplicate."""
    letters = [site.upper().removeprefix("DRIAMS-") for site in sites]
    for letter in letters:
        require_choice("site", letter, SITES)
    return [f"DRIAMS-{letter}" for letter in sorted(set(letters))]


def _find_site_years(
    root: Path, sites: Sequence[str], years: Sequence[int]
) -> list[tuple[Path, int]]:
    root = Path(os.path.abspath(root))  # noqa: PTH100 - a symlink's name may be the site name
    names = normalize_site_names(sites or SITES)
    site_years = [
        (directory, int(year.name))
        for directory in (root, *(root / name for name in names))
        for year in sorted(directory.glob("id/[0-9][0-9][0-9][0-9]"))
        if directory.name in names and (not years or int(year.name) in years)
    ]
    available = {
        site_or_year for directory, year in site_years for site_or_year in (directory.name, year)
    }
    missing = [
        site_or_year
        for site_or_year in (*normalize_site_names(sites), *years)
        if site_or_year not in available
    ]
    if missing or not site_years:
        missing_text = f" for {format_truncated_list(missing)}" if missing else ""
        raise InputError(f"'{root}' has no DRIAMS-{{A,B,C,D}}/id/YEAR{missing_text}.")
    return site_years


def _read_year(
    site_directory: Path, year: int, stages: list[DriamsStage], notes: list[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return two tables with one row per spectrum: metadata, and a call bitmask per drug."""
    path = require_path("id file", site_directory / f"id/{year}/{year}_clean.csv")
    table = read_table(path, ["code"])
    metadata = _normalize_column_names(table)
    if "species" not in metadata:
        raise InputError(f"'{path}' has no species column.")
    spectra = pd.DataFrame(
        {
            "code": metadata["code"],
            "species": metadata["species"].where(
                ~metadata["species"].isin(_UNIDENTIFIED_SPECIES), None
            ),
            "site": site_directory.name,
            "year": year,
            "simulated": "simulated" in metadata,
        }
    )
    strat_path = path.with_name(f"{year}_strat.csv")
    patient_table = (
        _normalize_column_names(read_table(strat_path, ["code"]))
        if strat_path.exists()
        else metadata
    )
    patient_table = patient_table.drop_duplicates("code").set_index("code")
    for role in ("patient", "case"):
        ids = patient_table.get(f"{role}no", pd.Series(dtype=object))
        spectra[role] = spectra["code"].map(ids).astype(object).fillna("")
    date_cells = spectra["code"].map(patient_table.get("acquisitiondate", pd.Series(dtype=object)))
    spectra["date"] = pd.to_datetime(date_cells, errors="coerce", format="ISO8601")

    stage = next(
        (
            stage
            for stage in stages
            if (site_directory / DIRECTORY_BY_STAGE[stage] / str(year)).is_dir()
        ),
        None,
    )
    if stage is None:
        expected_paths = " or ".join(f"{DIRECTORY_BY_STAGE[stage]}/{year}" for stage in stages)
        raise InputError(
            f"'{site_directory}' has no {expected_paths}. Select other years with --year."
        )
    path_by_code = {
        file.stem: file
        for file in (site_directory / DIRECTORY_BY_STAGE[stage] / str(year)).glob("*.txt")
    }
    spectra["path"] = spectra["code"].map(path_by_code).astype(object)
    spectra["stage"] = stage

    drug_by_key = {
        normalize_name(name): drug.name
        for drug in load_catalogue().values()
        for name in (drug.name, *drug.driams)
    }
    calls: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(table), np.uint8))
    unknown_columns = []
    for name, column in table.items():
        codes, values = pd.factorize(column)
        bits = np.array([_CALL_BITS.get(value.upper(), 0) for value in values], np.uint8)[codes]
        if normalize_name(name) in drug_by_key:
            calls[drug_by_key[normalize_name(name)]] |= bits
        elif bits.any():
            unknown_columns.append(name)
    if unknown_columns:
        notes.append(
            f"{site_directory.name} {year}: excluded "
            f"{format_truncated_list(unknown_columns, 20)}, not among the 74 drugs."
        )
    return spectra, pd.DataFrame(calls, index=table.index)


def _normalize_column_names(table: pd.DataFrame) -> pd.DataFrame:
    table = table.rename(columns=normalize_name)
    return table.loc[:, ~table.columns.duplicated()]


def _merge_calls(calls: pd.DataFrame, ids: pd.Series, notes: list[str]) -> pd.DataFrame:
    """Create a label where all of a spectrum's calls for a drug agree, in any order."""
    has_call = {call: ((calls & bit) > 0).groupby(ids).any() for call, bit in _CALL_BITS.items()}
    distinct_call_counts = np.sum(
        [table.to_numpy(np.uint8) for table in has_call.values()], 0, np.uint8
    )
    if conflict_count := int(np.sum(distinct_call_counts > 1)):
        notes.append(f"{conflict_count:,} results were excluded because merged columns disagree.")
    rows, columns = np.nonzero(distinct_call_counts == 1)
    return pd.DataFrame(
        {
            "spectrum_id": has_call["S"].index[rows],
            "drug": calls.columns[columns],
            "resistant": ~has_call["S"].to_numpy(bool)[rows, columns],
        }
    )
