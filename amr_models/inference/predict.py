"""`predict`: an exported model on new data. Needs no Ray."""

import json
from collections.abc import Callable, Sequence
from inspect import signature
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
import pandas as pd

from amr_models.model_kinds import MODEL_KINDS, SPECTRA_KINDS
from amr_models.serialization import StoredModel, find_model
from data_prep.errors import InputError, require_path
from data_prep.io.csv_output import format_csv
from data_prep.io.generated_file import GeneratedFile
from data_prep.io.location import resolve_location
from data_prep.options import Recipe, Split, Stage

INTENDED_USE = "for research, not for treatment decisions"


def predict(
    model: str | Path,
    inputs: str | Path | Sequence[str | Path] | pd.DataFrame | np.ndarray,
    out: str | Path | None = None,
    *,
    species: str | Path | None = None,
    stage: Stage = "raw",
    recipe: Recipe | None = None,
    id_map: str | Path | None = None,
    id_pattern: str | None = None,
    split: Split | None = None,
    drugs: str | Path | None = None,
    weights: str | Path | None = None,
    at: str | None = None,
    hours: float | None = None,
    trust_code: bool = False,
) -> pd.DataFrame:
    """Call and rank the drugs for each isolate, or give each ICU stay's risk. For research only.

    Warnings and notes on the result are in its `attrs["notes"]`.

    Args:
        model: an export, or a directory in its `models/`.
        inputs: spectrum files or directories, feature tables or prepared datasets; for an ICU
            model, a directory of event tables. Also a DataFrame or a 2-D array of features or of
            binned spectra. A DataFrame may have the columns `id` and `species`.
        out: a `.csv`, `.parquet` or `.json` file to write.
        species: of all the spectra, or an `id, species` table.
        stage, recipe, id_map, id_pattern: as for `prepare_spectra`. Raw spectra get the model's
            recipe. For spectra that are binned already, `recipe` must name the one used.
        split: of a prepared dataset; by default all of it.
        drugs: a `drug, smiles` table of drugs to rank that the model was not trained on.
        weights: a `drug, weight` table. Drugs rank by weight × P(susceptible).
        at, hours: for an ICU model, an ISO time, or the time since each stay's admission.
        trust_code: run the Python code that is stored in the model.
    """
    model_directory = find_model(model)
    stored_model = StoredModel.open(model_directory)
    application = MODEL_KINDS[stored_model.kind].application
    sources: list[Any]
    if not isinstance(inputs, pd.DataFrame | np.ndarray):
        paths = [inputs] if isinstance(inputs, str | Path) else inputs
        sources = [require_path("input", path) for path in paths]
    elif stored_model.kind in SPECTRA_KINDS:
        sources = [inputs]
    else:
        raise InputError(
            f"A model of {application.data} takes a directory, not an in-memory table."
        )
    if not sources:
        raise InputError("inputs is empty; give at least one input.")
    if out is not None:
        _require_writable(out := Path(out).expanduser().absolute())
    options = {
        "species": species,
        "stage": stage,
        "recipe": recipe,
        "id_map": id_map,
        "id_pattern": id_pattern,
        "split": split,
        "drugs": drugs,
        "weights": weights,
        "at": at,
        "hours": hours,
    }
    predict_function = resolve_name(application.predict)
    given_options = _select_given_options(predict_function, application.data, options)
    table, notes = predict_function(model_directory, sources, out, trust_code, **given_options)
    if breakpoints := stored_model.fields["data"].get("breakpoints"):
        notes.append(f"The model's training results were interpreted by {breakpoints}.")
    if stored_model.fields["data"]["simulated"]:
        table["model_data"] = "simulated"
        notes.append("The model was trained on simulated data.")
    table["use"] = INTENDED_USE
    notes.append(f"This is {INTENDED_USE}.")
    if out is not None:
        _create_output_file(out).write(_serialize_predictions(table, notes, out.suffix.lower()))
    table.attrs["notes"] = notes
    return table


def _serialize_predictions(table: pd.DataFrame, notes: list[str], suffix: str) -> str | bytes:
    if suffix == ".json":
        rows = table.to_json(orient="records", double_precision=15)
        return f'{{"notes": {json.dumps(notes)}, "predictions": {rows}}}\n'
    return table.to_parquet(index=False) if suffix == ".parquet" else format_csv(table)


def _select_given_options(
    predict_function: Callable[..., Any], data_description: str, options: dict[str, Any]
) -> dict[str, Any]:
    """Return the non-default options. Raise for one that `predict_function` does not accept."""
    defaults = signature(predict).parameters
    given_options = {
        name: value for name, value in options.items() if value != defaults[name].default
    }
    for name in given_options.keys() - signature(predict_function).parameters.keys():
        option = "map" if name == "id_map" else name.replace("_", "-")
        raise InputError(f"--{option} does not apply to a model of {data_description}.")
    return given_options


def _require_writable(output_path: Path) -> None:
    if output_path.suffix.lower() not in (".csv", ".parquet", ".json") or output_path.is_dir():
        raise InputError(f"'{output_path}' must be a .csv, .parquet or .json file.")
    _create_output_file(output_path).require_replaceable()


def _create_output_file(output_path: Path) -> GeneratedFile:
    return GeneratedFile(resolve_location(output_path), "a table of predictions")
