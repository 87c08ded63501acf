"""Setup of the controller for a new or resumed run."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from search.loggers.base import Logger
from search.loggers.leaderboard import LeaderboardLogger
from search.loggers.optuna_journal import OptunaLogger
from search.loggers.tensorboard import TensorBoardLogger
from search.results.run_results import RunResults
from search.storage.lease import Lease
from search.storage.manifest import RunManifest, Usage
from search.storage.resume import discard_stale_files, resume_run
from search.storage.run_directory import KEY_PATTERN, RunDirectory
from search.study.controller import SearchController
from search.study.group_study import GroupStudy
from search.study.studies import build_studies
from search.study.time_budget import TimeBudget
from search.tasks.base import Task
from search.trial import TrialResult


@contextmanager
def open_search(
    manifest: RunManifest,
    task: Task,
    lease: Lease,
    start_time: float,
    is_finishing: bool,
    trust_code: bool = False,
) -> Iterator[SearchController]:
    """Yield a controller. On any exit, save the logs, the leaderboard and the elapsed time.

    Args:
        manifest: the manifest of the requested search.
        task: the task whose trials are run.
        lease: the held lease on the run directory.
        start_time: the `time.monotonic` value at which this command started.
        is_finishing: start no more trials, and select winners among the complete ones.
        trust_code: load stored models that contain code other than the spec's.
    """
    run_directory = lease.run_directory
    trusted_spec = manifest.spec
    manifest, records = resume_run(run_directory, manifest)
    run_directory.require_trusted_weights(trusted_spec, trust_code)
    spec = manifest.spec
    usage = run_directory.read_usage()
    task.spec = spec  # Includes the plugin classes that only earlier trials used.
    keys_with_weights = set(
        filter(run_directory.has_weights, run_directory.weights.list_names(KEY_PATTERN))
    )
    studies = build_studies(spec, records, usage.cut_short, keys_with_weights)
    time_budget = TimeBudget(
        None if is_finishing else spec.budget_seconds, usage.seconds, start_time
    )
    _close_if_ending(studies, usage, time_budget, is_finishing)
    _count_earlier_tests(run_directory, studies, usage)
    usage.previous_results = _find_previous_results(run_directory, studies) if records else {}
    previous_keys = {*usage.previous_results, *usage.previous_results.values()}
    if records:
        run_directory.write_usage(usage)

    # Delete stale files before writing the new spec, which may reopen groups.
    outside_keys = {record.key for record in records if record.params not in spec.search_space}
    decided_keys = {study.result_key for study in studies if study.testable_winner}
    decided_keys &= keys_with_weights  # An ensemble without weights is selected and tested again.
    retained_keys = (study.get_retained_keys() for study in studies)
    discard_stale_files(
        run_directory,
        weight_keys=outside_keys.union(
            decided_keys, previous_keys, usage.ensembles.values(), *retained_keys
        ),
        test_keys=outside_keys.union(decided_keys, usage.previous_results.values()),
        ended_keys=[key for study in studies for key in study.records],
    )
    run_directory.write_manifest(manifest)
    with ExitStack() as stack:
        loggers = _create_loggers(stack, run_directory, manifest, records)
        ended_records = (record for study in studies for record in study.records.values())
        for record in sorted(ended_records, key=lambda record: record.index):
            for logger in loggers:
                logger.on_resume(record)

        def flush_loggers() -> None:
            for logger in loggers:
                logger.flush()

        controller = SearchController(
            manifest, task, run_directory, studies, loggers, usage, time_budget
        )
        controller.save_usage()
        stack.callback(controller.save_usage)
        stack.callback(flush_loggers)
        with lease.sync_in_background(flush_loggers):
            yield controller


def _close_if_ending(
    studies: list[GroupStudy], usage: Usage, time_budget: TimeBudget, is_finishing: bool
) -> None:
    has_untried = any(study.untried_count for study in studies)
    if is_finishing or time_budget.get_trial_seconds_left(0) <= 0:
        for study in studies:
            study.close()
        reason = (usage.ended_by or "finish") if is_finishing else "time_budget"
        usage.ended_by = reason if has_untried else None
        queued_keys = {trial.key for study in studies for trial in study.get_queued_trials()}
        usage.cut_short = [trial for trial in usage.cut_short if trial.key in queued_keys]
    else:
        usage.ended_by = None
        usage.cut_short = []
        usage.untried = []
        usage.untried_count = 0


def _find_previous_results(
    run_directory: RunDirectory, studies: list[GroupStudy]
) -> dict[str, str]:
    """Return the result key by winner key, for tested groups that now need another test."""
    results = RunResults(run_directory)  # Its manifest is still that of the previous start.
    space = studies[0].space
    studies_by_name = {study.name: study for study in studies}
    previous_winners: dict[str, TrialResult] = {}
    for winner in results.winners.values():
        result_key = results.result_keys[winner.key]
        study = studies_by_name.get(space.get_group_name(winner.params))
        if study is None or results.scores[winner.key] is None:
            continue
        is_current = study.testable_winner and study.result_key == result_key
        if (
            not is_current
            and run_directory.has_weights(winner.key)
            and run_directory.has_weights(result_key)
        ):
            previous_winners[study.name] = winner
    return {winner.key: results.result_keys[winner.key] for winner in previous_winners.values()}


def _count_earlier_tests(
    run_directory: RunDirectory, studies: list[GroupStudy], usage: Usage
) -> None:
    """Count tests that are on disk but not in `usage`, after a killed driver or an old release."""
    test_file_names = set(run_directory.tests.list_names(rf"{KEY_PATTERN}\.json"))
    for study in studies:
        if study.best_trial and f"{study.result_key}.json" in test_file_names:
            usage.tests.setdefault(study.name, 1)


def _create_loggers(
    stack: ExitStack, run_directory: RunDirectory, manifest: RunManifest, records: list[TrialResult]
) -> list[Logger]:
    locations = run_directory.tensorboard, run_directory.optuna
    events_directory, journal_directory = (
        stack.enter_context(location.open_local_directory(download=False)) for location in locations
    )
    leaderboard_logger = LeaderboardLogger(run_directory, manifest, records)
    stack.callback(leaderboard_logger.write)
    return [
        TensorBoardLogger(run_directory, manifest, events_directory),
        OptunaLogger(run_directory, manifest, journal_directory),
        leaderboard_logger,
    ]
