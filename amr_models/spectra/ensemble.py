"""The base class and provenance of stored models of spectra."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from amr_models.base_model import TrainedModel
from amr_models.metrics.calls import get_calibration
from amr_models.serialization import Arrays, StoredModel
from amr_models.spectra.training_profile import TrainingProfile
from data_prep.errors import InputError, format_truncated_list
from data_prep.options import Split
from data_prep.spectra.binning import RowOrReason, UnusableSpectrum, validate_binned_row
from data_prep.spectra.dataset import Dataset
from data_prep.tables.features import convert_array_to_frame, read_features

Species = np.ndarray | None
"""The name of each spectrum's species, where it is known."""


@dataclass(frozen=True)
class SpectraProvenance:
    recipe: str
    features: int
    feature_names: list[str] | None
    intermediate: str | None
    simulated: bool
    drugs: dict[str, str | None]
    trained_drugs: list[str]
    reference_drugs: list[str]
    """The drugs that its alphabet, similarity kernel or one-hot columns were made from."""
    breakpoints: str | None = None
    """The version of the table that its training labels were interpreted by."""

    @classmethod
    def from_dataset(cls, data: Dataset) -> "SpectraProvenance":
        names = ("recipe", "features", "feature_names", "intermediate", "simulated", "breakpoints")
        metadata = {name: getattr(data.manifest, name) for name in names}
        return cls(**metadata, drugs=data.drugs, trained_drugs=[], reference_drugs=[])

    def require_recipe(self, recipe: str, source: object) -> None:
        if recipe != self.recipe:
            raise InputError(
                f"The model was trained on the recipe '{self.recipe}', and '{source}' was made by "
                f"'{recipe}'. Prepare it again with the model's recipe."
            )

    def find_feature_columns(self, names: list[str] | None, source: object) -> np.ndarray | slice:
        """Return the indices of the model's features in `names`."""
        if names == self.feature_names:
            return slice(None)
        if missing := sorted(set(self.feature_names or ()) - set(names or ())):
            raise InputError(
                f"'{source}' lacks the model's features {format_truncated_list(missing)}."
            )
        return pd.Index(names).get_indexer(self.feature_names)

    def read_spectra(self, data: Dataset, row_mask: np.ndarray) -> np.ndarray:
        """Read the rows in `row_mask`, with the columns in the model's feature order."""
        self.require_recipe(data.manifest.recipe, data.path)
        columns = self.find_feature_columns(data.manifest.feature_names, data.path)
        return data.intensities(row_mask)[:, columns]

    def read_rows(
        self, table: Path | pd.DataFrame | np.ndarray
    ) -> tuple[list[str], list[RowOrReason]]:
        """Return the ids and validated rows of a feature table, or of binned spectra in memory.

        A table's features are matched by name. Bins and array columns are matched by index.
        """
        if isinstance(table, np.ndarray):
            names = self.feature_names or [str(index) for index in range(self.features)]
            table = convert_array_to_frame(np.atleast_2d(table), names)
        elif isinstance(table, pd.DataFrame) and self.feature_names is None:
            table = table.drop(columns="species", errors="ignore")
        feature_table = read_features(
            table, required_names=self.feature_names, allow_row_numbers=True
        )
        if len(feature_table.names) != self.features:
            raise InputError(
                f"The table has {len(feature_table.names):,} bins, and the model takes "
                f"{self.features:,}."
            )
        ids = list[str]()
        rows = list[RowOrReason]()
        for block_ids, block in feature_table.blocks:
            ids += block_ids
            rows += map(self._validate_row, block)
        return ids, rows

    def read_inputs(
        self, data: Dataset | pd.DataFrame | np.ndarray, split: Split
    ) -> tuple[pd.Index, np.ndarray, Species]:
        """The ids, validated features and species of a dataset's split, or of a table in memory."""
        if isinstance(data, Dataset):
            row_mask = (data.spectra["split"] == split).to_numpy()
            ids = pd.Index(data.spectra["spectrum_id"][row_mask])
            species = data.spectra["species"].to_numpy(object)[row_mask]
            return ids, self.read_spectra(data, row_mask), species
        has_species = isinstance(data, pd.DataFrame) and "species" in data
        species = data["species"].to_numpy(object) if has_species else None  # type: ignore[union-attr]
        names, rows = self.read_rows(data)
        for name, row in zip(names, rows, strict=True):
            if isinstance(row, UnusableSpectrum):
                raise InputError(f"The row '{name}' is unusable: {row.reason}.")
        features = np.array(rows, np.float32).reshape(len(rows), self.features)
        return pd.Index(names, name="spectrum_id"), features, species

    def _validate_row(self, row: np.ndarray) -> RowOrReason:
        if self.recipe != "table":
            return validate_binned_row(row, is_profile=self.recipe != "peaks")
        return row if np.isfinite(row).all() else UnusableSpectrum("a feature is missing")

    def describe_differences(self, data: Dataset) -> list[str]:
        """Describe differences between the training data and `data` that affect the results."""
        notes = []
        model_setting = self.intermediate
        dataset_setting = data.manifest.intermediate
        if model_setting and dataset_setting and model_setting != dataset_setting:
            notes.append(
                f"The result I was mapped to '{model_setting}' for the model and to "
                f"'{dataset_setting}' in these data, "
                "so 'resistant' does not mean the same in both."
            )
        if self.breakpoints != data.manifest.breakpoints:
            model_setting, dataset_setting = (
                breakpoints or "the laboratory"
                for breakpoints in (self.breakpoints, data.manifest.breakpoints)
            )
            notes.append(
                f"The model's results were interpreted by {model_setting} and these by "
                f"{dataset_setting}, so 'resistant' may not mean the same in both."
            )
        if self.recipe == "external":
            notes.append("Both datasets were preprocessed elsewhere, perhaps in different ways.")
        return notes


