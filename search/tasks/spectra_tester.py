"""Test evaluation of a group's best model on spectra."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast, override

import numpy as np
import pandas as pd

from amr_models.base_model import load_model
from amr_models.families.pair_models import PairCounts
from amr_models.families.params import FamilyParams
from amr_models.families.trainer import encode_species, estimate_pairs_seconds, fit_pairs
from amr_models.families.weighted_ensemble import write_weighted_ensemble
from amr_models.metrics.scores import BASELINE, FOREST, SINGLE
from amr_models.metrics.selection import Candidates, compute_mean_logits
from amr_models.metrics.thresholds import compute_ensemble_logits
from amr_models.recommender.data import SpectraData
from amr_models.recommender.params import NO_EMBEDDER
from amr_models.specialists.classifiers.forest import ReferenceForest
from amr_models.spectra.antibiogram import Antibiogram, get_species_indices
from amr_models.spectra.ensemble import SpectraEnsemble
from amr_models.spectra.predictions import SpectraPredictions
from amr_models.spectra.splits import (
    SplitSource,
    Subset,
    get_training_labels,
    get_validation_labels,
)
from data_prep.spectra.dataset import LabelledSpectra
from search.spec.space import Point
from search.tasks.base import TestResult, TrainedModel
from search.tasks.tester import CalibratingTester

if TYPE_CHECKING:
    from amr_models.recommender.model import Model

MAX_EMBEDDING_COUNT = 2000
DEFAULT_FOREST = FamilyParams(classifier="random_forest", power=1)


@dataclass(frozen=True)
class SpectraTester(CalibratingTester):
    pool: SplitSource
    """All the dataset's labels, without intensities."""
    rows: np.ndarray
    """The row indices of the test spectra of all groups."""
    intensities: np.ndarray
    """The features of `rows`."""
    units: str
    subgroups: pd.DataFrame
    """A row for each of the dataset's spectra."""
    references: dict[str, SpectraEnsemble]
    """Reference models to score with each best model. Their drugs are in the dataset's order."""
    training_data: SpectraData

    @override
    def build_val_predictions(
        self, params: Mapping[str, Any], val_logits: np.ndarray
    ) -> SpectraPredictions:
        pool = self.training_data.pool
        labels, label_indices = get_validation_labels(
            pool.create_splits(Subset.from_params(params), self.spec.replicate_seeds)
        )
        logits = compute_mean_logits(val_logits, label_indices)[None]
        table = _build_label_table(pool, labels).drop(columns="row")
        return SpectraPredictions(table, logits, np.full(len(table), 0.5), self.units)

    def write_ensemble(
        self, output_directory: Path, params: Point, candidates: Candidates
    ) -> np.ndarray:
        subset = Subset.from_params(params)
        training_data = self.training_data
        metric = self.spec.objective
        splits = training_data.pool.create_splits(subset, self.spec.replicate_seeds)
        return write_weighted_ensemble(
            output_directory, training_data, subset, splits, metric, candidates
        )

    def evaluate_model(
        self, result: TrainedModel, forest_seconds: float, single: TrainedModel | None = None
    ) -> TestResult:
        best_model = load_model(result.model, trust_code=True)
        pool = self.pool
        subset = Subset.from_params(vars(best_model.params))
        test_labels = pool.get_test_labels(subset)
        x = self.intensities[np.searchsorted(self.rows, test_labels.rows)]
        label_index = (
            slice(None),
            np.searchsorted(test_labels.rows, test_labels.spectrum),
            test_labels.drug,
        )

        splits = pool.create_splits(subset, [self.spec.seed])
        antibiogram = Antibiogram.from_labels(
            get_training_labels(splits), pool.metadata["species"], pool.drugs
        )
        labels = _build_label_table(pool, test_labels).join(self.subgroups, "row")
        labels["unusual"] = best_model.profile.novelty.is_unusual(x)[label_index[1]]
        labels[BASELINE] = antibiogram.predict_rates(labels["species"], labels["drug"])
        species = pool.metadata["species"].to_numpy(object)[test_labels.rows]
        references = {
            name: reference_model.logits(x, species)[label_index]
            for name, reference_model in self.references.items()
        }
        if single:
            single_logits = load_model(single.model, trust_code=True).logits(x, species)[
                label_index
            ]
            references[SINGLE] = compute_ensemble_logits(single_logits)[None]
        if (
            forest_logits := self._compute_forest_logits(subset, x, species, forest_seconds)
        ) is not None:
            references[FOREST] = forest_logits[None][label_index]
        predictions = SpectraPredictions(
            labels,
            best_model.logits(x, species)[label_index],
            np.full(len(labels), best_model.profile.threshold),
            self.units,
            references,
        )
        test_result = self.calibrate_and_score(predictions, vars(best_model.params), result, single)
        split = next(iter(splits.values()))
        sizes = {"spectra_train": len(split.train.rows), "spectra_val": len(split.val.rows)}
        test_result.scores.facts.update(sizes)
        return replace(test_result, embeddings=_compute_embeddings(best_model, x, test_labels.rows))

    def _compute_forest_logits(
        self, subset: Subset, x: np.ndarray, species: np.ndarray, max_seconds: float
    ) -> np.ndarray | None:
        """Return per-pair default random forest logits, or None if over `max_seconds`."""
        training_data = self.training_data
        params = DEFAULT_FOREST
        train = get_training_labels(training_data.pool.create_splits(subset, [self.spec.seed]))
        species_keys, species_indices = encode_species(training_data.pool)
        counts = PairCounts.from_labels(train, species_indices, len(training_data.pool.drugs))
        if estimate_pairs_seconds(params, counts, x.shape[1]) > max_seconds:
            return None
        forests = fit_pairs(
            training_data, train, params, self.spec.seed, threads=1, family=ReferenceForest
        )
        return forests.logits(x, get_species_indices(species, species_keys, len(x)))


def _build_label_table(pool: SplitSource, labels: LabelledSpectra) -> pd.DataFrame:
    metadata = pool.metadata.iloc[labels.spectrum]
    return pd.DataFrame(
        {
            "row": labels.spectrum,
            "unit": metadata["unit"].to_numpy(),
            "isolate": labels.isolate[labels.spectrum],
            "species": metadata["species"].to_numpy(object),
            "drug": np.array(pool.drugs)[labels.drug],
            "resistant": labels.resistant,
        }
    )


def _compute_embeddings(
    best_model: SpectraEnsemble, x: np.ndarray, rows: np.ndarray
) -> pd.DataFrame | None:
    if best_model.KIND != "recommender":  # `isinstance` would import torch for a classifier.
        return None
    best_model = cast("Model", best_model)
    if best_model.params.embedder == NO_EMBEDDER:
        return None
    sampled_rows = np.sort(np.random.default_rng(0).permutation(len(x))[:MAX_EMBEDDING_COUNT])
    vectors = pd.DataFrame(best_model.embeddings(x[sampled_rows])).add_prefix("dimension_")
    return vectors.assign(row=rows[sampled_rows])
