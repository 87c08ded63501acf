"""A process that imports the workers' libraries once, and forks each worker of a private Ray.

It imports while the driver loads the data and starts Ray. A worker then starts in milliseconds,
where a new interpreter would import for seconds. The driver itself is never forked, because its
threads, OpenMP pools and CUDA context would not survive that.
"""

import gc
import importlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from cluster import ray_internals

CLIENT_SCRIPT = Path(__file__).with_name("fork_client.py")
# One argument sets `sys.path`, so that the server imports the same packages as the driver.
_BOOTSTRAP = (
    "import json, sys; sys.path[:], *arguments = json.loads(sys.argv[1]); "
    f"from {__name__} import serve_forever; serve_forever(*arguments)"
)


@contextmanager
def run_fork_server(
    socket_path: Path, preload_modules: Sequence[str], variables: Mapping[str, str]
) -> Iterator[list[str]]:
    """Start the server, and yield the command that replaces a worker's Python executable.

    Args:
        socket_path: the Unix socket to listen on. Its directory must be private to this user.
        preload_modules: the modules to import before the first fork.
        variables: environment variables that these modules read on import.
    """
    with socket.socket(socket.AF_UNIX) as listener:
        # Listening here lets clients connect while the server is still importing.
        listener.bind(str(socket_path))
        listener.listen()
        arguments = json.dumps([[*map(str, sys.path)], listener.fileno(), preload_modules])
        server = subprocess.Popen(
            [sys.executable, "-P", "-c", _BOOTSTRAP, arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
            # Thread pools must not exist at a fork. Each worker sizes its own.
            env={**os.environ, **variables, "OMP_NUM_THREADS": "1"},
            process_group=0,
        )
    with server:
        try:
            yield [sys.executable, "-I", "-S", str(CLIENT_SCRIPT), str(socket_path)]
        finally:
            server.kill()


def serve_forever(listener_descriptor: int, preload_modules: Sequence[str]) -> None:
    """Fork a worker for each connection, until the driver closes standard input."""
    listener = socket.socket(fileno=listener_descriptor)
    gc.disable()  # Imports create no garbage, and collections would take a tenth of their time.
    for module_name in ("ray", *preload_modules):
        with suppress(Exception):  # The worker that needs the module reports the error.
            importlib.import_module(module_name)
    gc.freeze()  # Collections in a worker would copy the pages that it shares with the others.
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # Ray treats a zombie as a live worker.
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as connection:
            if os.fork() == 0:
                listener.close()
                _become_worker(connection)
                return


def _become_worker(connection: socket.socket) -> None:
    """Take over the client's streams, environment and arguments, and run Ray's worker."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.setpgid(0, 0)  # Ray kills a worker's whole process group.
    for target_descriptor, descriptor in enumerate(socket.recv_fds(connection, 1, 3)[1]):
        os.dup2(descriptor, target_descriptor)
        os.close(descriptor)
    with connection.makefile() as request:
        variables, arguments = json.loads(request.readline())
    os.environ.clear()
    os.environ.update(variables)
    ray_internals.run_worker(arguments)
