"""Each trial's resource request, and how many trials fit on the cluster."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from cluster.errors import ClusterError
from cluster.machines import Machines, Resources

GB = 10**9
PROCESS_MEMORY = 0.5 * GB
"""Memory that Python, Ray and torch use in each worker."""
CUDA_MEMORY = 1.5 * GB
"""Memory that CUDA uses in each worker, on the GPU and again on the host."""
GPU_MARGIN = 1.5
"""Ray does not enforce GPU fractions, and a trial's peak memory can be 1.25 times its estimate."""
ASSUMED_GPU_MEMORY = 16 * GB
"""Used when no GPU node has joined yet, so that none can be measured."""
GPU_FRACTIONS = (0.25, 0.5, 1.0)
MAX_THREADS = 8


class ResourceRequest(Protocol):
    """A spec's `resources`. `Placement` chooses the values that are None."""

    @property
    def cpus(self) -> int | None: ...
    @property
    def gpus(self) -> float | None: ...
    @property
    def memory_gb(self) -> float | None: ...
    @property
    def concurrency(self) -> int | None: ...


class Workload(NamedTuple):
    trial_count: int
    gpu_trial_count: int
    """The number of trials that train on a GPU."""
    data_bytes: float
    """A node holds one copy of the data, but each trial on a GPU holds another in GPU memory."""


