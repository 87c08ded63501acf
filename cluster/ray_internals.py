"""All uses of Ray's private API in this package.

Check this module against Ray's source whenever the supported version of Ray changes.
"""

import logging
import runpy
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, override
from unittest.mock import patch

MINIMAL_HEAD_VARIABLES = {
    # These would be sent to the dashboard agent, which a minimal head does not run.
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    # Tune gives its actors a runtime environment, so they never use prestarted workers.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
}
HEAD_TIMEOUT_SECONDS = 6
_DISCARD_PORT = 9
# The raylet exits if its dashboard agent does, so the placeholder lives as long as its parent.
_AGENT_PLACEHOLDER = """import os, time
parent = os.getppid()
while os.getppid() == parent: time.sleep(0.2)"""


@contextmanager
def use_minimal_head(
    worker_launcher: Sequence[str], on_raylet_start: Callable[[], None]
) -> Iterator[None]:
    """Make `ray.init` start only the services that a search on one machine uses.

    The autoscaler monitor, log monitor, dashboard and dashboard agent each take about a second of
    CPU time to start, and `ray.init` has no parameter that leaves them out.

    Args:
        worker_launcher: the command that replaces the Python executable of each worker.
        on_raylet_start: called while the raylet starts, when `ray.init` would only wait.
    """
    from ray._private import node, services

    start_process = services.start_ray_process

    def start_patched_process(command: list[str], *arguments: Any, **options: Any) -> Any:
        if command[0] != services.RAYLET_EXECUTABLE:
            return start_process(command, *arguments, **options)
        command = _override_raylet_options(command, worker_launcher)
        process_info = start_process(command, *arguments, **options)
        on_raylet_start()
        return process_info

    with ExitStack() as stack:
        stack.enter_context(patch.object(services, "start_ray_process", start_patched_process))
        for method in ("start_monitor", "start_log_monitor", "start_api_server"):
            stack.enter_context(patch.object(node.Node, method))
        yield


def _override_raylet_options(command: list[str], worker_launcher: Sequence[str]) -> list[str]:
    """The raylet uses the last value of an option that is repeated."""
    quote = subprocess.list2cmdline
    options = dict(option.partition("=")[::2] for option in command)
    worker_arguments = options["--python_worker_command"].removeprefix(quote([sys.executable]))
    agent_command = [sys.executable, "-I", "-S", "-c", _AGENT_PLACEHOLDER]
    # With port 0 the raylet would wait for the agent to report the port that it chose.
    agent_ports = "metrics-agent-port", "metrics_export_port", "dashboard_agent_listen_port"
    return [
        *command,
        f"--python_worker_command={quote(worker_launcher)}{worker_arguments}",
        f"--dashboard_agent_command={quote(agent_command)}",
        *(f"--{name}={_DISCARD_PORT}" for name in agent_ports),
    ]


def run_worker(arguments: list[str]) -> None:
    """Run a worker in this process, from the arguments that the raylet gives to Python."""
    from ray._private.runtime_env.context import RuntimeEnvContext
    from ray._private.utils import update_envs
    from ray._private.workers import setup_worker

    if arguments[0] == setup_worker.__file__:  # It would apply the variables and then `exec`.
        options, arguments = setup_worker.parser.parse_known_args(arguments[1:])
        context = RuntimeEnvContext.deserialize(options.serialized_runtime_env_context or "{}")
        update_envs(context.env_vars)
    sys.argv = arguments
    runpy.run_path(arguments[0], run_name="__main__")


def patch_node_ip_address(host: str) -> AbstractContextManager[object]:
    """Set this node's IP address, which Ray would find by routing towards a public resolver."""
    from ray._private import services

    return patch.object(services, "get_node_ip_address", lambda *_, **__: host)


def patch_cluster_mode(enabled: bool) -> AbstractContextManager[object]:
    """Set cluster mode; if off, Ray listens on loopback only. Ray reads its variable on import."""
    from ray._private import ray_constants

    return patch.object(ray_constants, "ENABLE_RAY_CLUSTER", enabled)


def reset_token_cache() -> None:
    """Reset Ray's cache, which keeps the first authentication token that it reads."""
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    AuthenticationTokenLoader.instance().reset_cache()


def get_total_memory() -> int:
    """Return the total memory in bytes, within a container's limit."""
    from ray._common.utils import get_system_memory

    return get_system_memory()


def get_cpu_count() -> int:
    """Ray respects a container's limit, but not the CPU affinity from `taskset` or a scheduler."""
    from joblib import cpu_count
    from ray._private.utils import get_num_cpus

    return min(cpu_count(), int(get_num_cpus(override_docker_cpu_warning=True)))


def list_autoscaler_node_types() -> list[dict[str, float]]:
    """Return the resources of each node type that an autoscaler can add."""
    from ray._private.state import state

    config = state.get_cluster_config()
    node_groups = config.node_group_configs if config else []
    return [dict(group.resources) for group in node_groups if group.max_count != 0]


def count_nodes(address: str) -> int:
    """Count the live nodes. Unlike `ray.init`, this needs no node on this machine."""
    nodes = _create_gcs_client(address).get_all_node_info().values()
    return sum(node.state == node.ALIVE for node in nodes)


def ping_head(address: str) -> None:
    """Raise if no head responds. Without the token, Ray may abort the whole process instead."""
    import ray  # noqa: F401  Before the timeout starts, since it takes seconds on a loaded machine.

    signal.alarm(HEAD_TIMEOUT_SECONDS)
    _create_gcs_client(address).internal_kv_exists(b"a", None, 2)


def _create_gcs_client(address: str) -> Any:
    from ray._raylet import GcsClient  # type: ignore[attr-defined]

    return GcsClient(address)


def run_ray_cli(host: str) -> None:
    """Run the `ray` CLI for a node at `host`. Unpatched, it refuses to join a loopback head."""
    from ray.scripts.scripts import main

    with patch_cluster_mode(True), patch_node_ip_address(host):
        main()


def build_python_command(function_name: str, argument: str) -> list[str]:
    """Return a command that calls one of this module's functions in a new process."""
    return [
        sys.executable,
        "-c",
        f"from {__name__} import {function_name}; {function_name}({argument!r})",
    ]


def create_jobs_client(address: str) -> Any:
    """Return a Jobs API client that logs only errors, and whose requests have a timeout."""
    from ray.job_submission import JobSubmissionClient

    for logger_name in (
        "ray.dashboard.modules.dashboard_sdk",
        "ray._private.runtime_env.packaging",
    ):
        logging.getLogger(logger_name).setLevel(logging.ERROR)

    class Client(JobSubmissionClient):
        @override
        def _do_request(self, method: str, endpoint: str, **options: Any) -> Any:
            options.setdefault("timeout", 5 if endpoint == "/api/version" else 300)
            return super()._do_request(method, endpoint, **options)

        @override
        def _raise_error(self, response: Any) -> None:
            if response.status_code == 404:
                raise NotFoundError(f"HTTP 404 for {response.url}.")
            super()._raise_error(response)

    return Client(address)


class NotFoundError(RuntimeError):
    """The Jobs API returned HTTP 404. Ray's client raises a plain `RuntimeError` for it."""
