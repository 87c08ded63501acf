"""The nodes that a search can use."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from cluster.ray_internals import list_autoscaler_node_types

REFRESH_INTERVAL_SECONDS = 2

Resources = dict[str, float]
"""Amounts of `CPU`, `GPU` and `memory`, as Ray names them."""


@dataclass(frozen=True)
class Node:
    id: str
    host: str
    resources: Resources

    def __str__(self) -> str:
        return f"{self.host} ({self.id[:6]})"

    @property
    def gpu_count(self) -> int:
        return int(self.resources.get("GPU", 0))


@dataclass
class Machines:
    nodes: list[Node]
    autoscaler_node_types: list[Resources] = field(default_factory=list)
    """The resources of each node type that an autoscaler can add."""
    list_nodes: Callable[[], list[Node]] | None = None
    """Lists the current nodes. None if nodes cannot join or leave."""
    _last_refresh_time: float = field(default_factory=time.monotonic)

    @classmethod
    def from_ray(cls, is_elastic: bool) -> "Machines":
        node_types = [
            node_type for node_type in list_autoscaler_node_types() if node_type.get("CPU")
        ]
        return cls(list_worker_nodes(), node_types, list_worker_nodes if is_elastic else None)

    @property
    def node_types(self) -> list[Resources]:
        """The resources of each live node, and of each node type that an autoscaler can add."""
        return [*(node.resources for node in self.nodes), *self.autoscaler_node_types]

    @property
    def has_gpu(self) -> bool:
        return any(resources.get("GPU") for resources in self.node_types)

    def refresh_nodes(self) -> None:
        if (
            self.list_nodes
            and time.monotonic() - self._last_refresh_time > REFRESH_INTERVAL_SECONDS
        ):
            self.nodes = self.list_nodes()
            self._last_refresh_time = time.monotonic()


def list_worker_nodes() -> list[Node]:
    """Return the live nodes of the connected Ray that have CPUs for trials."""
    import ray

    return [
        Node(node["NodeID"], node["NodeManagerHostname"], node["Resources"])
        for node in ray.nodes()
        if node["Alive"] and node["Resources"].get("CPU")
    ]
