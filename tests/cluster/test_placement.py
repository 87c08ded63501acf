import math
import os

import pytest

from cluster import ClusterError
from cluster.machines import Machines, Node
from cluster.placement import GB, Placement, Workload
from cluster.session import describe_private_node
from search.spec.schema import Resources

CPU_NODE = {"CPU": 16, "memory": 32 * GB}
GPU_NODE = {"CPU": 16, "GPU": 2, "memory": 128 * GB}


def create_placement(
    nodes, trial_count, gpu_trial_count=0, autoscaler_node_types=(), **requested
) -> Placement:
    nodes = [Node(str(index), "host", node) for index, node in enumerate(nodes)]
    machines = Machines(nodes, list(autoscaler_node_types), list if autoscaler_node_types else None)
    return Placement(
        Resources(**requested), machines, Workload(trial_count, gpu_trial_count, GB), 40 * GB
    )


def fill_capacity(placement: Placement, on_gpu, tensor_bytes=GB, running_resources=()):
    requests = []
    while placement.has_capacity(on_gpu, [*running_resources, *requests]):
        requests.append(placement.compute_request(tensor_bytes, on_gpu))
    return requests


def test_small_trials_share_one_request_size_and_large_trials_request_more():
    placement = create_placement([CPU_NODE], 41)
    assert len(fill_capacity(placement, False)) == 16
    assert placement.compute_request(0.1 * GB, False) == placement.compute_request(GB, False)
    assert 5.5 * GB < placement.compute_request(5 * GB, False)["memory"] < 8 * GB
    assert (
        placement.get_max_concurrency(GB, False),
        placement.get_max_concurrency(5 * GB, False),
    ) == (16, 5)
    with pytest.raises(ClusterError, match=r"needs about 40\.5 GB"):
        placement.compute_request(40 * GB, False)


def test_few_trials_get_idle_cores():
    assert create_placement([CPU_NODE], 4).cpus_per_trial == 4


def test_gpu_fraction_grows_with_memory():
    placement = create_placement([GPU_NODE], 50, 50)
    assert [placement.compute_request(size_gb * GB, True)["GPU"] for size_gb in (1, 8, 30)] == [
        0.25,
        0.5,
        1,
    ]
    assert placement.compute_request(GB, True, needs_more_memory=True)["GPU"] == 1
    assert placement.compute_request(GB, False)["GPU"] == 0


@pytest.mark.parametrize(
    ("core_count", "gpu_count", "memory_gb", "trial_count", "concurrency", "expected_concurrency"),
    [
        (16, 4, 128, 4, None, 4),
        (16, 4, 128, 7, None, 4),
        (16, 4, 128, 9, None, 8),
        (16, 8, 128, 100, None, 16),
        (12, 8, 128, 100, None, 8),
        (64, 8, 512, 100, None, 32),
        (64, 8, 512, 100, 8, 8),
        (32, 8, 34, 100, None, 8),
    ],
)
def test_all_gpus_are_used_although_ray_fills_them_in_order(
    core_count, gpu_count, memory_gb, trial_count, concurrency, expected_concurrency
):
    node = {"CPU": core_count, "GPU": gpu_count, "memory": memory_gb * GB}
    placement = create_placement([node], trial_count, trial_count, concurrency=concurrency)
    assert placement.get_max_concurrency(GB, True) == expected_concurrency
    assert math.ceil(expected_concurrency * placement.compute_request(GB, True)["GPU"]) == gpu_count


def test_cpu_trials_fill_remaining_cores():
    placement = create_placement([GPU_NODE], 100, 50)
    gpu_requests = fill_capacity(placement, True)
    cpu_requests = fill_capacity(placement, False, running_resources=gpu_requests)
    assert (len(gpu_requests), len(cpu_requests)) == (8, 8)
    assert sum(request["memory"] for request in gpu_requests + cpu_requests) <= GPU_NODE["memory"]


def test_placement_uses_autoscaler_node_types_before_nodes_join():
    placement = create_placement([], 9, 9, autoscaler_node_types=[GPU_NODE])
    assert [request["GPU"] for request in fill_capacity(placement, True)] == [0.25]
    with pytest.raises(ClusterError, match="No node has enough resources"):
        create_placement([], 1, 1, autoscaler_node_types=[CPU_NODE], gpus=1)


def test_private_node_respects_cpu_affinity():
    original_affinity = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(original_affinity)])
    try:
        assert describe_private_node(0, 0).resources["CPU"] == 1
    finally:
        os.sched_setaffinity(0, original_affinity)
