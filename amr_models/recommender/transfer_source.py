"""Selecting the stored network that `start: source` fine-tunes."""

from pathlib import Path

from amr_models.serialization import StoredModel, find_model
from data_prep.errors import InputError

NETWORK_KIND = "recommender"


def find_source_network(path: str | Path) -> tuple[StoredModel, bool]:
    """The network at `path`, or an ensemble's best network; and whether it was an ensemble."""
    stored = StoredModel.open(find_model(path), NETWORK_KIND, "ensemble")
    if stored.kind == NETWORK_KIND:
        return stored, False
    parts = list(stored.iter_parts())
    # Release 0.3 stored no ranking. Its parts begin with each family's best trial, in rank order.
    candidates = [parts[index] for index in stored.fields.get("part_ranking", range(len(parts)))]
    # The export's best single trial need not be a member of the ensemble.
    single_directory = stored.directory.parent.parent / "single" / stored.directory.name
    if stored.directory.parent.name == "models" and single_directory.is_dir():
        candidates.insert(0, StoredModel.open(single_directory))
    for candidate in candidates:
        if candidate.kind == NETWORK_KIND:
            return candidate, True
    classifiers = dict.fromkeys(model.fields["params"]["classifier"] for model in candidates)
    raise InputError(
        f"The source '{path}' has no network to fine-tune, only {', '.join(classifiers)}. Use an "
        "export with a network, such as one of the preset quick."
    )
