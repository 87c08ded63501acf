"""`run` and `finish`: from a spec and a dataset to a finished run directory."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import TYPE_CHECKING
from uuid import uuid4

from rich.console import Console

from cluster.session import prepare_private_ray, require_cluster
from data_prep.errors import InputError
from data_prep.io.location import resolve_location
from search import __version__
from search.api.background_imports import import_in_background
from search.errors import SearchError
from search.execution.runtime_env import list_preload_modules
from search.reports.terminal import create_console, render_status
from search.results.run_results import RunResults, find_best_trials
from search.results.search_result import SearchResult
from search.spec.load import SpecSource, load_spec
from search.spec.schema import Spec
from search.spec.trust import require_trusted_run_spec
from search.storage.lease import Lease
from search.storage.manifest import RunManifest
from search.storage.run_directory import RunDirectory
from search.tasks.base import Task, open_task

if TYPE_CHECKING:
    from search.study.controller import SearchController

VERSIONED_LIBRARIES = ("numpy", "optuna", "ray", "rdkit", "torch")


def run(
    spec: SpecSource,
    data: str | Path,
    out: str | Path,
    overrides: Sequence[str] = (),
    *,
    address: str | None = None,
    in_process: bool = False,
    trust_code: bool = False,
    quiet: bool = False,
) -> SearchResult:
    """Run a search, or resume the search in `out`.

    Returns the final status, with the `leaderboard` and the Optuna `studies`.

    Args:
        spec: a preset name, a YAML file, or a mapping with the same keys. A mapping may contain
            classes instead of their names.
        data: a prepared dataset, as a path or an `s3://` URI.
        out: the run directory, as a path or an `s3://` URI.
        overrides: `KEY=VALUE` overrides of `spec`, such as `space.size=[S,M]` or `time_budget=10m`.
        address: the address of a running Ray cluster. By default a private Ray instance is started
            and stopped on this machine.
        in_process: run one trial at a time in this process, without Ray, for debugging.
        trust_code: allow the Python code in the spec, or in the models in `out`, to run.
        quiet: print nothing.

    Raises:
        InputError: `spec`, `data` or `out` is invalid.
        ClusterError: the nodes cannot run the search.
        SearchError: a trial failed, or a group has no complete trial.
    """
    start_time = time.monotonic()
    if in_process and address is not None:
        raise InputError("Give either --address or --in-process.")
    loaded_spec = load_spec(spec, overrides, trust_code=trust_code)
    run_directory = RunDirectory(out)
    console = create_console(quiet)
    results = _run_search(
        loaded_spec, data, run_directory, console, start_time, address, in_process, trust_code
    )
    _require_success(results)
    return SearchResult.read(results)


def finish(
    run: str | Path,
    data: str | Path | None = None,
    *,
    address: str | None = None,
    trust_code: bool = False,
    quiet: bool = False,
) -> SearchResult:
    """Select the winners of a stopped search from its completed trials, and test them.

    Args:
        run: the run directory, as a path or an `s3://` URI.
        data: the run's dataset, if it has moved.
        address: the address of a Ray cluster for the tests. By default they run in this process.
        trust_code: allow the Python code that the run references or stores to run.
        quiet: print nothing.
    """
    start_time = time.monotonic()
    results = RunResults(run)
    if not results.winners:
        raise InputError(f"No trial in '{run}' is complete, so no winner can be selected.")
    if (data := data or results.manifest.data) is None:
        raise InputError(f"'{run}' does not record where its dataset is. Give it with --data.")
    spec = results.spec
    require_trusted_run_spec(spec, run, trust_code)
    options = create_console(quiet), start_time, address, address is None, trust_code
    return SearchResult.read(
        _run_search(spec, data, results.run_directory, *options, finishing=True)
    )


def _run_search(
    spec: Spec,
    data: str | Path,
    run_directory: RunDirectory,
    console: Console,
    start_time: float,
    address: str | None,
    in_process: bool,
    trust_code: bool,
    finishing: bool = False,
) -> RunResults:
    run_directory.read_existing_manifest()  # Reject an invalid directory before any slow step.
    run_directory.log_message = console.print
    if address is not None:
        require_cluster(address)
    with ExitStack() as stack:
        prepared_ray = None
        if address is None and not in_process:
            prepared_ray = stack.enter_context(prepare_private_ray(list_preload_modules(spec)))
        task = stack.enter_context(open_task(spec, data))
        # These imports (Optuna and others) are slow, so they follow argument validation.
        from search.execution.local import execute_in_process
        from search.execution.on_ray import execute_on_ray
        from search.reports.progress import show_progress
        from search.study.setup import open_search

        lease = stack.enter_context(Lease(run_directory).acquire())
        manifest = _build_manifest(task, data)
        controller = stack.enter_context(
            open_search(manifest, task, lease, start_time, finishing, trust_code)
        )
        console.print(*task.notes, sep="\n")
        if controller.has_work:
            poll = stack.enter_context(show_progress(console, controller, lease))
            if in_process:
                execute_in_process(controller, poll)
            else:
                with _preload_report_during_tests(controller, poll) as preloading_poll:
                    execute_on_ray(address, prepared_ray, controller, preloading_poll)
    results = RunResults(run_directory)
    console.print(render_status(results.get_status()))
    if spec.entry.data.report:
        _write_report(results, console)
    return results


@contextmanager
def _preload_report_during_tests(
    controller: "SearchController", poll: Callable[[], None]
) -> Iterator[Callable[[], None]]:
    """Wrap `poll`. A test occupies one core, so the report's imports can use another."""
    from search.results.importance import MIN_TRIALS

    spec = controller.manifest.spec
    module_names = ["search.reports.run_report", spec.entry.data.report or "search.reports"]
    if spec.is_open_ended or (spec.trial_count or 0) >= MIN_TRIALS:
        module_names.append("optuna.importance")
    with import_in_background(module_names) as start_imports:

        def preload_and_poll() -> None:
            if controller.is_testing:
                start_imports()
            poll()

        yield preload_and_poll


