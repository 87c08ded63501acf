"""The `check` command, which tests a machine or a cluster."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

import search
from search.cli.searches import Overrides, TrustCode
from search.errors import SearchError

if TYPE_CHECKING:
    from amr_models.hardware.check import DeviceCheck, NetworkCheck

app = Typer()

COLUMNS = (
    *("Network", "Verdict", "Against CPU", "Against plain"),
    *("Fit-steps/s", "Peak GB", "Counted GB"),
)


@app.command()
def check(
    spec: Annotated[
        str | None, Argument(metavar="[SPEC]", help="Compare only its networks, without timing.")
    ] = None,
    overrides: Overrides = None,
    device: Annotated[
        str | None, Option(help="cpu, cuda or cuda:N. Default: every GPU, or else the CPU.")
    ] = None,
    address: Annotated[
        str | None, Option(help="A running Ray cluster, to check each of its nodes.")
    ] = None,
    trust_code: TrustCode = False,
) -> None:
    """Test that the GPUs train each network as the CPU does."""
    result = search.check(
        spec, overrides or (), device=device, address=address, trust_code=trust_code
    )
    for name, device_check in result.devices_by_name.items():
        print_device_check(name, device_check)
    if not result.passed:
        raise SearchError("\n  ".join(["The check failed.", *result.problems]))
    is_cpu_only = all(device_check.device == "cpu" for device_check in result.devices)
    print("Passed on the CPU. No GPU was tested." if is_cpu_only else "Passed.")


def print_device_check(name: str, result: "DeviceCheck") -> None:
    from search.reports.terminal import create_console, render_table

    console = create_console()
    memory = f", {result.memory / 1e9:.0f} GB" if result.memory else ""
    console.print(f"{name}: {result.name}{memory}")
    if result.networks:
        console.print(render_table(COLUMNS, map(_format_network_row, result.networks)))
    for note in result.notes:
        console.print(note)


def _format_network_row(network: "NetworkCheck") -> list[str]:
    def format_cell(value: float | None, format_spec: str, unit: float = 1) -> str:
        return "–" if value is None else format(value / unit, format_spec)

    cpu_distance, plain_distance, _ = network.comparison or (None, None, None)
    steps_per_second, peak_bytes, estimated_bytes = network.timing or (None, None, None)
    return [
        network.name,
        "failed" if network.problem else "ok",
        *(format_cell(distance, ".1g") for distance in (cpu_distance, plain_distance)),
        format_cell(steps_per_second, ",.1f"),
        *(format_cell(byte_count, ".2f", 1e9) for byte_count in (peak_bytes, estimated_bytes)),
    ]
