"""`submit`, `logs` and `stop`: running a search as a job on a cluster."""

import json
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from uuid import uuid4

from cluster import ClusterError
from cluster.jobs import RayJob
from data_prep.errors import InputError
from search.errors import SearchError
from search.execution.runtime_env import PACKAGE_PATHS, list_requirements
from search.spec.load import SpecSource, load_spec
from search.spec.schema import Spec
from search.storage.lease import read_live_heartbeat
from search.storage.run_directory import RunDirectory
from search.tasks.base import find_dataset

STOP_TIMEOUT_SECONDS = 120


def submit(
    spec: SpecSource,
    data: str | Path,
    out: str | Path,
    overrides: Sequence[str] = (),
    *,
    address: str,
    trust_code: bool = False,
) -> str:
    """Submit `run` as a cluster job with this installation's code. Return its id without waiting.

    Args:
        spec: a preset name, a YAML file, or a mapping with the same keys.
        data: a prepared dataset, as an `s3://` URI or a path shared by this machine and all nodes.
        out: the run directory, with the same requirement as `data`.
        overrides: `KEY=VALUE` overrides of `spec`.
        address: the URL of the Ray Jobs API, `http://HOST:8265`.
        trust_code: allow the Python code in the spec, or in the models in `out`, to run.
    """
    loaded_spec = load_spec(spec, overrides, trust_code=trust_code)
    run_directory = RunDirectory(out)
    dataset_location = find_dataset(loaded_spec, data)
    run_directory.read_existing_manifest()
    run_directory.require_trusted_weights(loaded_spec, trust_code)
    job = RayJob(address, f"amr-search-{uuid4().hex[:12]}")
    job.get_state()  # Detects an invalid address or token before anything is written.
    previous_job = run_directory.read_submitted_job()
    if read_live_heartbeat(run_directory) or (
        previous_job and previous_job.address == address and previous_job.is_active()
    ):
        raise InputError(f"A search is running in '{run_directory.root}' already.")
    run_directory.job.write(json.dumps(vars(job)))
    command = ["python", "-m", "search", "run", "spec.yaml", f"--data={dataset_location}"]
    command += [f"--out={run_directory.root}", "--address=auto", f"--job={job.id}"]
    if trust_code:
        command.append("--trust-code")
    job.submit_command(
        command, PACKAGE_PATHS, {"spec.yaml": loaded_spec.to_yaml()}, list_requirements()
    )
    return job.id


def load_job_spec(spec: str, run_directory: str, job_id: str) -> Spec:
    """Load a job's spec, after checking that the head node sees the submitter's run directory."""
    job = RunDirectory(run_directory).read_submitted_job()
    if job is None or job.id != job_id:
        raise ClusterError(
            f"The cluster's '{run_directory}' is not the directory that the submitting machine "
            "sees. Use shared storage or S3."
        )
    loaded_spec = load_spec(spec, trust_code=True)  # `submit` already checked trust.
    # Another node on this machine may delete the job's working directory, to unpack it again.
    os.chdir("/")
    return loaded_spec


def logs(run: str | Path, follow: bool = False) -> Iterator[str]:
    """Yield the output of a submitted search.

    Args:
        run: the run directory, as a path or an `s3://` URI.
        follow: stream until the job ends, and raise `SearchError` unless it succeeded.
    """
    job = RunDirectory(run).read_submitted_job()
    if job is None:
        raise InputError(f"'{run}' was not started by submit, so its output is where it was run.")
    yield from job.stream_logs(follow)
    if follow and (state := job.get_state()) != "succeeded":
        raise SearchError(f"The job {job.id} has {state}.")


def stop(run: str | Path) -> bool:
    """Stop a search, however it was started, and return whether it was running.

    Args:
        run: the run directory, as a path or an `s3://` URI.
    """
    run_directory = RunDirectory(run)
    if job := run_directory.read_submitted_job():
        # If the cluster is unreachable, a file in the run directory signals the driver instead.
        try:
            if job.is_active():
                job.stop_and_wait()
                return True
        except ClusterError:
            if not read_live_heartbeat(run_directory):
                raise
    else:
        run_directory.read_manifest()
    if not read_live_heartbeat(run_directory):
        return False
    run_directory.stop_request.write("")
    deadline = time.monotonic() + STOP_TIMEOUT_SECONDS
    while read_live_heartbeat(run_directory):
        if time.monotonic() > deadline:
            raise SearchError(
                f"The search was asked to stop {STOP_TIMEOUT_SECONDS} s ago, and still runs."
            )
        time.sleep(0.3)
    return True
