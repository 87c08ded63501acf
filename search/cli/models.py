"""Commands that apply an exported model."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import amr_models
import search
from data_prep.options import Recipe, Split, Stage
from search.cli.data import IdMap, IdPattern

app = Typer()

ModelPath = Annotated[Path, Argument(help="An export, or a directory in its models/.")]
SplitOption = Annotated[Split | None, Option(help="Only this split of a dataset.")]
TrustCode = Annotated[bool, Option("--trust-code", help="Run the Python code stored in the model.")]


@app.command()
def predict(
    model: ModelPath,
    inputs: Annotated[
        list[Path],
        Argument(metavar="INPUT...", help="Spectra, directories of them, datasets, or ICU tables."),
    ],
    out: Annotated[Path | None, Option(help="A .csv, .parquet or .json file to write.")] = None,
    species: Annotated[str | None, Option(help="One name, or a table of id, species.")] = None,
    stage: Annotated[Stage, Option(help="How far the files are already processed.")] = "raw",
    recipe: Annotated[Recipe | None, Option(help="The recipe of processed files.")] = None,
    id_map: IdMap = None,
    id_pattern: IdPattern = None,
    split: SplitOption = None,
    drugs: Annotated[Path | None, Option(help="A table of drug, smiles to add.")] = None,
    weights: Annotated[
        Path | None, Option(help="A table of drug, weight. Below 1, a drug ranks lower.")
    ] = None,
    at: Annotated[str | None, Option(help="ICU: a time, such as 2024-03-01T08:00.")] = None,
    hours: Annotated[float | None, Option(help="ICU: this long after each admission.")] = None,
    trust_code: TrustCode = False,
) -> None:
    """Call and rank the drugs for new spectra, or give ICU stays' risk. For research only."""
    from search.reports.terminal import create_console, render_predictions

    predictions = amr_models.predict(
        model,
        inputs,
        out,
        species=species,
        stage=stage,
        recipe=recipe,
        id_map=id_map,
        id_pattern=id_pattern,
        split=split,
        drugs=drugs,
        weights=weights,
        at=at,
        hours=hours,
        trust_code=trust_code,
    )
    create_console().print(render_predictions(predictions))
    print(
        f"Wrote {len(predictions):,} rows to {out}."
        if out
        else "To save the whole table, give --out."
    )


@app.command()
def evaluate(
    model: ModelPath,
    data: Annotated[Path, Option(help="A prepared dataset.")],
    out: Annotated[Path, Option(help="The output directory.")],
    split: SplitOption = None,
    trust_code: TrustCode = False,
    assume_new: Annotated[
        bool, Option("--assume-new", help="The model has seen none of the rows, if it cannot tell.")
    ] = False,
) -> None:
    """Score a model on labelled data that it was not trained on."""
    from search.reports.terminal import create_console, render_comparison

    scores = search.evaluate(
        model, data, out, split=split, trust_code=trust_code, assume_new=assume_new
    )
    create_console().print(render_comparison(scores))
    print(f"\nThe report is {out / 'report.html'}")


@app.command()
def explain(
    model: ModelPath,
    data: Annotated[Path, Option(help="A prepared dataset, such as the model's own.")],
    out: Annotated[Path, Option(help="The output directory.")],
    pair: Annotated[
        list[str] | None, Option(help="Such as 'Staphylococcus aureus + Oxacillin'. Repeatable.")
    ] = None,
    top: Annotated[int, Option(help="Without --pair, this many of the best-labelled pairs.")] = 20,
    trust_code: TrustCode = False,
) -> None:
    """Find the peaks, features or exposures that are most important to a model."""
    from search.reports.terminal import create_console, render_peaks

    importance_table = search.explain(
        model, data, out, pairs=pair or (), top=top, trust_code=trust_code
    )
    create_console().print(render_peaks(importance_table))
    print(f"\nThe table is {out / 'peaks.csv'}, and the figures are in {out / 'figures'}")
