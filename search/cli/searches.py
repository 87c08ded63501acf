"""Commands that run a search."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import search

app = Typer()

SpecName = Annotated[str, Argument(metavar="SPEC", help="A YAML file, or a preset's name.")]
DatasetPath = Annotated[str, Option(help="A prepared dataset: a path or an s3:// URI.")]
RunPath = Annotated[str, Argument(help="A run directory.")]
RunOutputPath = Annotated[str, Option(help="The run directory. An existing run is resumed.")]
TrustCode = Annotated[bool, Option("--trust-code", help="Run the Python code in the spec.")]
Overrides = Annotated[
    list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Such as space.size=[S,M] seeds=2.")
]


@app.command()
def demo(out: Annotated[Path, Option(help="The output directory.")] = Path("amr-demo")) -> None:
    """Simulate, prepare, search and export, in a minute or two."""
    search.demo(out)


@app.command()
def plan(
    spec: SpecName, data: DatasetPath, overrides: Overrides = None, trust_code: TrustCode = False
) -> None:
    """Count a search's trials, and measure its time and memory on this machine."""
    print(search.plan(spec, data, overrides or (), trust_code=trust_code))


@app.command()
def run(
    spec: SpecName,
    data: DatasetPath,
    out: RunOutputPath,
    overrides: Overrides = None,
    address: Annotated[
        str | None, Option(help="A running Ray cluster. Default: a private Ray on this machine.")
    ] = None,
    in_process: Annotated[
        bool, Option("--in-process", help="One trial at a time without Ray, for debugging.")
    ] = False,
    trust_code: TrustCode = False,
    job: Annotated[str | None, Option(hidden=True)] = None,
) -> None:
    """Run a search."""
    from search.api.submit import load_job_spec

    try:
        search.run(
            load_job_spec(spec, out, job) if job else spec,
            data,
            out,
            overrides or (),
            address=address,
            in_process=in_process,
            trust_code=trust_code,
        )
    except KeyboardInterrupt:
        print("Interrupted. Finished trials are saved; the same command resumes.", file=sys.stderr)
        raise


@app.command()
def finish(
    run: RunPath,
    data: Annotated[str | None, Option(help="The run's dataset, if it has moved.")] = None,
    address: Annotated[
        str | None, Option(help="A running Ray cluster. Default: test in this process.")
    ] = None,
    trust_code: TrustCode = False,
) -> None:
    """Select the winners of a stopped search from its completed trials."""
    search.finish(run, data, address=address, trust_code=trust_code)