def _build_manifest(task: Task, data: str | Path) -> RunManifest:
    cohort, methods = task.describe_data()
    return RunManifest(
        spec=task.spec,
        data_hash=task.content_hash,
        tags=task.tags | ({"data": "simulated"} if task.simulated else {}),
        notes=task.notes,
        versions={"amr-search": __version__} | _get_library_versions(),
        skipped=task.skipped,
        data=resolve_location(data).address,
        id=uuid4().hex[:12],
        cohort=cohort,
        methods=methods,
    )


def _get_library_versions() -> dict[str, str]:
    versions = {}
    for name in VERSIONED_LIBRARIES:
        with suppress(PackageNotFoundError):  # An in-process search does not need Ray.
            versions[name] = version(name)
    return versions


def _write_report(results: RunResults, console: Console) -> None:
    from search.reports.run_report import build_run_report

    page = build_run_report(results, trust_code=True)  # Runs only the metric of the validated spec.
    results.run_directory.publish_file(results.run_directory.report.name, page.render_html())
    summary_paragraphs = (block for block in page.sections[0].blocks if isinstance(block, str))
    console.print(
        "", *summary_paragraphs, f"The report is {results.run_directory.report}", sep="\n"
    )


def _require_success(results: RunResults) -> None:
    if failed_trials := sorted(results.failed_records, key=lambda record: record.index):
        raise SearchError(
            f"{len(failed_trials):,} of {len(results.records):,} trials failed. "
            "The same command retries them, and `amr-search finish` selects the winners without "
            f"them. {failed_trials[0].name}:\n{failed_trials[0].error}"
        )
    if results.is_finished:
        return
    if results.usage.ended_by:
        raise SearchError(
            f"No trial finished within {results.spec.time_budget}. The same command with a larger "
            "time_budget resumes the search. Fewer seeds or a smaller model finish sooner."
        )
    best_trials = find_best_trials(results.space, results.records)
    group = next(name for name in results.space.groups if name not in best_trials)
    first_trial = next(
        record for record in results.records if results.space.get_group_name(record.params) == group
    )
    raise SearchError(
        f"No trial completed in the group '{group}'. "
        f"{first_trial.name} {first_trial.state}:\n{first_trial.error}"
    )
