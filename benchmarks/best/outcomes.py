"""Run each method once on a cohort. Outcomes are cached in benchmarks/cache/outcomes."""

import pickle
import subprocess
import time
from contextlib import closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from benchmarks.best import peers
from benchmarks.cohorts import CACHE_DIRECTORY
from benchmarks.common import RUN_COMMAND, measure_command, measure_seconds
from data_prep import Dataset, simulate_maldi

SAMPLE_SECONDS = 15, 30, 60, 120, 300, 600
BUDGET_SECONDS = 120, 600
BEST = "best"
PEERS = {
    "forest": peers.run_default_forest,
    "optuna": peers.run_optuna_lightgbm,
    "autogluon": peers.run_autogluon,
    "autogluon-best": peers.run_autogluon_best_quality,
    "maldi-nn": peers.run_maldi_nn,
}


class Outcome(NamedTuple):
    seconds: float
    logits: np.ndarray
    """For the test labels, in the dataset's order."""
    metadata: dict[str, float]


OutcomesByBudget = dict[int, Outcome]
"""Keyed by the method's time budget in seconds."""


def load_outcomes(cohort: str) -> dict[str, OutcomesByBudget]:
    paths = {method: _get_cache_path(cohort, method) for method in (BEST, *PEERS)}
    return {name: pickle.loads(path.read_bytes()) for name, path in paths.items() if path.exists()}


def measure_method(cohort: str, dataset: Dataset, method: str, max_budget: int) -> None:
    outcomes = (
        _measure_best_preset(dataset, max_budget)
        if method == BEST
        else _measure_peer(dataset, method, max_budget)
    )
    _get_cache_path(cohort, method).parent.mkdir(exist_ok=True)
    _get_cache_path(cohort, method).write_bytes(pickle.dumps(outcomes))


def _get_cache_path(cohort: str, method: str) -> Path:
    return CACHE_DIRECTORY / "outcomes" / f"{cohort}.{method}.pickle"


def _measure_peer(dataset: Dataset, method: str, max_budget: int) -> OutcomesByBudget:
    """One run covers all of `SAMPLE_SECONDS`, unless the peer's schedule depends on its budget."""
    training_data = peers.PeerData(dataset)
    outcomes = _sample_predictions(training_data, method, max_budget)
    min_budget = BUDGET_SECONDS[0]
    time_limits = {
        peers.compute_autogluon_time_limit(training_data, seconds)
        for seconds in (min_budget, max_budget)
    }
    if method == "autogluon" and len(time_limits) > 1 and not outcomes[min_budget].metadata:
        outcomes |= _sample_predictions(training_data, method, min_budget)
    return outcomes


def _sample_predictions(
    training_data: peers.PeerData, method: str, budget_seconds: int
) -> OutcomesByBudget:
    """Return the latest predictions at each of `SAMPLE_SECONDS`, with a 5% time tolerance."""
    with closing(PEERS[method](training_data, budget_seconds)) as updates:
        initial_outcome = Outcome(0, next(updates).copy(), {})
        outcomes = {
            sample_time: initial_outcome
            for sample_time in SAMPLE_SECONDS
            if sample_time <= budget_seconds
        }
        start = time.perf_counter()
        for logits in updates:
            if (elapsed_seconds := time.perf_counter() - start) > 1.05 * budget_seconds:
                return outcomes
            latest_outcome = Outcome(elapsed_seconds, logits.copy(), {})
            outcomes |= {
                sample_time: latest_outcome
                for sample_time in outcomes
                if elapsed_seconds <= 1.05 * sample_time
            }
            if elapsed_seconds > budget_seconds:
                return outcomes
    final_outcome = outcomes[budget_seconds]
    return {
        budget: Outcome(outcome.seconds, outcome.logits, {"finished": 1})
        if outcome is final_outcome
        else outcome
        for budget, outcome in outcomes.items()
    }


def _measure_best_preset(dataset: Dataset, max_budget: int) -> OutcomesByBudget:
    """Time the `run` command. The largest budget resumes the 120-second run."""
    from search.results.run_results import RunResults
    from search.results.winners import get_tested_winners

    outcomes = {}
    elapsed_by_run = {}
    with TemporaryDirectory() as directory:
        budgets = 60 if len(dataset.spectra) > 10_000 else 30, *BUDGET_SECONDS
        for budget in (seconds for seconds in budgets if seconds <= max_budget):
            run_directory = Path(directory, str(min(budget, BUDGET_SECONDS[0])))
            start_time = time.time()
            usage = measure_command(
                [
                    *RUN_COMMAND,
                    BEST,
                    "--data",
                    dataset.path,
                    "--out",
                    run_directory,
                    f"time_budget={budget}s",
                ]
            )
            results = RunResults(run_directory)
            elapsed_by_run[run_directory] = elapsed_by_run.get(run_directory, 0) + usage.seconds
            (winner,) = get_tested_winners(results, "is_routed")
            (scores,) = filter(None, results.scores.values())
            metadata = scores.facts | {"trials": len(results.records), "bytes": usage.total_bytes}
            metadata["first"] = (
                min(record.started + record.seconds for record in results.records) - start_time
            )
            if budget == max_budget and dataset.manifest.recipe != "table":
                metadata |= _time_result_commands(dataset, run_directory, Path(directory))
            outcomes[budget] = Outcome(
                elapsed_by_run[run_directory], winner.predictions.ensemble, metadata
            )
    return outcomes


def _time_result_commands(
    dataset: Dataset, run_directory: Path, directory: Path
) -> dict[str, float]:
    """Return the seconds that each command takes on `run_directory`, start-up included."""
    raw_directory = (
        simulate_maldi(directory / "raw", n=1000, sites=["B"], stage="raw") / "DRIAMS-B/raw"
    )
    model_directory = directory / "export"
    species = ["--species", "Escherichia coli"]
    commands = {
        "report": ["report", run_directory],
        "export": ["export", run_directory, "--out", model_directory],
        "predict 1": ["predict", model_directory, next(raw_directory.rglob("*.txt")), *species],
        "predict 1,000": [
            "predict",
            model_directory,
            raw_directory,
            *species,
            "--out",
            directory / "calls.csv",
        ],
        "explain": [
            "explain",
            model_directory,
            "--data",
            dataset.path,
            "--out",
            directory / "peaks",
        ],
    }
    run_quietly = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)
    timings = {
        name: measure_seconds(partial(run_quietly, [*RUN_COMMAND[:-1], *arguments]))
        for name, arguments in commands.items()
    }
    return timings | {"report MB": (run_directory / "report.html").stat().st_size / 1e6}
