"""`status`: the progress of a search."""

from dataclasses import replace
from pathlib import Path

from cluster import ClusterError
from search.results.run_results import RunResults
from search.results.status import Status
from search.storage.run_directory import RunDirectory


def status(run: str | Path) -> Status:
    """Return the progress and best trials of a search, while it runs or afterwards.

    Args:
        run: the run directory, as a path or an `s3://` URI.
    """
    run_directory = RunDirectory(run)
    job = run_directory.read_submitted_job()
    has_started = job is None or run_directory.read_existing_manifest() is not None
    run_status = RunResults(run_directory).get_status() if has_started else Status("unfinished")
    if job is None or run_status.state == "running":
        return run_status
    try:
        job_state = job.get_state()
        if job_state in ("pending", "running"):
            return replace(run_status, state="running")
        details = (
            "".join(job.stream_logs()).strip().splitlines()[-1:] if job_state == "failed" else []
        )
    except ClusterError as error:
        job_state = "not to be found"
        details = [str(error)]
    if run_status.state == "finished" and job_state != "failed":
        return run_status
    return replace(
        run_status,
        problems=[" ".join([f"The job is {job_state}.", *details]), *run_status.problems],
    )
