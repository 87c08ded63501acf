"""`explain`: the importance of peaks, features or exposures to an exported model."""

from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name

import pandas as pd

from amr_models.explain.explanation import Explanation
from amr_models.model_kinds import MODEL_KINDS, SPECTRA_KINDS
from amr_models.serialization import StoredModel, find_model
from data_prep.errors import InputError
from data_prep.io.csv_output import write_csv
from data_prep.io.manifest import write_manifest
from data_prep.io.staging import require_replaceable, stage_directory
from search.reports.peaks import plot_finding
from search.spec.naming import format_label

KIND = "explanation"
FORMAT_VERSION = 1


def explain(
    model: str | Path,
    data: str | Path,
    out: str | Path,
    *,
    pairs: str | Sequence[str] = (),
    top: int = 20,
    trust_code: bool = False,
) -> pd.DataFrame:
    """Write `peaks.csv` and a figure for each species-drug pair, and return that table.

    The table lists the 20 most important peaks of each pair. For a feature table it lists features,
    and for an ICU model antibiotic families and time slots.

    Args:
        model: an export, or a directory in its `models/`.
        data: a prepared dataset, which may be the model's training dataset.
        out: the output directory.
        pairs: the pairs to explain, such as `Staphylococcus aureus + Oxacillin`.
        top: without `pairs`, the number of pairs to explain. Those with the most patients in their
            minority class are selected.
        trust_code: allow the Python code that is stored in the model to run.
    """
    if top < 1:
        raise InputError(f"--top must be at least 1; got {top}.")
    require_replaceable(Path(out).expanduser(), KIND)
    model_directory = find_model(model)
    kind = StoredModel.open(model_directory).kind
    explain_model = resolve_name(MODEL_KINDS[kind].application.explain)
    pair_names = [pairs] if isinstance(pairs, str) else pairs
    explanation: Explanation = explain_model(model_directory, data, pair_names, top, trust_code)
    table = pd.concat([finding.table for finding in explanation.findings], ignore_index=True)
    table["data"] = "simulated" if explanation.simulated else ""
    with stage_directory(out, KIND) as staging_directory:
        write_csv(staging_directory / "peaks.csv", table)
        (staging_directory / "figures").mkdir()
        for finding in explanation.findings:
            figure_name = (
                format_label({"pair": finding.name}, ["pair"]) if kind in SPECTRA_KINDS else "icu"
            )
            plot_finding(finding, explanation.simulated).write(
                staging_directory / "figures" / figure_name
            )
        write_manifest(staging_directory, KIND, FORMAT_VERSION, {"notes": explanation.notes})
    table.attrs["notes"] = explanation.notes
    return table
