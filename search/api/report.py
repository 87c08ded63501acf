"""`report`: a run as one HTML page."""

from pathlib import Path

from data_prep.errors import InputError
from data_prep.io.generated_file import GeneratedFile
from data_prep.io.location import resolve_location
from search.reports.run_report import build_run_report
from search.results.run_results import RunResults
from search.storage.run_directory import REPORT_DESCRIPTION


def report(run: str | Path, out: str | Path | None = None, *, trust_code: bool = False) -> str:
    """Write a run's report, during or after the run, and return its path or URI.

    An existing file is replaced only if it is an unmodified report.

    Args:
        run: the run directory, as a path or an `s3://` URI.
        out: the HTML file to write; by default `report.html` in the run directory.
        trust_code: allow a plugin metric to run, so that the report has its confidence interval.
    """
    results = RunResults(run)
    location = results.run_directory.report if out is None else resolve_location(out)
    if Path(location.address).is_dir():
        raise InputError(f"'{location}' is a directory; --out must name an HTML file.")
    report_file = GeneratedFile(location, REPORT_DESCRIPTION)
    if out is not None:
        report_file.require_replaceable()
    if warning := report_file.write(build_run_report(results, trust_code).render_html()):
        print(warning)
    return location.address
