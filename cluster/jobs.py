"""Submitting, following and stopping a job through Ray's Jobs API."""

import shlex
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from cluster.connectivity import TOKEN_HINT, require_listening
from cluster.environment import set_environment_variables
from cluster.errors import ClusterError
from cluster.isolation import OFFLINE_VARIABLES
from cluster.ray_internals import NotFoundError, create_jobs_client

POLL_SECONDS = 1
STOP_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class RayJob:
    address: str
    id: str

    def submit_command(
        self,
        command: Sequence[str],
        package_paths: Sequence[Path],
        files: Mapping[str, str],
        requirements: Sequence[str],
    ) -> None:
        """Run `command` on the head, in a working directory with `package_paths` and `files`."""
        check_command = ["python", "-m", "cluster.requirements", *requirements]
        variables = OFFLINE_VARIABLES | {
            "RAY_JOB_STOP_WAIT_TIME_S": str(STOP_TIMEOUT_SECONDS),
            "PYTHONUNBUFFERED": "1",
        }
        with TemporaryDirectory() as working_directory, self._open_client() as client:
            for package_path in package_paths:
                ignore_filter = shutil.ignore_patterns("__pycache__")
                shutil.copytree(
                    package_path, Path(working_directory, package_path.name), ignore=ignore_filter
                )
            for name, text in files.items():
                Path(working_directory, name).write_text(text, "utf-8")
            client.submit_job(
                entrypoint=f"{shlex.join(check_command)} && exec {shlex.join(command)}",
                submission_id=self.id,
                runtime_env={"working_dir": working_directory, "env_vars": variables},
            )

    def get_state(self) -> str:
        """Return pending, running, succeeded, failed or stopped; unknown for a missing job."""
        with self._open_client() as client:
            try:
                return str(client.get_job_status(self.id)).lower()
            except NotFoundError:
                return "unknown"

    def is_active(self) -> bool:
        return self.get_state() in ("pending", "running")

    def stream_logs(self, follow: bool = False) -> Iterator[str]:
        offset = 0
        is_active = True
        while is_active:
            is_active = follow and self.is_active()
            with self._open_client() as client:
                log_text = client.get_job_logs(self.id)
            yield log_text[offset:]
            offset = len(log_text)
            if is_active:
                time.sleep(POLL_SECONDS)

    def stop_and_wait(self) -> None:
        with self._open_client() as client:
            client.stop_job(self.id)
        while self.is_active():
            time.sleep(POLL_SECONDS / 4)

    @contextmanager
    def _open_client(self) -> Iterator[Any]:
        if not self.address.startswith(("http://", "https://")):
            raise ClusterError(f"{self.address} is not the Jobs API's address, http://HOST:8265.")
        require_listening(self.address)
        from ray.exceptions import AuthenticationError

        try:
            # An address in the environment would otherwise override `self.address`.
            with set_environment_variables({"RAY_API_SERVER_ADDRESS": self.address}):
                yield create_jobs_client(self.address)
        except AuthenticationError:
            raise ClusterError(
                f"Ray at {self.address} requires an authentication token. {TOKEN_HINT}"
            ) from None
        except (OSError, RuntimeError, ValueError, KeyError) as error:
            cause = str(error).strip().splitlines()[-1]
            raise ClusterError(f"The Jobs API at {self.address} failed: {cause}") from None
