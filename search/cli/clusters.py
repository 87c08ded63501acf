"""Commands for searches on a cluster."""

import shlex
from importlib.resources import files
from typing import Annotated, Literal

from typer import Argument, Option, Typer

import search
from search.cli.searches import DatasetPath, Overrides, RunOutputPath, RunPath, SpecName, TrustCode

app = Typer()


@app.command()
def submit(
    spec: SpecName,
    data: DatasetPath,
    out: RunOutputPath,
    address: Annotated[str, Option(help="The Ray Jobs API, such as http://HEAD:8265.")],
    overrides: Overrides = None,
    wait: Annotated[bool, Option("--wait", help="Follow the job until it ends.")] = False,
    trust_code: TrustCode = False,
) -> None:
    """Start a search on a cluster, and return."""
    job_id = search.submit(spec, data, out, overrides or (), address=address, trust_code=trust_code)
    print(f"Submitted {job_id}. Now:")
    for command in ("status", "logs --follow", "board", "stop"):
        print(f"  amr-search {command} {shlex.quote(out)}", flush=True)
    if wait:
        logs(out, follow=True)


@app.command()
def logs(
    run: RunPath, follow: Annotated[bool, Option("--follow", help="Until the job ends.")] = False
) -> None:
    """Print a submitted search's output."""
    for text in search.logs(run, follow):
        print(text, end="", flush=True)


@app.command()
def stop(run: RunPath) -> None:
    """Stop a search. The command that started it resumes it."""
    print("Stopped." if search.stop(run) else "No search was running there.")


@app.command()
def template(
    name: Annotated[Literal["slurm.sbatch", "Dockerfile", "rayjob.yaml"], Argument()],
) -> None:
    """Print a deployment template."""
    print(files("cluster").joinpath("templates", name).read_text("utf-8"), end="")