@dataclass(frozen=True, eq=False)
class SpectraEnsemble(TrainedModel):
    """Replicates that predict as an ensemble."""

    provenance: SpectraProvenance
    weights: dict[int, Arrays]
    """By seed."""
    profile: TrainingProfile

    @property
    def needs_species(self) -> bool:
        """Whether it has different classifiers for different species."""
        return False

    def require_species(self, species: Species, remedy: str) -> None:
        if self.needs_species and (species is None or pd.isna(species).all()):
            raise InputError(f"The model has classifiers for each species. {remedy}")

    @abstractmethod
    def logits(self, intensities: np.ndarray, species: Species = None) -> np.ndarray:
        """Seeds × spectra × drugs, for features made by this model's recipe."""

    def predict(
        self, data: Dataset | pd.DataFrame | np.ndarray, split: Split = "test"
    ) -> pd.DataFrame:
        """The calibrated probability of resistance: spectra by training drugs.

        Args:
            data: a dataset, or features in memory. Spectra must be binned by this model's recipe.
            split: the part of a dataset to predict.
        """
        return self.predict_features(*self.provenance.read_inputs(data, split))

    def predict_features(
        self, ids: pd.Index, features: np.ndarray, species: Species
    ) -> pd.DataFrame:
        """`predict` for the result of `SpectraProvenance.read_inputs`."""
        self.require_species(species, "Give them in a column named species.")
        drugs = list(self.provenance.drugs)
        rules = self.profile.get_rules_grid(
            [None] * len(ids) if species is None else species, drugs
        )
        probabilities = get_calibration(rules).compute_probability(self.logits(features, species))
        return pd.DataFrame(probabilities, ids, drugs)[self.provenance.trained_drugs]

    def _write(
        self, output_directory: str | Path, files: Mapping[str, Arrays], **fields: Any
    ) -> None:
        files = {f"seed-{seed}": weights for seed, weights in self.weights.items()} | dict(files)
        fields["seeds"] = list(self.weights)
        fields["profile"], profile_files = self.profile.to_stored()
        self._write_model(
            output_directory, self.profile.rules.to_dict() | fields, files | profile_files
        )

    @staticmethod
    def _read(stored: StoredModel) -> tuple[SpectraProvenance, dict[int, Arrays], TrainingProfile]:
        return (
            SpectraProvenance(**stored.fields["data"]),
            {seed: stored.read_arrays(f"seed-{seed}") for seed in stored.fields["seeds"]},
            TrainingProfile.from_stored(stored),
        )