def choose_thread_count(core_counts: list[int], trial_count: int) -> int:
    """One thread per trial maximizes throughput, so use more only if cores would be idle."""
    return max(1, min(sum(core_counts) // trial_count, *core_counts, MAX_THREADS))


class Placement:
    """Tune reuses a worker only for an equal request, so requests are rounded to a few sizes."""

    def __init__(
        self,
        requested: ResourceRequest,
        machines: Machines,
        workload: Workload,
        gpu_memory: float | None = None,
    ) -> None:
        """`gpu_memory` is the memory of the smallest GPU, in bytes."""
        self.machines = machines
        self._requested = requested
        self._workload = workload
        self._gpu_memory = gpu_memory or ASSUMED_GPU_MEMORY
        self._concurrency = requested.concurrency or math.inf
        core_counts = [int(node_type["CPU"]) for node_type in machines.node_types]
        concurrency = max(1, int(min(workload.trial_count, self._concurrency)))
        on_gpu = workload.gpu_trial_count > 0
        self.cpus_per_trial = requested.cpus or (
            1 if on_gpu else choose_thread_count(core_counts, concurrency)
        )
        self._initial_node_types = [
            node_type for node_type in machines.node_types if self._count_cpu_slots(node_type)
        ]
        if not self._list_eligible_node_types(on_gpu):
            gpu_suffix = " and a GPU" if on_gpu else ""
            raise ClusterError(
                f"No node has enough resources for a trial of {self._cpu_description}{gpu_suffix}."
            )
        slot_memories = [
            node_type["memory"] / self._count_cpu_slots(node_type)
            for node_type in self._initial_node_types
            if "memory" in node_type
        ]
        self._memory_unit = math.floor(0.99 * min(slot_memories, default=GB))

    def __str__(self) -> str:
        gpu_count = self._gpu_count
        nodes = self.machines.nodes
        if not nodes or (self._workload.gpu_trial_count and not gpu_count):
            return f"waiting for nodes to join, each trial with {self._cpu_description}"
        parts = []
        if self._workload.gpu_trial_count:
            gpu_text = "1 GPU" if gpu_count == 1 else f"{gpu_count} GPUs"
            parts.append(
                f"up to {self.get_max_concurrency(0, on_gpu=True)} at a time on {gpu_text}"
            )
        if self._workload.gpu_trial_count < self._workload.trial_count:
            cpu_text = f"up to {self.get_max_concurrency(0, on_gpu=False)} at a time on the CPU"
            parts.append("others on the spare cores" if parts else cpu_text)
        return f"{' and '.join(parts)}, each with {self._cpu_description}"

    def compute_request(
        self,
        tensor_bytes: float,
        on_gpu: bool,
        needs_more_memory: bool = False,
        reserved: Sequence[Resources] = (),
    ) -> Resources:
        """Return the resources for a trial whose tensors take `tensor_bytes`.

        `needs_more_memory` is for a trial that may have run out of memory. It gets a whole GPU, and
        up to twice the host memory, as far as that fits beside the `reserved` resources.
        """
        memory = self._estimate_host_memory(tensor_bytes, on_gpu)
        max_memory = max(
            node_type.get("memory", math.inf)
            for node_type in self._list_eligible_node_types(on_gpu)
        )
        if memory > max_memory:
            raise ClusterError(
                f"A trial needs about {memory / GB:.1f} GB, and no node offers more than "
                f"{max_memory / GB:.1f}. Use fewer seeds or a smaller model, "
                "or set resources.memory_gb."
            )
        if not self._requested.memory_gb:
            memory = math.ceil(memory / self._memory_unit) * self._memory_unit
        if needs_more_memory:
            memory = max(
                memory,
                min(2 * memory, max_memory - sum(resources["memory"] for resources in reserved)),
            )
        memory = int(min(memory, max_memory))
        if not on_gpu:
            return {"CPU": self.cpus_per_trial, "GPU": 0, "memory": memory}
        gpu_fraction = 1.0 if needs_more_memory else self._choose_gpu_fraction(tensor_bytes, memory)
        return {"CPU": self.cpus_per_trial, "GPU": gpu_fraction, "memory": memory}

    def get_max_concurrency(self, tensor_bytes: float, on_gpu: bool) -> int:
        """Return how many trials of this size can run concurrently, if no other trial runs."""
        request = self.compute_request(tensor_bytes, on_gpu)
        slot_count = sum(count_slots(request, node.resources) for node in self.machines.nodes)
        trial_count = self._workload.gpu_trial_count if on_gpu else self._workload.trial_count
        return int(min(slot_count, self._concurrency, max(1, trial_count)))

    def has_capacity(
        self,
        on_gpu: bool,
        running_resources: Sequence[Resources],
        reserved: Sequence[Resources] = (),
    ) -> bool:
        """Return whether another trial can start. `reserved` is held by idle workers.

        Call it for the GPU first: CPU trials take the cores that then remain.
        """
        if len(running_resources) >= self._concurrency:
            return False
        node_resources = [node.resources for node in self.machines.nodes]
        gpu_fractions = [
            request["GPU"] for request in (*running_resources, *reserved) if request["GPU"]
        ]
        min_fraction = self._get_min_gpu_fraction() if self._workload.gpu_trial_count else 1
        gpu_slot_count = sum(
            count_slots({"CPU": self.cpus_per_trial, "GPU": min_fraction}, resources)
            for resources in node_resources
        )
        if on_gpu:
            pending_count = self._get_pending_limit(gpu_slot_count)
            has_free_fraction = (
                sum(gpu_fractions) + min_fraction
                <= self._gpu_count + pending_count * min_fraction + 1e-6
            )
            return has_free_fraction and len(gpu_fractions) < gpu_slot_count + pending_count
        cpu_slot_count = sum(map(self._count_cpu_slots, node_resources)) - min(
            len(gpu_fractions), gpu_slot_count
        )
        return len(running_resources) + len(reserved) - len(
            gpu_fractions
        ) < cpu_slot_count + self._get_pending_limit(cpu_slot_count)

    def _get_pending_limit(self, slot_count: int) -> int:
        """Return the number of requests beyond capacity, which make an autoscaler add nodes."""
        return 1 + slot_count // 8 if self.machines.list_nodes else 0

    def _estimate_host_memory(self, tensor_bytes: float, on_gpu: bool) -> float:
        if self._requested.memory_gb:
            return GB * self._requested.memory_gb
        return tensor_bytes + PROCESS_MEMORY + (CUDA_MEMORY if on_gpu else 0)

    def _get_min_gpu_fraction(self) -> float:
        return self.compute_request(0, on_gpu=True)["GPU"]

    def _choose_gpu_fraction(self, tensor_bytes: float, host_memory: float) -> float:
        """Choose the fraction of a GPU that a trial requests.

        Ray fills one GPU before it uses the next, so a small fraction would leave GPUs idle. Trials
        therefore share a GPU only if there are enough trials, cores and host memory to give every
        GPU the same number of trials.
        """
        if self._requested.gpus:
            return self._requested.gpus
        node_types = self._list_eligible_node_types(on_gpu=True)
        host_request = {"CPU": self.cpus_per_trial, "memory": host_memory}
        gpu_count = self._gpu_count or max(node_type["GPU"] for node_type in node_types)
        trials_per_gpu = min(
            min(self._workload.gpu_trial_count, self._concurrency) / gpu_count,
            *(count_slots(host_request, node_type) / node_type["GPU"] for node_type in node_types),
        )
        required_fraction = (
            GPU_MARGIN * tensor_bytes + self._workload.data_bytes + CUDA_MEMORY
        ) / self._gpu_memory
        return next(
            (
                fraction
                for fraction in GPU_FRACTIONS
                if fraction >= required_fraction and fraction * trials_per_gpu >= 1
            ),
            1.0,
        )

    def _list_eligible_node_types(self, on_gpu: bool) -> list[Resources]:
        """Return the node types that can run a trial, including those of nodes that have left."""
        node_types = [
            *self._initial_node_types,
            *filter(self._count_cpu_slots, self.machines.node_types),
        ]
        return [node_type for node_type in node_types if node_type.get("GPU") or not on_gpu]

    def _count_cpu_slots(self, node_resources: Resources) -> int:
        return int(node_resources["CPU"] // self.cpus_per_trial)

    @property
    def _gpu_count(self) -> int:
        return sum(
            node.gpu_count for node in self.machines.nodes if self._count_cpu_slots(node.resources)
        )

    @property
    def _cpu_description(self) -> str:
        return "1 CPU core" if self.cpus_per_trial == 1 else f"{self.cpus_per_trial} CPU cores"


def count_slots(request: Resources, node_resources: Resources) -> int:
    slot_counts = [node_resources["CPU"] // request["CPU"]]
    if request.get("memory") and "memory" in node_resources:
        slot_counts.append(node_resources["memory"] // request["memory"])
    if gpu_fraction := request.get("GPU"):
        slot_counts.append(node_resources.get("GPU", 0) * math.floor(1 / gpu_fraction + 1e-6))
    return int(min(slot_counts))
