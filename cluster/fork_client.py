"""The process that Ray starts as a worker: python fork_client.py SOCKET SCRIPT [ARGUMENT...]

It asks the fork server to run the script, and exits when that worker does. It imports nothing
outside the standard library, so that it starts in milliseconds.
"""

import json
import os
import socket
import sys


def request_worker(socket_path: str, arguments: list[str]) -> None:
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            connection.connect(socket_path)
        except OSError:  # The server was killed. Ray would retry this command forever.
            os.execv(sys.executable, [sys.executable, *arguments])
        socket.send_fds(connection, [b"\0"], [0, 1, 2])
        connection.sendall(json.dumps([dict(os.environ), arguments]).encode() + b"\n")
        connection.recv(1)


if __name__ == "__main__":
    request_worker(sys.argv[1], sys.argv[2:])
