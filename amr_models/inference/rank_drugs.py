"""Ranking the drugs for new spectra, and flagging inputs outside the training data."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from amr_models.inference.router import Router
from amr_models.inference.spectrum_inputs import InputReader, Source, SpectrumInputs
from amr_models.metrics.calibration import Calibration
from amr_models.metrics.calls import (
    NO_CALLS_WARNING,
    UNKNOWN_SPOT_COUNT,
    UNKNOWN_SPOT_COUNT_WARNING,
    CallRules,
    call_isolates,
    get_calibration,
)
from amr_models.metrics.spots import SpotLogits
from amr_models.metrics.thresholds import compute_ensemble_logits, sigmoid
from amr_models.recommender.drug_features import uses_structures
from amr_models.recommender.model import Model
from amr_models.spectra.antibiogram import get_species_keys
from amr_models.spectra.ensemble import SpectraEnsemble
from data_prep.drugs.catalogue import Drug, build_drug_index, find_drug, read_structures
from data_prep.errors import InputError, format_truncated_list, require_path, suggest_closest_match
from data_prep.options import Recipe, Split, Stage
from data_prep.tables.reader import find_column, normalize_name, raise_for_invalid_cells, read_table

UNTESTED_FLAG = "never tested for this species"
OUTPUT_COLUMNS = [
    "spectrum_id",
    "spots",
    "species",
    "rank",
    "drug",
    "call",
    "probability",
    "spread",
]
OUTPUT_COLUMNS += ["weight", "training_labels", "flags", "model"]


def rank_drugs(
    model_directory: Path,
    inputs: Sequence[Source],
    output_path: Path | None,
    trust_code: bool,
    *,
    species: str | Path | None = None,
    stage: Stage = "raw",
    recipe: Recipe | None = None,
    id_map: str | Path | None = None,
    id_pattern: str | None = None,
    split: Split | None = None,
    drugs: str | Path | None = None,
    weights: str | Path | None = None,
) -> tuple[pd.DataFrame, list[str]]:
    """Return a row for each isolate and drug, most probably effective drug first, and the notes."""
    router = Router(model_directory, trust_code)
    ignored_paths = [
        Path(path).expanduser() for path in (output_path, species, id_map, drugs, weights) if path
    ]
    reader = InputReader(router.provenance, stage, recipe, id_map, id_pattern, split, ignored_paths)
    return _build_ranking(router, reader.read(inputs, species), drugs, weights)


def _build_ranking(
    router: Router, samples: SpectrumInputs, drugs: str | Path | None, weights: str | Path | None
) -> tuple[pd.DataFrame, list[str]]:
    drugs_by_name = build_drug_index() | {
        normalize_name(name): Drug(name) for name in router.provenance.drugs
    }
    new_drugs = dict(read_structures(require_path("drug table", drugs))) if drugs else {}
    new_drugs = {
        (find_drug(name, drugs_by_name) or Drug(name)).name: smiles
        for name, smiles in new_drugs.items()
    }
    drug_weights = (
        _read_drug_weights(
            weights, drugs_by_name | {normalize_name(name): Drug(name) for name in new_drugs}
        )
        if weights
        else None
    )

    metadata = samples.metadata
    parts = []
    notes = []
    usable_rows = np.flatnonzero(metadata["fault"].isna())
    # An isolate's prediction goes in the row of its first usable spot.
    isolates = metadata["isolate"].iloc[usable_rows]
    first_spot = isolates.index.to_series().groupby(isolates).transform("first")
    members = set(get_species_keys([*router.members.values()]))
    species = get_species_keys(metadata["species"].iloc[usable_rows], members)
    for member, rows in router.route_species(species.tolist()):
        model = router.load_member(member)
        rows = usable_rows[rows]
        x = samples.features if len(rows) == len(metadata) else samples.features[rows]
        first_rows, isolate_indices = np.unique(first_spot.loc[rows], return_inverse=True)
        part = _score_drugs(
            model, new_drugs, x, isolate_indices, metadata["species"].iloc[first_rows]
        )
        parts.append(part.assign(row=first_rows[part["row"]], model=member))
        notes.append(_format_error_limit_note(model.profile.rules))
        if trained_drugs := [name for name in new_drugs if name in model.provenance.trained_drugs]:
            notes.append(
                f"The model was trained on {format_truncated_list(trained_drugs)}, "
                "so the stored structure is used."
            )
    if not parts:
        member_species = format_truncated_list(dict.fromkeys(router.members.values()))
        raise InputError(
            f"The model is for {member_species}, and no spectrum is of those species. "
            "Give --species."
        )
    table = pd.concat(parts, ignore_index=True)

    utility = 1 - table["probability"]
    if drug_weights is not None:
        table["weight"] = table["drug"].map(drug_weights).fillna(1.0)
        utility *= table["weight"]
    is_ranked = table.pop("ranked")
    table = table.iloc[np.lexsort((table["probability"], -utility, ~is_ranked, table["row"]))]
    table["rank"] = (table.groupby("row").cumcount() + 1).astype("Int64").where(is_ranked)

    output_rows = metadata.drop(first_spot.index.difference(first_spot))
    output_rows["spectrum_id"] = output_rows["isolate"].where(
        output_rows["fault"].isna(), output_rows["spectrum_id"]
    )
    if (spot_counts := first_spot.value_counts()).max() > 1:
        output_rows["spots"] = spot_counts.astype("Int64")
    unscored_rows = output_rows.drop(table["row"].unique())
    reasons = ("unusable: " + unscored_rows["fault"].astype("string")).fillna(
        "no model for this species"
    )
    table = pd.concat(
        [table, pd.DataFrame({"row": unscored_rows.index, "flags": reasons.to_numpy()})]
    )
    table = table.sort_values("row", kind="stable", ignore_index=True)
    unit = "isolates" if "spots" in output_rows else "spectra"
    for flag, rows in table.groupby("flags")["row"].unique().items():
        if flag:
            notes.append(f"Flagged for {len(rows):,} of {len(output_rows):,} {unit}: {flag}.")
    table = table.join(output_rows, "row")
    if len(router.members) == 1:
        del table["model"]
    return table[[name for name in OUTPUT_COLUMNS if name in table]], list(dict.fromkeys(notes))


def _format_error_limit_note(rules: CallRules) -> str:
    if not rules.pairs:
        return NO_CALLS_WARNING
    if rules.pairs[0]["spot_count"] == UNKNOWN_SPOT_COUNT:
        return UNKNOWN_SPOT_COUNT_WARNING
    return (
        "For isolates like those in the model's dataset, "
        f"at most {100 * rules.error_limits.very_major:g}% of the resistant are called S, "
        f"and at most {100 * rules.error_limits.major:g}% of the susceptible R."
    )


def _score_drugs(
    model: SpectraEnsemble,
    new_drugs: dict[str, str],
    x: np.ndarray,
    isolate_indices: np.ndarray,
    species: pd.Series,
) -> pd.DataFrame:
    """Return a row for each isolate and drug.

    `isolate_indices` has an entry for each spectrum in `x`, and `species` for each isolate.
    """
    trained_drugs = model.provenance.trained_drugs
    if new_drugs := {
        name: smiles for name, smiles in new_drugs.items() if name not in trained_drugs
    }:
        if not (isinstance(model, Model) and uses_structures(model.params)):
            raise InputError(
                "This model does not use drug structures, "
                f"so it cannot rank {format_truncated_list(new_drugs)}."
            )
        model = model.with_drugs(new_drugs)
    drugs = [*trained_drugs, *new_drugs]
    columns = pd.Index(list(model.provenance.drugs)).get_indexer(drugs)
    names = species.to_numpy(object)[isolate_indices]
    model.require_species(names, "Give --species.")
    logits = model.logits(x, names)[..., columns]
    profile = model.profile
    rules = profile.get_rules_grid(species, drugs)
    probability, spread = _average_over_spots(logits, isolate_indices, get_calibration(rules))
    is_unusual = np.bincount(isolate_indices, model.profile.novelty.is_unusual(x)) > 0

    antibiogram = model.profile.antibiogram
    is_new = np.isin(drugs, list(new_drugs))
    unique_species, species_indices = np.unique(
        get_species_keys(species, antibiogram.species), return_inverse=True
    )
    grid = np.repeat(unique_species, len(drugs)), drugs * len(unique_species)
    label_counts = antibiogram.get_tested_counts(*grid).reshape(len(unique_species), -1)[
        species_indices
    ]
    is_species_given = (unique_species != "")[species_indices, None]
    is_species_trained = label_counts.any(1, keepdims=True)
    is_untested = is_species_trained & (label_counts == 0) & ~is_new & is_species_given
    flags = {
        "new drug": is_new,
        UNTESTED_FLAG: is_untested,
        "species not given": ~is_species_given & antibiogram.has_species,
        "species not in the training data": is_species_given
        & ~is_species_trained
        & antibiogram.has_species,
        "spectrum unlike the training data": is_unusual[:, None],
    }
    label_counts = np.where(is_species_given, label_counts, np.nan)
    bits = sum(
        np.broadcast_to(mask, label_counts.shape) * 2**bit_index
        for bit_index, mask in enumerate(flags.values())
    )
    flag_texts = [
        "; ".join(flag for bit_index, flag in enumerate(flags) if bitmask >> bit_index & 1)
        for bitmask in range(2 ** len(flags))
    ]
    return pd.DataFrame(
        {
            "row": np.repeat(np.arange(len(species)), len(drugs)),
            "drug": np.tile(np.array(drugs, object), len(species)),
            "call": _compute_calls(logits, isolate_indices, rules, is_unusual),
            "probability": probability.ravel(),
            "spread": spread.ravel(),
            "training_labels": pd.array(label_counts.ravel(), "Int64"),
            "flags": np.array(flag_texts, object)[np.ravel(bits)],
            "ranked": ~is_untested.ravel(),
        }
    )


def _compute_calls(
    logits: np.ndarray,
    isolate_indices: np.ndarray,
    rules: dict[str, np.ndarray],
    is_unusual: np.ndarray,
) -> np.ndarray:
    """The calls of isolates × drugs, flattened. `logits` is replicates × spots × drugs."""
    drug_count = logits.shape[-1]
    result_indices = (isolate_indices[:, None] * drug_count + np.arange(drug_count)).ravel()
    columns = {name: column.ravel() for name, column in rules.items()}
    calibration = Calibration(*(values[result_indices] for values in get_calibration(columns)))
    spots = SpotLogits(calibration(compute_ensemble_logits(logits).ravel()), result_indices)
    return call_isolates(spots, columns, is_unusual.repeat(drug_count))


def _average_over_spots(
    logits: np.ndarray, isolate_indices: np.ndarray, calibration: Calibration
) -> tuple[np.ndarray, np.ndarray]:
    """Each isolate's probabilities and spreads, from its spots' mean logit as in scoring."""
    spot_counts = np.bincount(isolate_indices)

    def average_by_isolate(values: np.ndarray) -> np.ndarray:
        if spot_counts.max() == 1:
            return values
        sorted_values = values[..., np.argsort(isolate_indices, kind="stable"), :]
        return (
            np.add.reduceat(sorted_values, spot_counts.cumsum() - spot_counts, axis=-2)
            / spot_counts[:, None]
        )

    return sigmoid(
        calibration(average_by_isolate(compute_ensemble_logits(logits)))
    ), calibration.compute_spread(average_by_isolate(logits))


def _read_drug_weights(
    weights_path: str | Path, drugs_by_name: dict[str, Drug]
) -> dict[str, float]:
    path = require_path("weight table", weights_path)
    table = read_table(path, ["weight"])
    drug_column, weight_column = (
        find_column(table.columns, [name], path) for name in ("drug", "weight")
    )
    if drug_column is None or table.empty:
        raise InputError(f"'{path}' needs the columns drug and weight, and at least one row.")
    weights = pd.to_numeric(table[weight_column].str.replace(",", "."), errors="coerce")
    raise_for_invalid_cells(
        path, table[weight_column], ~weights.between(0, 1), "is not a weight from 0 to 1."
    )
    weights_by_drug: dict[str, float] = {}
    for line, name in table[drug_column].items():
        if (drug := find_drug(name, drugs_by_name)) is None:
            hint = suggest_closest_match(name, (drug.name for drug in drugs_by_name.values()))
            raise InputError(f"'{path}' line {line}: the drug '{name}' is not known.{hint}")
        if weights_by_drug.setdefault(drug.name, weights[line]) != weights[line]:
            raise InputError(f"'{path}' line {line}: {drug.name} has two weights.")
    return weights_by_drug
