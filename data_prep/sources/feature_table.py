"""`prepare table`: precomputed features in a table with one row per sample."""

import re
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import Unpack

import numpy as np
import pandas as pd

from data_prep.drugs.catalogue import build_drug_index
from data_prep.errors import InputError, format_truncated_list
from data_prep.io.parallel import track_progress
from data_prep.labels.headings import parse_headings
from data_prep.options import Columns, LabelOptions
from data_prep.spectra.binning import RowOrReason, UnusableSpectrum
from data_prep.spectra.dataset import Dataset, Manifest
from data_prep.spectra.discover import extract_ids
from data_prep.spectra.labels import Tables, read_labels, to_table_list
from data_prep.spectra.match import join_spectra
from data_prep.spectra.splitting import assign_split, load_split_history
from data_prep.spectra.writer import write_dataset
from data_prep.tables.columns import ID_NAMES, normalize_column_option, read_role_table
from data_prep.tables.features import Blocks, FeatureTable, convert_array_to_frame, read_features
from data_prep.tables.identifiers import SUMMARY_ROW_REASON, is_summary_row
from data_prep.tables.patients import may_identify_patient
from data_prep.tables.reader import ensure_id_column, find_column, get_source_name, normalize_name


def prepare_table(
    table: Tables | np.ndarray,
    labels: Tables,
    out: str | Path,
    *,
    id_pattern: str | None = None,
    splits_from: str | Path | None = None,
    seed: int = 0,
    **options: Unpack[LabelOptions],
) -> Manifest:
    """Write a dataset from tables of an id and any number of numeric features.

    The features are stored unchanged.

    Args:
        table: CSV or Parquet files, or DataFrames, whose index may be the id. An array, or a
            DataFrame without ids, is aligned by row with a DataFrame of labels.
        labels: files or DataFrames of susceptibility results.
        out: the output directory.
        id_pattern: a pattern that extracts the id from a longer name, such as `{id}_{spot}`.
        splits_from: an earlier dataset, whose samples and patients keep their splits.
        seed: the random seed of the split, if the labels have no split column.
        options: the label options of `prepare_spectra`, documented in `LabelOptions`.
    """
    earlier_dataset = None if splits_from is None else Dataset(splits_from)
    if isinstance(table, pd.DataFrame | np.ndarray):
        table, labels = _align_by_row(table, labels, options.get("columns"))
    columns_by_role = normalize_column_option(options.get("columns"))
    id_names = (*columns_by_role.get("id", [])[:1], *ID_NAMES)
    identifier_columns = [
        name for role in ("id", "patient", "isolate") for name in columns_by_role.get(role, ())
    ]
    sources = to_table_list("feature table", table)
    paths = [get_source_name(source) for source in sources]
    tables = [read_features(source, id_names, identifier_columns) for source in sources]
    feature_names, blocks, identifiers, text_columns = _concatenate_tables(paths, tables)
    patient_columns = list(filter(may_identify_patient, [*identifiers, *text_columns]))
    cohort = read_labels(labels, feature_patient_columns=patient_columns, **options)
    if text_columns:
        cohort.notes.append(
            "Non-numeric columns excluded from the features: "
            f"{format_truncated_list(text_columns, 20)}."
        )
    if identifiers:
        cohort.notes.append(
            "Identifier columns excluded from the features: "
            f"{format_truncated_list(identifiers, 20)}."
        )
    if leaked_columns := _find_result_columns(
        [*feature_names, *text_columns], set(cohort.labels["drug"].unique())
    ):
        raise InputError(
            f"'{paths[0]}' contains the results for {format_truncated_list(leaked_columns)}. "
            "Give features only."
        )

    # The split needs all ids before the first row is written, so rows are spooled to disk.
    with TemporaryFile() as spool:
        ids: list[str] = []
        for block_ids, block in track_progress(blocks, None, "Reading"):
            ids += block_ids
            spool.write(np.ascontiguousarray(block).data)
        row_index_by_id = pd.Series(range(len(ids)), ids)
        if summary_ids := [*dict.fromkeys(filter(is_summary_row, ids))]:
            row_index_by_id = row_index_by_id.drop(summary_ids)
            cohort.spectra = cohort.spectra.drop(summary_ids, errors="ignore")
            cohort.labels = cohort.labels[~cohort.labels["spectrum_id"].isin(summary_ids)]
            reasons = dict(cohort.skipped) | dict.fromkeys(summary_ids, SUMMARY_ROW_REASON)
            cohort.skipped = [*reasons.items()]
            cohort.notes.append(
                f"Summary rows excluded from the samples: {format_truncated_list(summary_ids)}."
            )
        row_ids = row_index_by_id.index
        if row_ids.has_duplicates:
            raise InputError(
                f"'{format_truncated_list(paths)}' has two rows for "
                f"{format_truncated_list(row_ids[row_ids.duplicated()])}."
            )
        isolates = row_ids if id_pattern is None else extract_ids(list(row_ids), id_pattern)
        join_spectra(
            cohort,
            pd.DataFrame({"isolate": isolates}, row_ids),
            format_truncated_list(paths),
            "no row of features",
        )
        if earlier_dataset is not None:
            load_split_history(cohort, earlier_dataset)

        def read_row(row: int) -> RowOrReason:
            spool.seek(4 * len(feature_names) * row)
            values = np.frombuffer(spool.read(4 * len(feature_names)), np.float32)
            is_finite = np.isfinite(values)
            if not is_finite.all():
                return UnusableSpectrum(
                    f"{feature_names[is_finite.argmin()]} is missing or not finite"
                )
            return values

        row_order = row_index_by_id[cohort.spectra.index]
        split_cohort = partial(assign_split, seed=seed)
        return write_dataset(
            cohort, map(read_row, row_order), out, "table", feature_names, assign_split=split_cohort
        )


