"""Splitting a cohort: by its split column, by an earlier dataset, or by the default split."""

import pandas as pd

from data_prep.errors import InputError, format_truncated_list
from data_prep.spectra.cohort import Cohort
from data_prep.spectra.dataset import Dataset
from data_prep.spectra.match import normalize_id
from data_prep.splits import create_default_split, group_by_shared_ids

_OMISSION_NOTE = "Spectra of the earlier dataset that are not among these"


def load_split_history(cohort: Cohort, earlier_dataset: Dataset) -> None:
    """Set `cohort.split_history` from `earlier_dataset` and the datasets that it inherited."""
    if "split" in cohort.spectra:
        raise InputError(
            "The labels have a split column, which --splits-from could contradict. To follow the "
            "earlier dataset, give --column split=."
        )
    notes = earlier_dataset.manifest.notes
    if earlier_dataset.format_version < 3 and any(
        note.startswith(_OMISSION_NOTE) for note in notes
    ):
        raise InputError(
            f"'{earlier_dataset.path}' omits spectra of the "
            "dataset that it followed, and release 0.3 did "
            "not record their split, so their patients could change split. Give --splits-from the "
            "last dataset that had all the spectra."
        )
    spectra = earlier_dataset.spectra
    history = spectra[["spectrum_id", "patient", "split"]].assign(
        # A spectrum's id changes when a second spot arrives, but the id of its results does not.
        label_id=earlier_dataset.details["label_id"].fillna(spectra["spectrum_id"]),
        isolate_id=earlier_dataset.details["isolate_id"],
        digest=earlier_dataset.row_digests,
    )
    history = history.astype("string")
    history["is_crossing"] = spectra.groupby("unit")["split"].transform("nunique") > 1
    history = pd.concat([earlier_dataset.read_split_history(), history])
    cohort.split_history = history.drop_duplicates(ignore_index=True)


def assign_split(cohort: Cohort, seed: int) -> None:
    spectra = cohort.spectra
    if cohort.split_history is not None:
        _extend_split(cohort, seed, cohort.split_history)
        return
    identities = (_normalize_ids(spectra[role]) for role in ("patient", "isolate"))
    spectra["unit"] = group_by_shared_ids(*identities, cohort.get_copy_keys())
    if "split" in spectra:
        cohort.split_method = "as the split column says"
    else:
        spectra["split"], cohort.split_method = create_default_split(spectra, seed)


def _extend_split(cohort: Cohort, seed: int, history: pd.DataFrame) -> None:
    """Keep earlier splits. A new spectrum inherits that of its patient, isolate or copy."""
    spectra = cohort.spectra
    copy_keys = cohort.get_copy_keys()
    label_keys = _normalize_ids(spectra["label_id"])
    history_label_keys = _normalize_ids(history["label_id"])
    identity_pairs = [
        (spectra.index.to_series(), history["spectrum_id"]),
        (label_keys, history_label_keys),
        (_normalize_ids(spectra["patient"]), _normalize_ids(history["patient"])),
        (_normalize_ids(spectra["isolate"]), _normalize_ids(history["isolate_id"])),
        (copy_keys, history["digest"].where(history["digest"].isin(copy_keys.dropna()))),
    ]
    units = group_by_shared_ids(*map(pd.concat, identity_pairs))
    spectra["unit"] = units[: len(spectra)]
    history = history.assign(unit=units[len(spectra) :], label_key=history_label_keys)
    _require_consistent_history(history[history["unit"].isin(spectra["unit"])])

    # If a patient has several splits, use the first of train, val and test.
    ranked = history.sort_values("split", key=lambda names: names.map({"train": 0, "val": 1}))
    lookups = {
        "spectrum_id": spectra.index.to_series(),
        "label_key": label_keys,
        "unit": spectra["unit"],
    }
    split = pd.Series(None, spectra.index, object)
    for column, keys in lookups.items():
        split = split.where(split.notna(), keys.map(ranked.groupby(column)["split"].first()))
    if split.isna().all():
        raise InputError("No spectrum or patient of the --splits-from dataset is in the input.")
    cohort.split_method = "as in the earlier dataset"
    if (is_new := split.isna()).any():
        split[is_new], method = create_default_split(spectra[is_new], seed, split[~is_new])
        cohort.split_method += f"; {is_new.sum():,} new spectra {method}"
    spectra["split"] = split
    is_present = history["spectrum_id"].isin(spectra.index) | history_label_keys.isin(label_keys)
    if omitted_count := history["spectrum_id"][~is_present].nunique():
        cohort.notes.append(f"{_OMISSION_NOTE}: {omitted_count:,}. Their split is recorded.")


def _require_consistent_history(history: pd.DataFrame) -> None:
    """Raise if a unit joins spectra that were previously unrelated and in different splits."""
    independent = history[~history["is_crossing"]].drop_duplicates(["unit", "split"])
    conflicts = independent[independent["unit"].duplicated(keep=False)]
    if conflicts.empty:
        return
    names = conflicts["spectrum_id"] + " (" + conflicts["split"] + ")"
    groups = names.groupby(conflicts["unit"]).agg(" and ".join)
    raise InputError(
        f"--splits-from would put {len(groups):,} patients, isolates or copied measurements in "
        f"more than one split: {format_truncated_list(groups, 3)}. Prepare without --splits-from."
    )


def _normalize_ids(ids: pd.Series) -> pd.Series:
    """Spreadsheets drop leading zeros, so `007` in one file and `7` in another are one id."""
    return ids.astype(object).map(normalize_id, na_action="ignore")
