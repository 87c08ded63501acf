"""A device check on each GPU type, before that type trains any trial."""

import os
import shutil
import subprocess
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from amr_models.hardware.devices import Network
from cluster.errors import ClusterError
from cluster.machines import Node
from cluster.preflight import run_on_nodes
from search.tasks.base import Task

if TYPE_CHECKING:
    from amr_models.hardware.check import DeviceCheck
    from amr_models.hardware.synthetic_data import DataShape

LISTING_TIMEOUT_SECONDS = 300
CHECK_TIMEOUT_SECONDS = 1800
DRIVER_VERSION_PATH = Path("/proc/driver/nvidia/version")


class Cuda:
    """The calls that access a real GPU. Tests with logical GPUs replace this class."""

    def count_gpus(self) -> int:
        """Count all GPUs, even those that torch cannot use, so that their check reports why."""
        import torch

        if device_count := torch.cuda.device_count():
            return device_count
        if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not shutil.which("nvidia-smi"):
            return 0
        output_lines = subprocess.run(["nvidia-smi", "-L"], capture_output=True).stdout.splitlines()
        return sum(line.startswith(b"GPU") for line in output_lines)

    def get_gpu_type(self, index: int) -> str:
        """Return a string that identifies the GPU's model, its driver and the torch version."""
        import torch

        try:
            properties = torch.cuda.get_device_properties(index)
        except (RuntimeError, AssertionError):  # CPU-only torch raises AssertionError.
            return "unusable"
        driver_version = DRIVER_VERSION_PATH.read_text() if DRIVER_VERSION_PATH.exists() else ""
        return f"{properties.name} {properties.total_memory} {torch.__version__} {driver_version}"

    def run_check(
        self, device: str, networks: Sequence[Network], shape: "DataShape | None", timed: bool
    ) -> "DeviceCheck":
        from amr_models.hardware.check import check_device

        return check_device(device, networks, shape, timed)


class NodeCheckResult(NamedTuple):
    node: Node
    gpu_type: str
    result: "DeviceCheck"


@dataclass(frozen=True)
class GpuCheck:
    """The networks to train in a device check. It is picklable, to be sent to a node."""

    networks: Sequence[Network]
    shape: "DataShape | None" = None
    timed: bool = False
    cuda: Cuda = field(default_factory=lambda: Cuda())

    @classmethod
    def for_task(cls, task: Task, networks: Sequence[Network]) -> "GpuCheck":
        from amr_models.hardware.synthetic_data import DataShape
        from search.tasks.spectra import SpectraTask

        if not isinstance(task, SpectraTask):
            return cls(networks, DataShape(code=task.spec.code))
        feature_count = task.data.manifest.features
        drugs = task.data.drugs
        return cls(networks, DataShape(feature_count, drugs, code=task.spec.code))

    def run_on_device(self, device: str) -> "DeviceCheck":
        return self.cuda.run_check(device, self.networks, self.shape, self.timed)

    def run_on_cluster(
        self, nodes: Sequence[Node], per_node: bool, poll: Callable[[], None] | None = None
    ) -> list[NodeCheckResult]:
        """Check one GPU of each type in the cluster.

        With `per_node`, check each GPU type on every node instead, or the CPU of a node with no
        GPU.
        """
        gpu_nodes = [node for node in nodes if node.gpu_count]
        listing_calls = [
            (node, partial(_list_gpu_types, self.cuda, node.gpu_count)) for node in gpu_nodes
        ]
        gpu_types_by_node = dict(
            zip(
                (node.id for node in gpu_nodes),
                run_on_nodes(listing_calls, LISTING_TIMEOUT_SECONDS, poll, uses_gpus=True),
                strict=True,
            )
        )
        targets: dict[tuple[str, str], tuple[Node, str]] = {}
        for node in nodes if per_node else gpu_nodes:
            for index, gpu_type in enumerate(gpu_types_by_node.get(node.id, ["cpu"])):
                device = f"cuda:{index}" if node.gpu_count else "cpu"
                targets.setdefault((gpu_type, node.id if per_node else ""), (node, device))
        check_calls = [
            (node, partial(self.run_on_device, device)) for node, device in targets.values()
        ]
        results = run_on_nodes(check_calls, CHECK_TIMEOUT_SECONDS, poll, uses_gpus=True)
        return [
            NodeCheckResult(node, gpu_type, result)
            for (gpu_type, _), (node, _), result in zip(targets, check_calls, results, strict=True)
        ]


def require_passed(
    result: "DeviceCheck", node_name: str, log_message: Callable[[str], object]
) -> None:
    """Raise if the check failed. Otherwise log its notes, such as a failed CUDA graph capture."""
    device_description = f"{result.name} ({result.device}) on {node_name}"
    if result.problems:
        raise ClusterError(
            f"{device_description} failed its check: {'; '.join(result.problems)}. "
            "resources.gpus=0 searches without GPUs."
        )
    for note in result.notes:
        log_message(f"{device_description}: {note}")


def get_min_gpu_memory(results: Iterable["DeviceCheck"]) -> int | None:
    return min((result.memory for result in results if result.memory), default=None)


def _list_gpu_types(cuda: Cuda, gpu_count: int) -> list[str]:
    return [cuda.get_gpu_type(index) for index in range(gpu_count)]
