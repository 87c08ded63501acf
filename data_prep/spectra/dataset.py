"""The Parquet dataset, and reading it into arrays."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from data_prep.errors import InputError
from data_prep.io.manifest import read_manifest
from data_prep.io.parquet import StoredTables
from data_prep.options import Split
from data_prep.spectra.copies import RowHasher, describe_separated_copies, find_copy_keys
from data_prep.splits import group_by_shared_ids

KIND = "dataset"
FORMAT_VERSION = 3
METADATA_COLUMNS = ("spectrum_id", "species", "site", "patient", "isolate", "unit", "split")
DETAIL_COLUMNS = ("spectrum_id", "label_id", "isolate_id", "date")
_ADDED_IN_FORMAT_2: dict[str, Any] = {
    "breakpoints": None,
    "columns": {},
    "drug_counts": {},
    "kept": [],
}


@dataclass(frozen=True)
class Manifest:
    recipe: str
    """driams, paper or peaks; external for spectra preprocessed elsewhere; table for features."""
    features: int
    feature_names: list[str] | None
    intermediate: str | None
    simulated: bool
    sites: list[str]
    counts: dict[str, int]
    splits: dict[str, dict[str, int]]
    split_method: str
    split_unit: str
    notes: list[str]
    content_hash: str
    """Hash of the training data. It excludes dates and `--keep` columns."""
    breakpoints: str | None
    """The version of the breakpoint table used to interpret MICs and zone diameters."""
    columns: dict[str, str]
    """The role assigned to each column of the label tables."""
    drug_counts: dict[str, dict[str, int]]
    """Per drug, the counts of `tested` and `resistant` isolates."""
    kept: list[str]


@dataclass(frozen=True)
class LabelledSpectra:
    """Spectra and their labels. `spectrum`, `drug` and `resistant` have an entry for each label."""

    intensities: np.ndarray
    species: np.ndarray
    """Species index of each spectrum. All spectra of unknown species share one index."""
    isolate: np.ndarray
    """Isolate index of each spectrum. Spots of one isolate share an index."""
    spectrum: np.ndarray
    """Row indices into `intensities`, ascending."""
    drug: np.ndarray
    """Indices into the dataset's `drugs`."""
    resistant: np.ndarray

    @cached_property
    def rows(self) -> np.ndarray:
        """Indices of the spectra that have at least one label."""
        return self.spectrum[np.flatnonzero(np.diff(self.spectrum, prepend=-1))]

    def filter_labels(self, label_mask: np.ndarray) -> "LabelledSpectra":
        """Return the labels in `label_mask`. The spectra are not copied or reindexed."""
        columns = ("spectrum", "drug", "resistant")
        return replace(self, **{name: getattr(self, name)[label_mask] for name in columns})

    def filter_by_spectra(self, spectrum_mask: np.ndarray) -> "LabelledSpectra":
        return self.filter_labels(spectrum_mask[self.spectrum])


