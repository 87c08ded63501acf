"""`check`: testing the devices of this machine, or of each node of a cluster."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from cluster.errors import ClusterError
from cluster.machines import list_worker_nodes
from cluster.preflight import check_nodes
from cluster.session import ray_session, require_cluster
from data_prep.errors import InputError
from search.execution.devices import list_representative_networks
from search.execution.gpu_check import GpuCheck
from search.execution.runtime_env import PACKAGE_PATHS, list_worker_requirements
from search.spec.load import SpecSource, load_spec
from search.spec.schema import Spec

if TYPE_CHECKING:
    from amr_models.hardware.check import DeviceCheck


@dataclass(frozen=True)
class MachineCheck:
    devices: list["DeviceCheck"]
    nodes: list[str] = field(default_factory=list)
    """The node of each device, if a cluster was checked."""

    @property
    def devices_by_name(self) -> dict[str, "DeviceCheck"]:
        suffixes = [f" on {node}" for node in self.nodes] or ["" for _ in self.devices]
        return {
            result.device + suffix: result
            for result, suffix in zip(self.devices, suffixes, strict=True)
        }

    @property
    def problems(self) -> list[str]:
        return [
            f"{name}: {message}"
            for name, result in self.devices_by_name.items()
            for message in result.problems
        ]

    @property
    def passed(self) -> bool:
        return not self.problems


def check(
    spec: SpecSource | None = None,
    overrides: Sequence[str] = (),
    *,
    device: str | None = None,
    address: str | None = None,
    trust_code: bool = False,
) -> MachineCheck:
    """Train networks for a few steps on random data, and compare each GPU with the CPU.

    Args:
        spec: compare only this spec's networks, which is faster. By default, every built-in
            network is compared and timed.
        overrides: `KEY=VALUE` overrides of `spec`.
        device: `cpu`, `cuda` or `cuda:N`; by default every GPU, or the CPU if there is none.
        address: the address of a Ray cluster. One GPU of each type is checked on each node, or
            the node's CPU if it has no GPU.
        trust_code: allow the Python code in the spec to run.
    """
    if device and not re.fullmatch(r"cpu|cuda(:\d+)?", device):
        raise InputError(f"Unknown device '{device}'. Choose from cpu, cuda and cuda:N.")
    if overrides and spec is None:
        raise InputError("Overrides require a spec.")
    if device and address:
        raise InputError("Give either --device or --address.")
    if address:
        require_cluster(address)
    loaded_spec = None if spec is None else load_spec(spec, overrides, trust_code=trust_code)

    from amr_models.hardware.check import list_built_in_networks, list_local_devices
    from amr_models.hardware.synthetic_data import DataShape

    networks = (
        list_representative_networks(loaded_spec) if loaded_spec else list_built_in_networks()
    )
    data_shape = DataShape(code=loaded_spec.code if loaded_spec else {})
    gpu_check = GpuCheck(networks, data_shape, timed=not loaded_spec)
    if address:
        return _check_cluster(address, gpu_check, loaded_spec or Spec())
    return MachineCheck(
        [
            gpu_check.run_on_device(device_name)
            for device_name in ([device] if device else list_local_devices())
        ]
    )


def _check_cluster(address: str, gpu_check: GpuCheck, spec: Spec) -> MachineCheck:
    with ray_session(address, PACKAGE_PATHS, 0):
        if not (nodes := list_worker_nodes()):
            raise ClusterError(f"Ray at {address} has no node with CPUs for trials.")
        check_nodes(nodes, list_worker_requirements(spec))
        node_checks = gpu_check.run_on_cluster(nodes, per_node=True)
    return MachineCheck(
        [node_check.result for node_check in node_checks],
        [str(node_check.node) for node_check in node_checks],
    )
