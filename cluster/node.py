"""Run one node of a cluster, until it receives a signal or its FILE is removed.

Each node has separate ports and a separate temporary directory, so that several can share a
machine. It requires a token, contacts no external host, and terminates only its own processes.
"""

import argparse
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from cluster.isolation import LOOPBACK_VARIABLES, OFFLINE_VARIABLES, create_private_home
from cluster.ray_internals import build_python_command
from cluster.scratch import open_scratch_directory

OBJECT_STORE_FRACTION = 0.25
START_TIMEOUT_SECONDS = 180
STOP_TIMEOUT_SECONDS = 10


def find_free_ports(count: int, host: str) -> list[int]:
    with ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server((host, 0))).getsockname()[1]
            for _ in range(count)
        ]


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m cluster.node", description=__doc__)
    role_group = parser.add_mutually_exclusive_group(required=True)
    role_group.add_argument(
        "--head", type=Path, metavar="FILE", help="start a head; write its addresses to FILE"
    )
    role_group.add_argument(
        "--join", type=Path, metavar="FILE", help="join the head that wrote FILE"
    )
    parser.add_argument("--cpus", type=int, help="default: all")
    parser.add_argument("--gpus", type=int, help="default: all that are visible")
    parser.add_argument("--memory-mb", type=int, help="default: all")
    parser.add_argument("--host", help="this node's address; default: resolved from its hostname")
    return parser.parse_args()


def main() -> None:
    options = _parse_arguments()
    token_file = os.environ.get("RAY_AUTH_TOKEN_PATH", Path.home() / ".ray/auth_token")
    if not (os.environ.get("RAY_AUTH_TOKEN") or Path(token_file).is_file()):
        sys.exit("Error: set RAY_AUTH_TOKEN to the same long random string on all nodes.")
    host = options.host or socket.gethostbyname(socket.gethostname())
    is_loopback = host.startswith("127.")
    host = "127.0.0.1" if is_loopback else host
    ray_options: dict[str, object] = {
        "node-ip-address": host,
        "num-cpus": options.cpus,
        "num-gpus": options.gpus,
        # Port 0 lets the OS choose. Ray's default ports would collide between nodes.
        **dict.fromkeys(("min-worker-port", "max-worker-port", "dashboard-agent-listen-port"), 0),
    }
    if options.memory_mb:
        object_store_bytes = int(OBJECT_STORE_FRACTION * options.memory_mb * 2**20)
        ray_options |= {
            "object-store-memory": object_store_bytes,
            "memory": int(0.9 * options.memory_mb * 2**20) - object_store_bytes,
        }

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with open_scratch_directory() as scratch:
        ray_options["temp-dir"] = scratch.path
        command = [*build_python_command("run_ray_cli", host), "start", "--block"]
        if options.head:
            port, jobs_port, client_port = find_free_ports(3, host)
            command += ["--head", "--disable-usage-stats"]
            ray_options |= {"port": port, "dashboard-host": host, "dashboard-port": jobs_port}
            ray_options["ray-client-server-port"] = client_port
        else:
            ray_options["address"] = options.join.read_text().split()[0]
        command += [f"--{name}={value}" for name, value in ray_options.items() if value is not None]
        variables = {
            **os.environ,
            **OFFLINE_VARIABLES,
            **create_private_home(scratch.path),
            "RAY_AUTH_MODE": "token",
        }
        # Python's multiprocessing, which Ray's dashboard uses, puts sockets there too.
        variables["TMPDIR"] = str(scratch.path)
        # Jobs call `python`, which must resolve to this interpreter.
        variables["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        ray_process = subprocess.Popen(
            command, env={**variables, **(LOOPBACK_VARIABLES if is_loopback else {})}
        )
        try:
            if options.head:
                _write_address_file(ray_process, options.head, host, port, jobs_port)
            while ray_process.poll() is None and (options.head or options.join).exists():
                time.sleep(0.3)
            sys.exit(ray_process.poll() or 0)
        except KeyboardInterrupt:
            pass
        finally:
            _terminate_ray(ray_process)


def _terminate_ray(ray_process: subprocess.Popen) -> None:
    """Stop Ray and kill its remaining processes: it can hang, and the dashboard outlives it."""
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_IGN)
    child_processes = psutil.Process().children(recursive=True)
    ray_process.terminate()
    with suppress(subprocess.TimeoutExpired):
        ray_process.wait(STOP_TIMEOUT_SECONDS)
    for process in child_processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def _write_address_file(
    ray_process: subprocess.Popen, address_path: Path, host: str, port: int, jobs_port: int
) -> None:
    """Write the addresses for `run --address` and `submit`, once the Jobs API is listening."""
    deadline = time.monotonic() + START_TIMEOUT_SECONDS
    while ray_process.poll() is None:
        if time.monotonic() > deadline:
            sys.exit(f"Error: Ray's Jobs API did not start within {START_TIMEOUT_SECONDS} s.")
        with suppress(OSError), socket.create_connection((host, jobs_port), 1):
            temporary_path = address_path.with_name(f".{address_path.name}.partial")
            temporary_path.write_text(f"{host}:{port} http://{host}:{jobs_port}\n")
            temporary_path.replace(address_path)
            return
        time.sleep(0.2)


if __name__ == "__main__":
    main()
