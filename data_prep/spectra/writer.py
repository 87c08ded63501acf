"""Writing a cohort and its features as a dataset, a block of spectra at a time."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from data_prep.errors import InputError, format_truncated_list
from data_prep.io.csv_output import write_csv
from data_prep.io.manifest import write_manifest
from data_prep.io.parallel import track_progress
from data_prep.io.staging import stage_directory
from data_prep.labels.metadata import SUBGROUP_PREFIX
from data_prep.options import SPLITS
from data_prep.spectra.binning import RowOrReason, UnusableSpectrum
from data_prep.spectra.cohort import Cohort
from data_prep.spectra.copies import RowHasher, describe_separated_copies, find_copy_keys
from data_prep.spectra.dataset import DETAIL_COLUMNS, FORMAT_VERSION, KIND, Manifest
from data_prep.spectra.preprocess import BIN_COUNT
from data_prep.splits import count_cross_split_units, group_by_shared_ids

BLOCK_BYTES = 6_000_000
MAX_UNUSABLE_FRACTION = 0.1
_METADATA_SCHEMA = pa.schema(
    [(name, pa.string()) for name in ("spectrum_id", "species", "site", "patient")]
    + [("isolate", pa.int64()), ("unit", pa.int64()), ("split", pa.string())]
)


class _FeatureSpool:
    """Keeps the features on disk until all of them have been compared and the split is known."""

    def __init__(self, file: IO[bytes], feature_count: int) -> None:
        self._file = file
        self._feature_count = feature_count
        self._block_rows: list[list[int]] = []

    def append_block(self, rows: list[int], block: np.ndarray) -> None:
        self._file.write(np.ascontiguousarray(block, np.float32).data)
        self._block_rows.append(rows)

    def read_blocks(self) -> Iterator[tuple[list[int], np.ndarray]]:
        self._file.seek(0)
        for rows in self._block_rows:
            buffer = self._file.read(4 * self._feature_count * len(rows))
            yield rows, np.frombuffer(buffer, np.float32).reshape(len(rows), -1)

    def read_rows(self, row_mask: np.ndarray) -> np.ndarray:
        return np.concatenate([block[row_mask[rows]] for rows, block in self.read_blocks()])


def write_dataset(
    cohort: Cohort,
    features: Iterable[RowOrReason],
    output_directory: str | Path,
    recipe: str,
    feature_names: list[str] | None = None,
    *,
    assign_split: Callable[[Cohort], None] | None = None,
) -> Manifest:
    """Write the dataset. `features` has an item for each of the cohort's spectra, in order.

    `assign_split` sets `unit` and `split` once the copies are known. Without it, the cohort
    must have both.
    """
    feature_count = len(feature_names) if feature_names else BIN_COUNT
    with (
        stage_directory(output_directory, KIND) as staging_directory,
        TemporaryFile(dir=staging_directory) as spool_file,
    ):
        skip_reasons: dict[str, str] = {}
        spool = _FeatureSpool(spool_file, feature_count)
        for rows, block in _iter_usable_blocks(cohort.spectra.index, features, skip_reasons):
            spool.append_block(rows, block)
        _mark_copies(cohort, spool, recipe, feature_names)
        if assign_split is not None:
            assign_split(cohort)
        _check_copies(cohort)

        digest = hashlib.sha256(recipe.encode())
        schema = _METADATA_SCHEMA.append(
            pa.field("intensities", pa.list_(pa.float32(), feature_count))
        )
        metadata = cohort.spectra.rename_axis("spectrum_id").reset_index()
        details = _build_details(metadata)
        metadata["isolate"] = group_by_shared_ids(metadata.get("isolate", metadata["spectrum_id"]))
        metadata = metadata[_METADATA_SCHEMA.names]
        metadata_table = pa.Table.from_pandas(
            metadata.astype(object), _METADATA_SCHEMA, preserve_index=False
        )
        with pq.ParquetWriter(
            staging_directory / "spectra.parquet",
            schema,
            # Intensities do not repeat or compress, so encoding them only costs time.
            compression="none",
            use_dictionary=False,
            write_statistics=False,
            write_page_checksum=True,
        ) as writer:
            for rows, block in spool.read_blocks():
                digest.update(block.data)
                values = pa.FixedSizeListArray.from_arrays(
                    pa.array(block.reshape(-1)), feature_count
                )
                writer.write_table(metadata_table.take(rows).append_column(schema[-1], values))

        metadata = metadata[~metadata["spectrum_id"].isin(skip_reasons)]
        labels = cohort.labels.assign(
            row=pd.Index(metadata["spectrum_id"]).get_indexer(cohort.labels["spectrum_id"])
        )
        labels = labels[labels["row"] >= 0].sort_values(["row", "drug"])
        label_table = labels[["spectrum_id", "drug", "resistant"]]
        drugs = pd.DataFrame({"drug": sorted(labels["drug"].unique())})
        drugs["smiles"] = drugs["drug"].map(cohort.smiles).astype("string")
        skipped = pd.DataFrame([*cohort.skipped, *skip_reasons.items()], columns=["id", "reason"])
        label_table.to_parquet(staging_directory / "labels.parquet", index=False)
        drugs.to_parquet(staging_directory / "drugs.parquet", index=False)
        details.loc[metadata.index].to_parquet(staging_directory / "details.parquet", index=False)
        write_csv(staging_directory / "skipped.csv", skipped)
        for table in (metadata, label_table, drugs):
            digest.update(table.to_csv(index=False, lineterminator="\n").encode())

        tables = {"spectra": metadata, "labels": labels, "drugs": drugs, "skipped": skipped}
        label_count_by_split = Counter(metadata["split"].to_numpy()[labels["row"]])
        has_copies = cohort.get_copy_keys().dropna().duplicated().any()
        manifest = Manifest(
            recipe=recipe,
            features=feature_count,
            feature_names=feature_names,
            intermediate=cohort.intermediate,
            simulated=cohort.simulated,
            sites=sorted(metadata["site"].dropna().unique()),
            counts={name: len(table) for name, table in tables.items()},
            splits={
                split_name: {
                    "spectra": int((metadata["split"] == split_name).sum()),
                    "labels": label_count_by_split[split_name],
                }
                for split_name in SPLITS
            },
            split_method=cohort.split_method,
            split_unit=_describe_split_unit(metadata)
            + (", with copies together" if has_copies else ""),
            notes=cohort.notes + _build_notes(metadata, drugs, skipped),
            content_hash=digest.hexdigest(),
            breakpoints=cohort.breakpoints,
            columns=cohort.columns,
            drug_counts=_count_isolates_by_drug(labels, metadata),
            kept=list(details.columns.drop(list(DETAIL_COLUMNS))),
        )
        manifest_fields = asdict(manifest)
        if cohort.split_history is not None:
            cohort.split_history.to_parquet(
                staging_directory / "split_history.parquet", index=False
            )
            manifest_fields["split_history_rows"] = len(cohort.split_history)
        write_manifest(staging_directory, KIND, FORMAT_VERSION, manifest_fields)
    return manifest


def _mark_copies(
    cohort: Cohort, spool: _FeatureSpool, recipe: str, feature_names: list[str] | None
) -> None:
    hasher = RowHasher(feature_names)
    digests = np.full(len(cohort.spectra), None, object)
    for rows, block in spool.read_blocks():
        digests[rows] = hasher.hash_rows(block)
    history = cohort.split_history
    cohort.spectra["copy_key"] = find_copy_keys(
        pd.Series(digests, cohort.spectra.index),
        spool.read_rows,
        recipe,
        () if history is None else history["digest"],
    )


def _check_copies(cohort: Cohort) -> None:
    """Raise if the split separates copies. Otherwise add a note that counts them."""
    copy_keys = cohort.get_copy_keys().dropna()
    if description := describe_separated_copies(cohort.spectra.loc[copy_keys.index], copy_keys):
        raise InputError(
            f"The given split {description} Remove the copies or put them in one split. To "
            "generate a new split, give --column split=, or omit --split-file or --splits-from."
        )
    if copy_count := copy_keys.duplicated().sum():
        first_key = copy_keys[copy_keys.duplicated()].iloc[0]
        example = " = ".join(copy_keys.index[copy_keys == first_key][:2])
        cohort.notes.append(
            f"{copy_count:,} spectra are copies of another, such as {example}. "
            "Copies stay together in every split and fold."
        )


def _iter_usable_blocks(
    ids: pd.Index, features: Iterable[RowOrReason], skip_reasons: dict[str, str]
) -> Iterator[tuple[list[int], np.ndarray]]:
    """Yield row indices and features of usable spectra, in blocks.

    The other spectra are recorded in `skip_reasons`. Raise if there are too many of them.
    """
    max_unusable_count = min(max(3, MAX_UNUSABLE_FRACTION * len(ids)), len(ids) / 2)
    block: dict[int, np.ndarray] = {}
    for row, values in enumerate(track_progress(features, len(ids), "Preparing")):
        if isinstance(values, UnusableSpectrum):
            skip_reasons[ids[row]] = values.reason
            if len(skip_reasons) > max_unusable_count:
                reason = Counter(skip_reasons.values()).most_common(1)[0][0]
                example_id = next(name for name in skip_reasons if skip_reasons[name] == reason)
                raise InputError(
                    f"{len(skip_reasons):,} of the first "
                    f"{row + 1:,} spectra are unusable, so nothing "
                    f"was written. For example {example_id}: {reason}."
                )
        else:
            block[row] = values
            if len(block) * values.nbytes >= BLOCK_BYTES:
                yield list(block), np.stack(list(block.values()))
                block = {}
    if block:
        yield list(block), np.stack(list(block.values()))


def _build_details(metadata: pd.DataFrame) -> pd.DataFrame:
    subgroup_columns = [name for name in metadata if name.startswith(SUBGROUP_PREFIX)]
    details = metadata.rename(columns={"isolate": "isolate_id"}).reindex(
        columns=[*DETAIL_COLUMNS, *subgroup_columns]
    )
    details = details.astype(dict.fromkeys(details, "string") | {"date": "M8[us]"})
    return details.rename(columns=lambda name: name.removeprefix(SUBGROUP_PREFIX))


def _count_isolates_by_drug(
    labels: pd.DataFrame, metadata: pd.DataFrame
) -> dict[str, dict[str, int]]:
    isolates = metadata["isolate"].to_numpy()[labels["row"]]
    isolate_labels = labels.assign(isolate=isolates).drop_duplicates(["isolate", "drug"])
    return (
        isolate_labels.groupby("drug")["resistant"]
        .agg(tested="size", resistant="sum")
        .to_dict("index")
    )


def _describe_split_unit(metadata: pd.DataFrame) -> str:
    """Describe the unit that the split keeps together."""
    known_patient_count = int(metadata["patient"].notna().sum())
    fallback_unit = (
        "isolate" if metadata["unit"][metadata["patient"].isna()].duplicated().any() else "spectrum"
    )
    if known_patient_count == len(metadata):
        return "patient"
    return (
        f"patient for {known_patient_count:,} spectra, else {fallback_unit}"
        if known_patient_count
        else fallback_unit
    )


def _build_notes(metadata: pd.DataFrame, drugs: pd.DataFrame, skipped: pd.DataFrame) -> list[str]:
    notes = []
    if len(skipped):
        reasons = (
            f"{reason} ({count:,})" for reason, count in skipped["reason"].value_counts().items()
        )
        notes.append(f"Excluded, and listed in skipped.csv: {format_truncated_list(reasons)}.")
    if replicate_count := int(metadata["isolate"].duplicated().sum()):
        notes.append(
            f"{replicate_count:,} spectra are additional spots of an isolate. Scores count it once."
        )
    if crossing_count := count_cross_split_units(metadata):
        notes.append(
            f"{crossing_count:,} patients or isolates are in more than one of the given splits, "
            "which can inflate scores."
        )
    if empty_splits := [
        split_name for split_name in SPLITS if split_name not in set(metadata["split"])
    ]:
        notes.append(
            f"There are no {' or '.join(empty_splits)} spectra. A search needs all three splits."
        )
    if drugs_without_smiles := list(drugs["drug"][drugs["smiles"].isna()]):
        notes.append(
            "Treated as drugs with no known structure: "
            f"{format_truncated_list(drugs_without_smiles, 20)}. "
            "Only the onehot embedder works without --drugs."
        )
    return notes