class Dataset:
    """A prepared dataset directory. The constructor reads only the manifest.

    Args:
        path: the output directory of a `prepare` command for spectra or feature tables.
    """

    def __init__(self, path: str | Path) -> None:
        self._tables = StoredTables(path)
        manifest_fields = _ADDED_IN_FORMAT_2 | read_manifest(path, KIND, FORMAT_VERSION)
        self.format_version: int = manifest_fields["format_version"]
        self._history_row_count: int = manifest_fields.get("split_history_rows", 0)
        self.path = Path(path).expanduser()
        self.manifest = Manifest(
            **{field.name: manifest_fields[field.name] for field in fields(Manifest)}
        )

    @cached_property
    def spectra(self) -> pd.DataFrame:
        """The metadata of each spectrum, without its intensities."""
        spectra = self._stored_spectra
        if self.has_regrouped_copies:
            return spectra.assign(unit=group_by_shared_ids(spectra["unit"], self._legacy_copy_keys))
        return spectra

    @cached_property
    def has_regrouped_copies(self) -> bool:
        """Whether `spectra` joins units that an earlier release stored apart."""
        units = self._stored_spectra["unit"]
        return bool((units.groupby(self._legacy_copy_keys).nunique() > 1).any())

    def require_unseparated_copies(self) -> None:
        """Raise if a split from an earlier release separates copies of one measurement."""
        spectra = self._stored_spectra.set_index("spectrum_id")
        copy_keys = self._legacy_copy_keys.set_axis(spectra.index)
        if description := describe_separated_copies(spectra, copy_keys):
            raise InputError(f"The split of '{self.path}' {description} Prepare the dataset again.")

    @cached_property
    def row_digests(self) -> pd.Series:
        """For each row of `spectra`: a digest of its intensities."""
        hasher = RowHasher(self.manifest.feature_names)
        blocks = self._read_blocks(np.ones(self.manifest.counts["spectra"], bool))
        return pd.Series([digest for block in blocks for digest in hasher.hash_rows(block)])

    def read_split_history(self) -> pd.DataFrame | None:
        """Read the split history of the datasets inherited through `--splits-from`, if any."""
        if not self._history_row_count:
            return None
        with self._tables.open("split_history", self._history_row_count) as file:
            return file.read().to_pandas()

    @cached_property
    def details(self) -> pd.DataFrame:
        """For each row of `spectra`: its ids in the label table, its date and the kept columns."""
        if self.format_version == 1:
            null_details = self.spectra[["spectrum_id"]].assign(label_id=None, isolate_id=None)
            return null_details.assign(date=pd.Series(pd.NaT, null_details.index, "M8[us]"))
        with self._tables.open("details", self.manifest.counts["spectra"]) as file:
            return file.read().to_pandas()

    @property
    def subgroups(self) -> pd.DataFrame:
        """For each row of `spectra`: its `date` and the columns named with `--keep`."""
        return self.details[["date", *self.manifest.kept]]

    @cached_property
    def labels(self) -> pd.DataFrame:
        return self._read_table("labels", ["spectrum_id", "drug", "resistant"])

    @cached_property
    def drugs(self) -> dict[str, str | None]:
        """SMILES by name."""
        rows = self._read_table("drugs", ["drug", "smiles"]).itertuples(index=False)
        return {drug: smiles if isinstance(smiles, str) else None for drug, smiles in rows}

    def split(self, name: Split, intensities: bool = True) -> LabelledSpectra:
        """Load the spectra of one split with their labels.

        Args:
            name: `train`, `val` or `test`.
            intensities: if false, the intensity array has no rows.
        """
        return self.select((self.spectra["split"] == name).to_numpy(), intensities)

    def select(self, chosen: np.ndarray, intensities: bool = True) -> LabelledSpectra:
        """Load a subset of the spectra with their labels.

        Args:
            chosen: a boolean mask over the rows of `spectra`.
            intensities: if false, the intensity array has no rows and only the small tables are
                read.
        """
        spectrum_indices = pd.Index(self.spectra["spectrum_id"][chosen]).get_indexer(
            self.labels["spectrum_id"]
        )
        label_rows = np.flatnonzero(spectrum_indices >= 0)
        label_rows = label_rows[np.argsort(spectrum_indices[label_rows], kind="stable")]
        return LabelledSpectra(
            intensities=self.intensities(chosen & intensities),
            species=pd.factorize(self.spectra["species"], use_na_sentinel=False)[0][chosen],
            isolate=self.spectra["isolate"].to_numpy()[chosen],
            spectrum=spectrum_indices[label_rows],
            drug=pd.Index(list(self.drugs)).get_indexer(self.labels["drug"].iloc[label_rows]),
            resistant=self.labels["resistant"].to_numpy(bool)[label_rows],
        )

    def intensities(self, chosen: np.ndarray) -> np.ndarray:
        """Read the intensities, one row group at a time to avoid a second large allocation.

        Args:
            chosen: a boolean mask over the rows of `spectra`.
        """
        matrix = np.empty((chosen.sum(), self.manifest.features), np.float32)
        row_offset = 0
        for block in self._read_blocks(chosen):
            matrix[row_offset : row_offset + len(block)] = block
            row_offset += len(block)
        return matrix

    @cached_property
    def _stored_spectra(self) -> pd.DataFrame:
        return self._read_table("spectra", METADATA_COLUMNS)

    @cached_property
    def _legacy_copy_keys(self) -> pd.Series:
        """From format 3, `prepare` groups the copies, and the intensities need not be read."""
        if self.format_version >= 3:
            return pd.Series(None, self._stored_spectra.index, object)
        return find_copy_keys(self.row_digests, self.intensities, self.manifest.recipe)

    def _read_blocks(self, row_mask: np.ndarray) -> Iterator[np.ndarray]:
        start = 0
        with self._tables.open("spectra", len(row_mask)) as file:
            for group in range(file.num_row_groups):
                group_mask = row_mask[start : start + file.metadata.row_group(group).num_rows]
                start += len(group_mask)
                if group_mask.any():
                    column = file.read_row_group(group, ["intensities"], use_threads=False)[0]
                    values = column.combine_chunks().flatten().to_numpy()
                    yield values.reshape(len(group_mask), -1)[group_mask]

    def _read_table(self, name: str, columns: Collection[str]) -> pd.DataFrame:
        with self._tables.open(name, self.manifest.counts[name]) as file:
            return file.read(list(columns)).to_pandas()
