"""Commands that inspect a search, while it runs or afterwards."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import search
from search.cli.searches import RunPath, TrustCode

app = Typer()


@app.command()
def status(
    run: RunPath, json: Annotated[bool, Option("--json", help="Print JSON.")] = False
) -> None:
    """Show a search's progress and best trials."""
    from pydantic_core import to_json

    from search.reports.terminal import create_console, render_status

    run_status = search.status(run)
    if json:
        print(to_json(run_status.as_json(), indent=2, inf_nan_mode="null").decode())
    else:
        create_console().print(render_status(run_status))


@app.command()
def board(
    run: RunPath,
    port: Annotated[int | None, Option(help="Default: 6006, or the next free.")] = None,
) -> None:
    """Serve a run's TensorBoard on loopback."""
    search.board(run, port)


@app.command()
def report(
    run: RunPath,
    out: Annotated[Path | None, Option(help="Default: report.html in the run.")] = None,
    trust_code: TrustCode = False,
) -> None:
    """Write a run's results as one HTML page."""
    print(f"The report is {search.report(run, out, trust_code=trust_code)}")


@app.command()
def compare(
    runs: Annotated[
        list[str],
        Argument(metavar="RUN...", help="Finished runs, or tables of id, drug, probability."),
    ],
    out: Annotated[
        Path | None, Option(help="A directory for a report, and its tables as CSV.")
    ] = None,
    each_group: Annotated[
        bool, Option("--each-group", help="Every group's winner, and not only a run's best.")
    ] = False,
    data: Annotated[list[str] | None, Option(help="A run's dataset, if it has moved.")] = None,
) -> None:
    """Compare runs' winners on the test labels that all of them cover."""
    from search.reports.terminal import create_console, render_comparison

    scores = search.compare(runs, out, each_group=each_group, data=data or ())
    create_console().print(render_comparison(scores))


@app.command()
def export(
    run: RunPath,
    out: Annotated[Path, Option(help="The output directory.")],
    fallback: Annotated[
        Path | None, Option(help="A general model, for species that have none of their own.")
    ] = None,
    max_very_major: Annotated[
        float | None,
        Option(help="The fraction of resistant results that may be called S. Default: 0.03."),
    ] = None,
    max_major: Annotated[
        float | None,
        Option(help="The fraction of susceptible results that may be called R. Default: 0.03."),
    ] = None,
    sensitivity: Annotated[
        float | None,
        Option(help="ICU: the fraction of cases that must raise an alert. Default: 0.9."),
    ] = None,
    report: Annotated[
        bool, Option(help="Also write the report, its figures and its tables.")
    ] = True,
    trust_code: TrustCode = False,
) -> None:
    """Write the winners' models with their thresholds, and the tables and figures for a paper."""
    from search.reports.terminal import create_console, render_status

    best_table = search.export(
        run,
        out,
        fallback=fallback,
        max_very_major=max_very_major,
        max_major=max_major,
        sensitivity=sensitivity,
        report=report,
        trust_code=trust_code,
    )
    create_console().print(
        render_status(search.status(run)), f"\nWrote the winners ({len(best_table):,}) to {out}."
    )
    for warning in best_table.attrs["privacy_warnings"]:
        create_console().print(f"Warning: {warning}")
