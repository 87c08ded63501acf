"""A composite model that routes each spectrum to the members for its species."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self, override

import numpy as np
import pandas as pd

from amr_models.base_model import TrainedModel, load_model
from amr_models.model_kinds import SPECTRA_KINDS
from amr_models.serialization import FORMAT_VERSION, KIND, StoredModel, find_model
from amr_models.spectra.antibiogram import get_species_keys
from amr_models.spectra.ensemble import SpectraEnsemble, SpectraProvenance
from data_prep.errors import InputError, format_truncated_list
from data_prep.io.manifest import write_manifest
from data_prep.options import Split
from data_prep.spectra.dataset import Dataset

FALLBACK_MEMBER = "fallback"
TEXT_FILE_NAMES = SPEC_FILE_NAME, CARD_FILE_NAME = "spec.yaml", "model-card.txt"


class Router(TrainedModel):
    """Opens any stored model of spectra. A model for all species is a router with one member."""

    KIND = "router"

    def __init__(self, directory: str | Path, trust_code: bool = False) -> None:
        self.directory = find_model(directory)
        self._trust_code = trust_code
        fields = StoredModel.open(self.directory, *SPECTRA_KINDS).fields
        self.members: dict[str, str | None] = fields.get("members") or {
            ".": _get_member_species(fields)
        }
        """Each member's species, by subdirectory name. None matches all other species."""
        self.provenance = SpectraProvenance(**fields["data"])

    @classmethod
    @override
    def restore(cls, stored: StoredModel, trust_code: bool) -> Self:
        return cls(stored.directory, trust_code)

    def load_member(self, member: str) -> SpectraEnsemble:
        """Load a key of `members`. Members load on demand, since there may be hundreds."""
        return load_model(self.directory / member, self._trust_code)

    def route_species(self, species: Sequence[str | None]) -> Iterator[tuple[str, np.ndarray]]:
        """Yield each member that matches any of `species`, with the matching row indices."""
        member_keys = get_species_keys([*self.members.values()])
        row_keys = get_species_keys(species, known_keys=set(member_keys))
        for (member, name), key in zip(self.members.items(), member_keys, strict=True):
            row_mask = (
                ~np.isin(row_keys, member_keys[member_keys != ""])
                if name is None
                else row_keys == key
            )
            if row_mask.any():
                yield member, np.flatnonzero(row_mask)

    def predict(
        self, data: Dataset | pd.DataFrame | np.ndarray, split: Split = "test"
    ) -> pd.DataFrame:
        """Like `Model.predict`, with NaN where no member covers a row's species and the drug."""
        ids, features, species = self.provenance.read_inputs(data, split)
        if species is None:
            species = np.full(len(ids), None)
        columns: dict[str, np.ndarray] = {}
        for member, rows in self.route_species(species.tolist()):
            table = self.load_member(member).predict_features(
                ids[rows], features[rows], species[rows]
            )
            for drug in table:
                columns.setdefault(drug, np.full(len(ids), np.nan))[rows] = table[drug]
        if not columns:
            raise InputError(
                "The model is for "
                f"{format_truncated_list(dict.fromkeys(self.members.values()))}, and no row is of "
                "those species. Give them in a column named species."
            )
        return pd.DataFrame(columns, ids)


def write_router(directory: Path, fallback: str | Path | None, model_card: str) -> None:
    """Combine the models in the subdirectories of `directory` into one that routes by species."""
    member_fields = {
        member.name: StoredModel.open(member).fields for member in sorted(directory.iterdir())
    }
    members = {
        name: _get_member_species(manifest_fields)
        for name, manifest_fields in member_fields.items()
    }
    first_member = next(iter(member_fields.values()))
    provenance = first_member["data"]
    if fallback:
        fallback_router = Router(fallback)
        if fallback_router.members != {".": None}:
            raise InputError(f"The fallback '{fallback}' is not a model for all species.")
        fallback_provenance = vars(fallback_router.provenance)
        for field_name in ("recipe", "feature_names", "intermediate", "breakpoints"):
            if (
                provenance.get(field_name)
                and fallback_provenance[field_name]
                and provenance[field_name] != fallback_provenance[field_name]
            ):
                raise InputError(
                    f"The fallback '{fallback}' differs from the search in its {field_name}."
                )
        text_files = {
            path.name: path.read_text("utf-8")
            for path in fallback_router.directory.iterdir()
            if path.name in TEXT_FILE_NAMES
        }
        StoredModel.open(fallback_router.directory).copy_to(directory / FALLBACK_MEMBER, text_files)
        members[FALLBACK_MEMBER] = None
        provenance = provenance | {
            "simulated": provenance["simulated"] or fallback_provenance["simulated"]
        }
    (directory / CARD_FILE_NAME).write_text(model_card, "utf-8")
    fields = {
        "task": Router.KIND,
        "members": members,
        "data": provenance,
        "metric": first_member["metric"],
    }
    write_manifest(directory, KIND, FORMAT_VERSION, fields)


def _get_member_species(fields: dict[str, Any]) -> str | None:
    if pair := fields["params"].get("pair"):
        return pair.removesuffix(f" + {fields['data']['trained_drugs'][0]}")
    return fields["params"].get("species")
