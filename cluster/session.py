"""Connecting to Ray: a private, network-isolated instance, or a running cluster."""

import logging
import os
import secrets
import signal
import subprocess
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from cluster import ray_internals
from cluster.cleanup import clean_up_on_exit
from cluster.connectivity import TOKEN_HINT, require_listening
from cluster.environment import set_environment_variables
from cluster.errors import ClusterError
from cluster.fork_server import run_fork_server
from cluster.isolation import LOOPBACK_VARIABLES, OFFLINE_VARIABLES, create_private_home
from cluster.machines import Node
from cluster.scratch import open_scratch_directory

MEMORY_FRACTION = 0.85
PRIVATE_VARIABLES = (
    LOOPBACK_VARIABLES | ray_internals.MINIMAL_HEAD_VARIABLES | {"RAY_AUTH_MODE": "token"}
)


class PreparedRay(NamedTuple):
    """The parts of a private Ray that can start before the size of the data is known."""

    scratch_path: Path
    worker_launcher: list[str]


@contextmanager
def prepare_private_ray(preload_modules: Sequence[str] = ()) -> Iterator[PreparedRay]:
    """Start importing the workers' `preload_modules` in the background."""
    with open_scratch_directory() as (directory, path), clean_up_on_exit(directory, path):
        variables = OFFLINE_VARIABLES | PRIVATE_VARIABLES
        with run_fork_server(path / "fork_server", preload_modules, variables) as launcher:
            yield PreparedRay(path, launcher)


@contextmanager
def ray_session(
    address: str | None,
    package_paths: Sequence[Path],
    shared_bytes: int,
    prepared_ray: PreparedRay | None = None,
) -> Iterator[None]:
    """Connect to the cluster at `address`, or else start a private Ray.

    Args:
        address: a cluster's head, or None for a private Ray.
        package_paths: the packages to send to a cluster's workers.
        shared_bytes: the size of the data that workers share.
        prepared_ray: from `prepare_private_ray`, if the caller started it early.
    """
    with ExitStack() as stack:
        stack.enter_context(set_environment_variables(OFFLINE_VARIABLES))
        import ray

        if not ray.is_initialized():
            sigterm_handler = signal.getsignal(signal.SIGTERM)
            if address is None:
                prepared_ray = prepared_ray or stack.enter_context(prepare_private_ray())
                _start_private_ray(stack, prepared_ray, shared_bytes)
            else:
                _join_cluster(stack, address, package_paths)
            if threading.current_thread() is threading.main_thread() and callable(sigterm_handler):
                signal.signal(
                    signal.SIGTERM, sigterm_handler
                )  # Ray has replaced the caller's handler.
        elif address is None:
            raise ClusterError("This process is connected to Ray. Pass address='auto' to use it.")
        yield


def require_cluster(address: str) -> None:
    """Raise within seconds if the address or token is wrong. `ray.init` retries for minutes."""
    if "://" in address:
        raise ClusterError(
            f"{address} is not a head's HOST:PORT. For the Jobs API at http://..., use submit."
        )
    if address == "auto":
        return
    require_listening(address)
    # Ray's C++ side aborts the process when a token is missing, so use a subprocess.
    ping_command = ray_internals.build_python_command("ping_head", address)
    variables = os.environ | {"RAY_py_gcs_connect_timeout_s": "1"}
    process = subprocess.run(ping_command, capture_output=True, env=variables)
    output = process.stdout + process.stderr
    has_responded = process.returncode == 0
    if not has_responded and (b"token" in output.lower() or b"authentic" in output.lower()):
        raise ClusterError(f"Ray at {address} requires an authentication token. {TOKEN_HINT}")
    if not has_responded:
        raise ClusterError(f"The server at {address} does not respond as a Ray head.")


def put_in_object_store(value: Any) -> Any:
    """Put a value in the object store, where a node's workers read its arrays without a copy."""
    import ray

    return ray.put(value)


def describe_private_node(shared_bytes: int, gpu_count: int) -> Node:
    """Return the node that a private Ray would have, without starting it."""
    resources = {"CPU": ray_internals.get_cpu_count(), "GPU": gpu_count}
    return Node("private", "localhost", {**resources, "memory": _divide_memory(shared_bytes)[1]})


def _divide_memory(shared_bytes: int) -> tuple[int, int]:
    """Return the bytes for the object store and for trials. Ray's default of 30% is too large."""
    object_store_bytes = int(1.1 * shared_bytes) + 3 * 10**8
    return object_store_bytes, max(
        1, int(MEMORY_FRACTION * ray_internals.get_total_memory()) - object_store_bytes
    )


def _join_cluster(stack: ExitStack, address: str, package_paths: Sequence[Path]) -> None:
    import ray

    head_address = os.environ.get("RAY_ADDRESS", "auto") if address == "auto" else address
    if head_address != "auto":
        stack.enter_context(ray_internals.patch_node_ip_address(require_listening(head_address)))
    # A submitted job already has the packages in its working directory.
    is_submitted_job = "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ
    runtime_env = (
        {}
        if is_submitted_job
        else {"py_modules": list(map(str, package_paths)), "excludes": ["__pycache__"]}
    )
    stack.callback(ray.shutdown)
    try:
        with set_environment_variables({"RAY_RUNTIME_ENV_IGNORE_GITIGNORE": "1"}):
            ray.init(
                address, logging_level=logging.ERROR, log_to_driver=False, runtime_env=runtime_env
            )
    except (ConnectionError, RuntimeError) as error:
        raise ClusterError(
            f"Cannot join Ray at {address}: {' '.join(str(error).split())}"
        ) from None


def _start_private_ray(stack: ExitStack, prepared_ray: PreparedRay, shared_bytes: int) -> None:
    import ray

    scratch_path = prepared_ray.scratch_path
    # The token denies access to other users of this machine. It exists only in these processes.
    token_variables = {"RAY_AUTH_TOKEN": secrets.token_hex(32)}
    stack.callback(ray_internals.reset_token_cache)
    stack.enter_context(set_environment_variables(PRIVATE_VARIABLES | token_variables))
    ray_internals.reset_token_cache()
    stack.enter_context(ray_internals.patch_cluster_mode(False))
    stack.callback(ray.shutdown)
    object_store_bytes, trial_memory_bytes = _divide_memory(shared_bytes)
    home_variables = {"HOME": str(Path.home())}

    def import_tune() -> None:
        with set_environment_variables(home_variables):  # Tune resolves `~` on import.
            import_module("ray.tune")

    with (
        set_environment_variables(
            create_private_home(scratch_path) | {"RAY_OBJECT_STORE_ALLOW_SLOW_STORAGE": "1"}
        ),
        ray_internals.use_minimal_head(prepared_ray.worker_launcher, import_tune),
    ):
        ray.init(
            "local",
            num_cpus=ray_internals.get_cpu_count(),
            include_dashboard=False,
            logging_level=logging.ERROR,
            log_to_driver=False,
            runtime_env={"env_vars": home_variables},
            object_store_memory=object_store_bytes,
            _memory=trial_memory_bytes,
            _temp_dir=str(scratch_path),
        )
