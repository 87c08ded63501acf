"""Converting runs of format 2, which release 0.2 wrote, to the current format on reading."""

from typing import Any

from amr_models.metrics.registry import Metric
from amr_models.metrics.scores import Score, Scores
from data_prep.io.location import Location

MANIFEST_DEFAULTS: dict[str, Any] = {"data": None, "id": "0", "parts": []}
MANIFEST_DEFAULTS |= {"cohort": {}, "methods": ""}
DEFAULT_UNITS = "patients or samples"
"""Format 2 did not record whether the dataset had patient identifiers."""


def has_flat_format(scores: dict[str, Any]) -> bool:
    return "models" not in scores


def scores_from_columns(columns: dict[str, float], metrics: dict[str, Metric]) -> Scores:
    """Format 2 stored test scores as the columns of best.csv. It had none for the ensemble."""
    scores = Scores({}, {})
    for name, value in columns.items():
        model, _, metric = name.partition("_")
        if metric in metrics:
            score = Score(value, columns.get(f"{name}_sd"), columns.get(f"{name}_n"))
            scores.models.setdefault(model, {})[metric] = score
        elif not name.endswith(("_sd", "_n")):
            scores.facts[name] = value
    return scores


def remove_old_checkpoints(checkpoints: Location) -> None:
    """Format 2's checkpoints do not record the code that made them, so those trials restart."""
    for key in checkpoints.list_names("[0-9a-f]{16}"):
        for name in (checkpoints / key).list_names(r"\d{9}\.npz"):
            (checkpoints / key / name).remove_file()
