"""Validation of each node's libraries and storage access, before any trial starts."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from cluster.errors import ClusterError
from cluster.machines import Node
from cluster.requirements import find_unmet_requirements

TIMEOUT_SECONDS = 60


def check_nodes(
    nodes: Sequence[Node], requirements: Sequence[str], probe: Callable[[], None] | None = None
) -> None:
    """Raise if a node lacks a library, or cannot use the run's storage.

    `probe` runs on each node, and raises `OSError` if the storage does not work there.
    """
    find_problems = partial(_find_node_problems, requirements, probe)
    for node, problems in zip(
        nodes, run_on_nodes([(node, find_problems) for node in nodes]), strict=True
    ):
        if problems:
            raise ClusterError(f"The node {node} {'; '.join(problems)}.")


def run_on_nodes[T](
    calls: Sequence[tuple[Node, Callable[[], T]]],
    timeout_seconds: float = TIMEOUT_SECONDS,
    poll: Callable[[], None] | None = None,
    uses_gpus: bool = False,
) -> list[T]:
    """Call each function on its node, concurrently. They reserve no resources, so never queue.

    With `uses_gpus`, each call sees all GPUs of its node, and its process exits to free their
    memory.
    """
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    remote_function: Any = ray.remote(num_cpus=0, max_retries=0, max_calls=1 if uses_gpus else 0)(
        _call_function
    )
    result_refs = [
        remote_function.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(node.id, soft=False)
        ).remote(function)
        for node, function in calls
    ]
    deadline = time.monotonic() + timeout_seconds
    pending_refs = result_refs
    while pending_refs and time.monotonic() < deadline:
        pending_refs = ray.wait(pending_refs, num_returns=len(pending_refs), timeout=0.5)[1]
        if poll:
            poll()
    results = []
    for (node, _), result_ref in zip(calls, result_refs, strict=True):
        if result_ref in pending_refs:
            raise ClusterError(f"The node {node} did not respond within {timeout_seconds:.0f} s.")
        try:
            results.append(ray.get(result_ref))
        except ray.exceptions.RayError as error:
            cause = str(error).strip().splitlines()[-1]
            raise ClusterError(f"The node {node} cannot run a task: {cause}") from None
    return results


def _call_function[T](function: Callable[[], T]) -> T:
    return function()


def _find_node_problems(requirements: Sequence[str], probe: Callable[[], None] | None) -> list[str]:
    problems = find_unmet_requirements(requirements)
    try:
        if probe:
            probe()
    except OSError as error:
        problems.append(f"cannot use the run's storage: {error}")
    return problems
