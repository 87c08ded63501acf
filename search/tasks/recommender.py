"""The drug recommender as a search task."""

import hashlib
from dataclasses import replace
from typing import override

import numpy as np

from amr_models.metrics.registry import Metric
from amr_models.plugins import select_plugin_code
from amr_models.recommender.data import SpectraData
from amr_models.recommender.drug_features import uses_structures
from amr_models.recommender.model import Model
from amr_models.recommender.params import BRANCHES, RecommenderParams
from amr_models.recommender.transfer_source import find_source_network
from amr_models.spectra.ensemble import SpectraEnsemble
from amr_models.training.runtime import dedicate_process
from data_prep.drugs.features import require_smiles
from data_prep.errors import InputError
from data_prep.io.location import resolve_location
from data_prep.spectra.dataset import LabelledSpectra
from search.spec.schema import Spec
from search.spec.space import Point
from search.tasks.base import Trainer
from search.tasks.spectra import SpectraTask


class RecommenderTask(SpectraTask):
    _source: Model | None = None

    @override
    def resolve_spec(self, spec: Spec) -> Spec:
        if spec.source:
            spec = self._apply_source_architecture(spec, spec.source)
        for embedder in spec.search_space.get_values("embedder"):
            if uses_structures(RecommenderParams(embedder=embedder)) and not self._source:
                require_smiles(
                    self.data.drugs
                )  # Raises an error that lists the drugs without a structure.
        return spec

    @override
    def find_leakage_reason(self, labels: LabelledSpectra) -> str | None:
        if self._source and (overlap_count := self._source_training_mask[labels.rows].sum()):
            return (
                f"the source model was trained on {overlap_count:,} of the spectra that would "
                "evaluate it"
            )
        return None

    @override
    def load_training(self) -> SpectraData:
        return replace(super().load_training(), source=self._source)

    @classmethod
    @override
    def create_trainer(
        cls, training: SpectraData, metric: Metric, device: str, threads: int
    ) -> Trainer:
        dedicate_process(threads)
        return super().create_trainer(training, metric, device, threads)

    @override
    def estimate_cost(self, params: Point) -> float:
        return self.estimate_epoch_gigaflops(self.spec.create_configuration(params))

    @override
    def get_reference_models(self) -> dict[str, SpectraEnsemble]:
        drugs = self.data.drugs
        return {"untuned": self._source.with_drugs(drugs, list(drugs))} if self._source else {}

    def _apply_source_architecture(self, spec: Spec, address: str) -> Spec:
        """Give every trial the source model's architecture, so that only `start` differs."""
        with resolve_location(address).open_local_directory() as path:
            stored_model, is_from_ensemble = find_source_network(path)
            plugin_names = RecommenderParams(**stored_model.fields["params"]).get_plugin_names(
                *BRANCHES
            )
            has_same_code = all(
                spec.code.get(f) == text
                for f, text in select_plugin_code(plugin_names, stored_model.fields["code"]).items()
            )
            if not (has_same_code and {part.name for part in spec.parts}.issuperset(plugin_names)):
                raise InputError(
                    f"The source model was built by {', '.join(plugin_names)}. Name its embedder "
                    "in the space, with its file unchanged, to allow the plugin code to execute."
                )
            self._source = source = Model.from_stored(stored_model, trust_code=True)
        if is_from_ensemble:
            self.notes.append(
                "The source is an ensemble. Only its best network is fine-tuned: "
                f"{source.params.spectrum_embedder}, size {source.params.size}, "
                f"lr {source.params.lr:.3g}."
            )
        source_provenance = source.provenance
        manifest = self.data.manifest
        source_provenance.require_recipe(manifest.recipe, self.data.path)
        if source_provenance.feature_names != manifest.feature_names:
            raise InputError(f"'{self.data.path}' does not have the source's features, in order.")
        source.with_drugs(
            self.data.drugs
        )  # Raises an error that lists the drugs without a structure.
        architecture = source.params.architecture
        space = spec.search_space
        missing_axes = {
            name: value for name, value in architecture.items() if name not in space.names
        }
        spec = spec.replace_settings(space=missing_axes | spec.space)
        for point in spec.search_space.iterate_example_points():
            trial_architecture = spec.create_configuration(point).architecture
            for name in (
                name for name in architecture if trial_architecture.get(name) != architecture[name]
            ):
                raise InputError(
                    f"space.{name} must be the source model's, which is {architecture[name]}."
                )

        digest = hashlib.sha256()
        for arrays in source.weights.values():
            digest.update(b"".join(arrays[name].tobytes() for name in sorted(arrays)))
        self.tags["source"] = digest.hexdigest()[:12]
        self.simulated |= source_provenance.simulated
        self.notes += source_provenance.describe_differences(self.data)
        row_mask = np.ones(len(self.data.spectra), bool)
        x = self.data.intensities(row_mask)
        overlap = source.profile.find_overlap(self.data, np.flatnonzero(row_mask), x)
        self._source_training_mask = overlap.trained
        if not overlap.is_certain:
            self.notes.append(
                "The source model stores no hashes of its training rows, since the rows could be "
                "recovered by brute force. Make sure that this dataset contains none of them."
            )
        return spec
