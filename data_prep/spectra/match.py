"""Matching of spectra to susceptibility results by id."""

import re
from collections import Counter
from collections.abc import Collection

import pandas as pd

from data_prep.errors import InputError, format_truncated_list
from data_prep.spectra.cohort import Cohort
from data_prep.spectra.discover import remove_spectrum_suffix
from data_prep.tables.reader import normalize_cell


def join_spectra(
    cohort: Cohort, spectra: pd.DataFrame, source_name: str, missing_reason: str
) -> None:
    """Convert `cohort` in place from one row per label id to one row per spectrum.

    Args:
        spectra: indexed by spectrum id. `isolate` is the id to look up in the label table.
        source_name: the source of the spectra, for error messages.
        missing_reason: the skip reason to record for results that have no spectrum.
    """
    labelled_metadata = cohort.spectra
    unlabelled_ids = {name for name, _ in cohort.skipped}
    isolate_names = spectra["isolate"].dropna().unique()
    label_id_by_name = _match_ids(isolate_names, [*labelled_metadata.index, *unlabelled_ids])
    spectra = spectra.assign(label=spectra["isolate"].map(label_id_by_name))
    matched = spectra[spectra["label"].isin(labelled_metadata.index)].sort_index()
    if matched.empty:
        raise InputError(
            f"No id of the label table matches anything in '{source_name}'. "
            f"The table has {format_truncated_list(labelled_metadata.index, 3)}; "
            f"the input has {format_truncated_list(isolate_names, 3) or 'no spectra'}. "
            "Name the id's column with --column id=NAME, find the id in longer names with "
            "--id-pattern '{id}_{spot}', or pair paths with ids by --map FILE."
        )
    for name, isolate, label in spectra.drop(matched.index)[["isolate", "label"]].itertuples():
        if label not in unlabelled_ids:
            reason = "not in the map" if pd.isna(isolate) else "no row in the label table"
            cohort.skipped.append((name, reason))
    unmatched_label_ids = labelled_metadata.index.difference(matched["label"])
    cohort.skipped += [(name, missing_reason) for name in unmatched_label_ids]

    metadata = labelled_metadata.loc[matched["label"]].set_axis(matched.index)
    metadata["isolate"] = metadata["isolate"].where(metadata["isolate"].notna(), matched["isolate"])
    cohort.spectra = metadata.join(
        matched.drop(columns="isolate").rename(columns={"label": "label_id"})
    )
    pairs = matched["label"].rename_axis("spectrum_id").reset_index()
    results = cohort.labels.rename(columns={"spectrum_id": "label"})
    cohort.labels = pairs.merge(results).drop(columns="label")
    cohort.notes.append(
        f"{len(matched):,} of {len(spectra):,} spectra matched results, "
        f"and {(~results['label'].isin(unmatched_label_ids)).sum():,} of {len(results):,} results "
        "matched a spectrum."
    )
    inexact_matches = matched[matched["label"].map(remove_spectrum_suffix) != matched["isolate"]]
    if len(inexact_matches):
        cohort.notes.append(
            f"{len(inexact_matches):,} matched apart from case, punctuation or leading zeros, "
            f"such as '{inexact_matches['isolate'].iloc[0]}' and "
            f"'{inexact_matches['label'].iloc[0]}'."
        )


def _match_ids(names: Collection[str], ids: Collection[str]) -> dict[str, str]:
    """Map each name to its id: an exact match, or else a one-to-one normalized match."""
    id_by_stem: dict[str, str] = {}
    for name in ids:
        if id_by_stem.setdefault(remove_spectrum_suffix(name), name) != name:
            raise InputError(
                "Two ids refer to the same file: "
                f"{id_by_stem[remove_spectrum_suffix(name)]} and {name}."
            )
    id_by_name = {
        name: id_by_stem[stem]
        for name in names
        if (stem := remove_spectrum_suffix(name)) in id_by_stem
    }
    if len(id_by_name) == len(names):
        return id_by_name
    key_counters = Counter(map(normalize_id, id_by_stem)), Counter(map(normalize_id, names))
    id_by_key = {normalize_id(stem): name for stem, name in id_by_stem.items()}
    for name in names:
        if name not in id_by_name and all(
            key_counts[normalize_id(name)] == 1 for key_counts in key_counters
        ):
            id_by_name[name] = id_by_key[normalize_id(name)]
    return id_by_name


def normalize_id(name: str) -> str:
    """Remove case, punctuation and leading zeros from an id. `1-2` stays distinct from `12`."""
    normalized = re.sub(r"^(\d+)\.0$", r"\1", normalize_cell(name).casefold())
    parts = re.findall(r"\d+|[^\W\d_]+", normalized)
    return "".join(f"{part.lstrip('0')}." if part.isdigit() else part for part in parts)