def _align_by_row(
    table: pd.DataFrame | np.ndarray, labels: Tables, columns: Columns | None
) -> tuple[pd.DataFrame, Tables]:
    """Assign the labels' ids to features without ids, if both have the same rows."""
    frame = table if isinstance(table, pd.DataFrame) else convert_array_to_frame(table)
    id_names = (*normalize_column_option(columns).get("id", []), *ID_NAMES)
    has_ids = frame.index.name or find_column(
        frame.columns.map(str), id_names, get_source_name(frame)
    )
    if has_ids or not isinstance(labels, pd.DataFrame) or len(labels) != len(frame):
        return frame, labels
    if isinstance(table, pd.DataFrame) and not frame.index.equals(labels.index):
        return frame, labels
    labels = ensure_id_column(labels, id_names, allow_row_numbers=True)
    return frame.set_axis(pd.Index(read_role_table(labels, columns).roles["id"], name="id")), labels


def _concatenate_tables(paths: list[Path], tables: list[FeatureTable]) -> FeatureTable:
    """Concatenate feature tables, using the column order of the first."""
    feature_names = tables[0].names
    for path, table in zip(paths, tables, strict=True):
        if sorted(table.names) != sorted(feature_names):
            mismatched_names = sorted(set(table.names) ^ set(feature_names))
            raise InputError(
                f"'{path}' and '{paths[0]}' differ in the features "
                f"{format_truncated_list(mismatched_names)}."
            )

    def iter_blocks() -> Blocks:
        for table in tables:
            index_by_name = {name: index for index, name in enumerate(table.names)}
            column_order = (
                slice(None)
                if table.names == feature_names
                else [index_by_name[name] for name in feature_names]
            )
            yield from ((ids, block[:, column_order]) for ids, block in table.blocks)

    identifiers = sorted({name for table in tables for name in table.identifiers})
    text_columns = sorted({name for table in tables for name in table.text_columns})
    return FeatureTable(feature_names, iter_blocks(), identifiers, text_columns)


def _find_result_columns(feature_names: list[str], drugs: set[str]) -> list[str]:
    """Find features that are a labelled drug's results or MICs. A bare code may be a gene."""
    # Every result heading contains a word, so numbered bins (often thousands) can be skipped.
    candidate_names = [
        name for name in feature_names if not re.fullmatch(r"[a-z_/ ]{0,8}[\d.]+", name)
    ]
    drug_keys = set(map(normalize_name, drugs))
    headings = parse_headings(candidate_names, build_drug_index())
    return [
        name
        for name in feature_names
        if normalize_name(name) in drug_keys
        or (name in headings and headings[name].drug in drugs and not headings[name].code)
    ]
