"""Reading new spectra, from any input, as the features that a model was trained on."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, get_args

import numpy as np
import pandas as pd

from amr_models.spectra.ensemble import SpectraProvenance
from data_prep.errors import InputError, format_truncated_list, require_choice, require_path
from data_prep.labels.species import resolve_species_names
from data_prep.options import SPLITS, Recipe, Split, Stage
from data_prep.spectra.binning import RowOrReason, UnusableSpectrum, bin_files
from data_prep.spectra.dataset import Dataset
from data_prep.spectra.discover import extract_ids, find_spectra, remove_spectrum_suffix
from data_prep.spectra.readers.bruker import find_sample_directory
from data_prep.tables.columns import ID_NAMES, METADATA_COLUMN_NAMES
from data_prep.tables.identifiers import SUMMARY_ROW_REASON, is_summary_row
from data_prep.tables.reader import (
    TABLE_SUFFIXES,
    convert_to_text,
    find_column,
    normalize_cell,
    raise_for_invalid_cells,
    read_table,
)

type Source = Path | pd.DataFrame | np.ndarray


class SpectrumInputs(NamedTuple):
    metadata: pd.DataFrame
    """`spectrum_id`, `isolate` (an id that spots share), `species`, and the `fault` if unusable."""
    features: np.ndarray
    """Zeros where there is a fault."""


@dataclass(frozen=True)
class InputReader:
    provenance: SpectraProvenance
    stage: Stage
    recipe: Recipe | None
    id_map: str | Path | None
    id_pattern: str | None
    split: Split | None
    ignored_paths: list[Path]
    """Paths of tables to skip when discovering spectrum files."""

    def read(self, sources: Sequence[Source], species: str | Path | None) -> SpectrumInputs:
        require_choice("stage", self.stage, get_args(Stage))
        require_choice("split", self.split or "test", SPLITS)
        paths = [source for source in sources if isinstance(source, Path)]
        datasets = [path for path in paths if (path / "spectra.parquet").is_file()]
        if self.split and len(datasets) < len(sources):
            raise InputError("--split applies only to prepared datasets.")
        parts = [self._read_dataset(path) for path in datasets]
        parts += [self._read_table(source) for source in sources if not isinstance(source, Path)]
        if other_paths := [path for path in paths if path not in datasets]:
            is_table = self.provenance.recipe == "table"
            parts += (
                map(self._read_table, other_paths) if is_table else [self._read_files(other_paths)]
            )
        metadata = pd.concat([part.metadata for part in parts], ignore_index=True)
        metadata = metadata.reindex(columns=["spectrum_id", "isolate", "species", "fault"]).astype(
            object
        )
        if metadata.empty:
            raise InputError(
                f"There are no spectra in {format_truncated_list(paths) or 'the input'}."
            )
        if (duplicate_ids := metadata["spectrum_id"][metadata["spectrum_id"].duplicated()]).size:
            raise InputError(
                f"The inputs have {format_truncated_list(duplicate_ids.unique())} more than once."
            )
        if metadata["fault"].notna().all():
            faults = (
                f"{name}: {reason}"
                for name, reason in metadata[["spectrum_id", "fault"]].to_numpy()
            )
            raise InputError(f"No spectrum is usable. {format_truncated_list(faults, 3)}.")
        metadata["isolate"] = metadata["isolate"].fillna(metadata["spectrum_id"])
        if species is not None:
            metadata["species"] = _expand_species_names(_read_species(species, metadata))
        metadata["species"] = _resolve_isolate_species(metadata)
        features = (
            np.concatenate([part.features for part in parts]) if parts[1:] else parts[0].features
        )
        return SpectrumInputs(metadata, features)

    def _read_dataset(self, path: Path) -> SpectrumInputs:
        dataset = Dataset(path)
        row_mask = (dataset.spectra["split"] == self.split).to_numpy() | (self.split is None)
        spectra = dataset.spectra[row_mask]
        first_spectrum_ids = spectra.groupby("isolate")["spectrum_id"].transform("first")
        isolate_ids = (
            dataset.details["isolate_id"][row_mask].astype(object).fillna(first_spectrum_ids)
        )
        isolate = isolate_ids.where(
            spectra["isolate"].duplicated(keep=False), spectra["spectrum_id"]
        )
        metadata = spectra[["spectrum_id", "species"]].assign(isolate=isolate)
        return SpectrumInputs(metadata, self.provenance.read_spectra(dataset, row_mask))

    def _read_table(self, table: Source) -> SpectrumInputs:
        if isinstance(table, Path) and table.is_dir():
            raise InputError(
                f"The model was trained on a feature table, and '{table}' is a directory."
            )
        if self.id_map is not None:
            raise InputError("--map applies only to spectrum files. For a table use --id-pattern.")
        if self.provenance.recipe not in ("table", "peaks"):
            self._require_recipe("binned")
        ids, rows = self.provenance.read_rows(table)
        rows = [
            UnusableSpectrum(SUMMARY_ROW_REASON) if is_summary_row(row_id) else row
            for row_id, row in zip(ids, rows, strict=True)
        ]
        metadata = pd.DataFrame({"spectrum_id": ids}, dtype=object)
        if self.id_pattern is not None:
            metadata["isolate"] = extract_ids(ids, self.id_pattern)
        if isinstance(table, pd.DataFrame) and "species" in table:
            metadata["species"] = _expand_species_names(
                convert_to_text(table["species"]).replace("", None)
            ).to_numpy()
        return self._collect_rows(metadata, rows)

    def _read_files(self, paths: list[Path]) -> SpectrumInputs:
        # A model of peak lists takes nothing else, so it needs no --stage.
        is_default = self.stage == "raw" and self.provenance.recipe == "peaks"
        stage = "peaks" if is_default else self.stage
        self._require_recipe(stage)
        if self.id_map is not None or self.id_pattern is not None:
            spectrum_files = find_spectra(
                paths, self.ignored_paths, self.id_map, id_pattern=self.id_pattern
            )
        else:
            spectrum_files = pd.concat(find_spectra([path], self.ignored_paths) for path in paths)
            # Samples of one name in different inputs are different isolates.
            samples = spectrum_files["path"].map(
                lambda file_path: str(
                    find_sample_directory(file_path) if file_path.name == "fid" else file_path
                )
            )
            is_reused = (
                samples.groupby(spectrum_files["isolate"].to_numpy()).transform("nunique") > 1
            )
            spectrum_files["isolate"] = np.where(is_reused, samples, spectrum_files["isolate"])
        names = spectrum_files.index.where(
            ~spectrum_files.index.duplicated(keep=False), spectrum_files["path"].map(str)
        )
        metadata = pd.DataFrame(
            {"spectrum_id": names, "isolate": spectrum_files["isolate"].to_numpy()}
        )
        recipe: Recipe = "paper" if self.provenance.recipe == "paper" else "driams"
        return self._collect_rows(
            metadata, bin_files([(path, stage) for path in spectrum_files["path"]], recipe)
        )

    def _require_recipe(self, stage: Stage) -> None:
        """Refuse spectra at this stage unless they will have the model's recipe."""
        model_recipe = self.provenance.recipe
        if (stage == "peaks") != (model_recipe == "peaks"):
            kinds = ("peak lists", "profile spectra")
            trained_kind, input_kind = kinds if model_recipe == "peaks" else kinds[::-1]
            raise InputError(
                f"The model was trained on {trained_kind}, so it cannot take {input_kind}."
            )
        if stage == "raw" and model_recipe == "external":
            raise InputError(
                "The model's spectra were preprocessed elsewhere, so it cannot take raw ones. "
                "Preprocess these in the same way, and give --stage."
            )
        if (
            input_recipe := self.recipe
            or (model_recipe if stage in ("raw", "peaks") else "external")
        ) != model_recipe:
            hint = (
                ""
                if model_recipe == "external"
                else f", or give --recipe {model_recipe} if they were preprocessed with it"
            )
            raise InputError(
                f"The model was trained on the recipe '{model_recipe}', and these spectra are "
                f"assumed to be made by '{input_recipe}'. Give raw spectra{hint}."
            )

    def _collect_rows(self, metadata: pd.DataFrame, rows: Iterable[RowOrReason]) -> SpectrumInputs:
        features = np.zeros((len(metadata), self.provenance.features), np.float32)
        faults = {}
        for index, row in enumerate(rows):
            if isinstance(row, UnusableSpectrum):
                faults[index] = row.reason
            else:
                features[index] = row
        return SpectrumInputs(metadata.assign(fault=pd.Series(faults, dtype=object)), features)


