"""Testing a device: train each network for a few steps there and on the CPU, and compare."""

import shutil
import warnings
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from amr_models.hardware.comparison import Comparison, compare_training_modes
from amr_models.hardware.devices import Network
from amr_models.hardware.synthetic_data import DataShape
from amr_models.hardware.timing import Timing, time_network
from amr_models.icu.params import IcuParams
from amr_models.params import Parameters
from amr_models.recommender.embedders import EMBEDDERS
from amr_models.recommender.params import NO_EMBEDDER, RecommenderParams
from amr_models.recommender.spectrum_embedders import SPECTRUM_EMBEDDERS
from amr_models.training.cuda_graph import CaptureWarning
from amr_models.training.errors import is_device_failure, is_out_of_memory


@dataclass(frozen=True)
class NetworkCheck:
    name: str
    comparison: Comparison | None = None
    timing: Timing | None = None
    error: str | None = None

    @property
    def problem(self) -> str | None:
        return (self.comparison.problem if self.comparison else None) or self.error

    @property
    def notes(self) -> list[str]:
        return self.comparison.notes if self.comparison else []


@dataclass(frozen=True)
class DeviceCheck:
    device: str
    name: str
    memory: int | None = None
    """Total GPU memory in bytes."""
    networks: list[NetworkCheck] = field(default_factory=list)
    error: str | None = None
    """Why the device could not be used at all."""

    @property
    def problems(self) -> list[str]:
        """Empty if the device passed."""
        messages = [
            f"{network.name}: {network.problem}" for network in self.networks if network.problem
        ]
        return [self.error, *messages] if self.error else messages

    @property
    def notes(self) -> list[str]:
        return [f"{network.name}: {note}" for network in self.networks for note in network.notes]


def list_local_devices() -> list[str]:
    """List the GPUs, or else the CPU.

    A GPU that torch cannot detect is included, so that its check fails.
    """
    count = torch.cuda.device_count() or (1 if shutil.which("nvidia-smi") else 0)
    return [f"cuda:{index}" for index in range(count)] or ["cpu"]


OPTIONAL_STEP_PARAMS: dict[str, Any] = {
    "scaling": "centred",
    "pooling": 2,
    "power": 0.5,
    "averaging": 0.5,
}
OPTIONAL_STEP_PARAMS |= {
    "input_dropout": 0.3,
    "shift": 0.5,
    "height_noise": 0.3,
    "weight_decay": 0.01,
}
"""Enables the optional steps that the paper's network does not have."""


def list_built_in_networks() -> list[Network]:
    drug_variants = [RecommenderParams(embedder=name) for name in (*EMBEDDERS, NO_EMBEDDER)]
    spectrum_variants = [RecommenderParams(spectrum_embedder=name) for name in SPECTRUM_EMBEDDERS]
    spectrum_variants.append(RecommenderParams(**OPTIONAL_STEP_PARAMS))
    return [
        *drug_variants,
        *(params for params in spectrum_variants if params not in drug_variants),
        IcuParams(),
    ]


def select_covering_networks(configurations: Iterable[Parameters]) -> list[Network]:
    """Select a few networks that cover every choice of embedder, loss, noise type, etc."""
    selected: list[Network] = []
    covered: set[tuple[str, str | bool]] = set()
    for network in filter(None, (params.get_network() for params in configurations)):
        values = network.model_dump(exclude={*network.DATA_AXES, "start"}).items()
        # Numeric values matter only as zero or non-zero, since zero disables their operations.
        choices = {
            (name, value if isinstance(value, str) else bool(value)) for name, value in values
        }
        if not choices <= covered:
            selected.append(network)
            covered |= choices
    return selected


def check_device(
    device: str, networks: Iterable[Network], shape: DataShape | None = None, timed: bool = False
) -> DeviceCheck:
    """Failures are returned, not raised. `timed` also measures speed and memory at full size."""
    shape = shape or DataShape()
    on_cpu = device == "cpu"
    try:
        report = _launch_kernels(device)
    except (RuntimeError, AssertionError) as error:  # A torch without CUDA raises the second.
        build = f"CUDA {torch.version.cuda}" if torch.version.cuda else "the CPU only"
        advice = "Install a torch that suits the driver and the GPU"
        reason = f"torch {torch.__version__}, built for {build}, cannot use it"
        return DeviceCheck(device, "GPU", error=f"{reason} ({_get_first_line(error)}). {advice}")
    with nullcontext() if on_cpu else torch.cuda.device(device), warnings.catch_warnings():
        warnings.simplefilter("ignore", CaptureWarning)  # Reported in `notes` instead.
        for params in networks:
            network_check = NetworkCheck(_format_network_name(params))
            try:
                network_check = replace(
                    network_check, comparison=compare_training_modes(params, device, shape)
                )
                if timed:
                    network_check = replace(
                        network_check, timing=time_network(params, device, shape)
                    )
            except Exception as error:
                message = f"{type(error).__name__}: {_get_first_line(error)}"
                if is_out_of_memory(error):  # Another process may be using the GPU.
                    message = f"it ran out of memory ({message})"
                network_check = replace(network_check, error=message)
                if is_device_failure(error):
                    return replace(report, networks=[*report.networks, network_check])
            report.networks.append(network_check)
    return report


def _launch_kernels(device: str) -> DeviceCheck:
    x = torch.rand(64, 64, generator=torch.Generator().manual_seed(0))
    on_device = x.to(device)
    if not torch.allclose((on_device.sin() @ on_device).cpu(), x.sin() @ x, rtol=1e-2):
        raise RuntimeError("a matrix product differs from the CPU's by more than rtol=0.01")
    if device == "cpu":
        return DeviceCheck(device, f"CPU, {torch.get_num_threads()} threads")
    properties = torch.cuda.get_device_properties(device)
    return DeviceCheck(device, properties.name, properties.total_memory)


def _format_network_name(params: Network) -> str:
    excluded = {*params.DATA_AXES, "start", "embedder"}
    included = {
        name: value for name, value in params.get_identity().items() if name not in excluded
    }
    choices = (
        f"{name}={value}" for name, value in included.items() if isinstance(value, str | bool)
    )
    return " ".join([getattr(params, "embedder", "icu"), *choices])


def _get_first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".")
