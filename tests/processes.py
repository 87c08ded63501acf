"""Helpers that start real processes on loopback, and terminate only those."""

import os
import secrets
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[1]


def wait_until(condition, timeout_seconds=600):
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"condition was still false after {timeout_seconds} s"
        time.sleep(0.1)
    return result


def list_process_tree(process):
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(process.pid)
        return [parent, *parent.children(recursive=True)]
    return []


def filter_running(processes):
    def is_alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return [process for process in processes if is_alive(process)]


def kill_processes(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


class Cluster:
    """Nodes started as the Slurm template starts them, under a head that has no CPUs."""

    def __init__(self, directory, **variables):
        self.address_path = directory / "address"
        self.nodes = []
        self.token = secrets.token_hex(16)
        self.env = os.environ | {"RAY_AUTH_TOKEN": self.token, "PYTHONPATH": str(ROOT)} | variables
        self.env |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        # A dead node is detected in seconds instead of a minute.
        self.env |= {"RAY_health_check_period_ms": "1000", "RAY_health_check_initial_delay_ms": "0"}

    def __enter__(self):
        self.start_node("--head", self.address_path, "--cpus", 0)
        wait_until(self.address_path.exists)
        self.address, self.url = self.address_path.read_text().split()
        return self

    def __exit__(self, *_):
        for node in reversed(self.nodes[:]):
            self.remove_node(node)

    def start_node(self, *options, prefix=()):
        command = [*prefix, sys.executable, "-m", "cluster.node", "--host", "127.0.0.1"]
        command += ["--memory-mb", "16000", *map(str, options)]
        self.nodes.append(subprocess.Popen(command, env=self.env, stdout=subprocess.DEVNULL))
        return self.nodes[-1]

    def add_node(self, cpus=1, gpus=0, prefix=()):
        node = self.start_node(
            "--join", self.address_path, "--cpus", cpus, "--gpus", gpus, prefix=prefix
        )
        wait_command = [sys.executable, "-m", "cluster.wait", self.address, str(len(self.nodes))]
        subprocess.run(wait_command, env=self.env, check=True)
        return node

    def remove_node(self, node, graceful=True):
        process_tree = list_process_tree(node)
        if graceful:
            node.terminate()
            with suppress(subprocess.TimeoutExpired):
                node.wait(20)
        kill_processes(process_tree)
        node.wait()
        self.nodes.remove(node)