def _expand_species_names(species: pd.Series) -> pd.Series:
    return species.map(resolve_species_names(species.dropna().unique())).astype(object)


def _resolve_isolate_species(metadata: pd.DataFrame) -> pd.Series:
    """A species that is given for one spot holds for the isolate's other spots."""
    species = metadata.groupby("isolate")["species"].transform("first").astype(object)
    if (differs := metadata["species"].notna() & (metadata["species"] != species)).any():
        raise InputError(
            f"The spots of '{metadata['isolate'][differs].iloc[0]}' differ in species."
        )
    return species


def _read_species(name_or_path: str | Path, metadata: pd.DataFrame) -> pd.Series:
    """Each spectrum's species, from one name or from a table of ids."""
    if isinstance(name_or_path, str) and not name_or_path.lower().endswith(TABLE_SUFFIXES):
        return pd.Series(normalize_cell(name_or_path), metadata.index)
    path = require_path("species table", name_or_path)
    table = read_table(path, METADATA_COLUMN_NAMES["species"])
    id_column, species_column = (
        find_column(table.columns, aliases, path)
        for aliases in (ID_NAMES, METADATA_COLUMN_NAMES["species"])
    )
    if id_column is None:
        raise InputError(f"'{path}' needs the columns id and species.")
    table = table[table[species_column] != ""]
    spectrum_ids = table[id_column].map(remove_spectrum_suffix)
    species = _expand_species_names(table[species_column])
    species_by_id = species.groupby(spectrum_ids).first()
    raise_for_invalid_cells(
        path,
        table[id_column],
        spectrum_ids.map(species_by_id) != species,
        "is listed with two species.",
    )
    by_id, by_isolate = (
        metadata[name].map(normalize_cell).map(species_by_id) for name in ("spectrum_id", "isolate")
    )
    if (matched_species := by_id.astype(object).fillna(by_isolate)).isna().all():
        raise InputError(
            f"No id in '{path}' matches a spectrum id, such as {metadata['spectrum_id'][0]}."
        )
    return matched_species.fillna(metadata["species"])
