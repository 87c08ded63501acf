"""The parts of the GPU benchmark. Each raises on failure, and returns a summary otherwise."""

import json
import os
import secrets
from collections import Counter
from contextlib import ExitStack
from itertools import combinations
from pathlib import Path
from statistics import fmean

import numpy as np

from benchmarks.cohorts import get_driams_sized_cohort, get_icu_cohort
from benchmarks.common import get_active_seconds
from benchmarks.gpu.commands import PartConfig, kill_processes
from cluster.isolation import LOOPBACK_VARIABLES
from search.results.run_results import RunResults
from search.trial import TrialResult

MORGAN_GROUP = ["space.embedder=morgan", "space.size=M"]
SHORT_SEARCH = [*MORGAN_GROUP, "space.lr=[1e-4,2e-4,5e-4,1e-3]", "space.max_epochs=1"]
SHORT_SEARCH += ["pruning=none"]


def prepare_data(config: PartConfig) -> str:
    code = (
        "from benchmarks.cohorts import *; "
        f"get_driams_sized_cohort({config.scale}); get_icu_cohort(0)"
    )
    config.run_python("-c", code)
    return "Simulated once, and cached"


def run_cuda_tests(config: PartConfig) -> str:
    paths = ["tests/amr_models/test_cuda.py", "tests/amr_models/training/test_kernels.py"]
    config.run_python("-m", "pytest", "-q", *paths)
    return config.log_path.read_text().splitlines()[-1]


def search_best(config: PartConfig) -> str:
    config.run_python(*build_search_arguments(config, "best", "time_budget=60s"))
    return summarise_run(config)


def search_icu(config: PartConfig) -> str:
    # Without this setting the ICU's networks train on the CPU.
    overrides = ["resources.gpus=0.25"] if config.uses_gpu else []
    config.run_python(*build_search_arguments(config, "icu", "space.hidden=7", *overrides))
    return summarise_run(config)


def search_recommender_group(config: PartConfig) -> str:
    config.run_python(*build_search_arguments(config, "recommender", *MORGAN_GROUP))
    return summarise_run(config)


def search_all_embedders(config: PartConfig) -> str:
    overrides = ["space.size=M", "space.lr=5e-4", "space.max_epochs=1"]
    config.run_python(*build_search_arguments(config, "recommender", *overrides))
    return summarise_run(config)


def kill_and_resume(config: PartConfig) -> str:
    """Kill the driver and Ray when one trial has ended and another has a checkpoint."""
    overrides = [*SHORT_SEARCH, "checkpoint_seconds=0.5", "resources.concurrency=1"]
    arguments = build_search_arguments(config, "recommender", *overrides)

    def list_keys(pattern: str) -> set[str]:
        return {path.stem for path in config.run_directory.glob(pattern)}

    def list_interrupted_keys() -> set[str]:
        return list_keys("checkpoints/[!.]*.npz") - list_keys("trials/*.json")

    with config.start_python(*arguments) as driver:
        config.wait_until(
            lambda: (
                driver.poll() is not None
                or (list_keys("trials/*.json") and list_interrupted_keys())
            )
        )
        kill_processes([driver, *driver.children(recursive=True)])
    modified_times = {
        path: path.stat().st_mtime_ns for path in config.run_directory.glob("trials/*.json")
    }
    checkpoint_values = {
        key: read_checkpoint_values(config.run_directory / f"checkpoints/{key}.npz")
        for key in list_interrupted_keys()
    }
    assert checkpoint_values, "No trial had a checkpoint when the driver was killed."
    config.run_python(*arguments)
    assert all(path.stat().st_mtime_ns == before for path, before in modified_times.items())
    records = {record.key: record for record in RunResults(config.run_directory).records}
    for key, expected_values in checkpoint_values.items():
        record = records[key]
        assert record.values[: len(expected_values)] == expected_values
        # Only a resumed trial has trained for longer than its last worker ran it.
        end_time = (config.run_directory / f"trials/{key}.json").stat().st_mtime
        assert record.seconds > end_time - record.started, f"Trial {key} started again."
    return (
        f"{summarise_run(config)}; at the kill, {len(modified_times)} had ended and "
        f"{len(checkpoint_values)} had a checkpoint"
    )


def search_on_two_nodes(config: PartConfig) -> str:
    """Each node has one core and the same GPU, so concurrent trials are on different nodes."""
    address_path = config.output_directory / "address"
    env = os.environ | LOOPBACK_VARIABLES | {"RAY_AUTH_TOKEN": secrets.token_hex(16)}
    node = ["-m", "cluster.node", "--host", "127.0.0.1", "--memory-mb", 16000]
    node += ["--cpus", 1, "--gpus", int(config.uses_gpu)]
    with ExitStack() as stack:
        head = stack.enter_context(config.start_python(*node, "--head", address_path, env=env))
        config.wait_until(lambda: address_path.exists() or head.poll() is not None)
        stack.enter_context(config.start_python(*node, "--join", address_path, env=env))
        address = address_path.read_text().split()[0]
        config.run_python("-m", "cluster.wait", address, 2, env=env)
        arguments = build_search_arguments(config, "recommender", *SHORT_SEARCH)
        config.run_python(*arguments, "--address", address, env=env)
    records = RunResults(config.run_directory).records
    assert any(are_concurrent(*pair) for pair in combinations(records, 2)), "One node was idle."
    return summarise_run(config)


def are_concurrent(first: TrialResult, second: TrialResult) -> bool:
    first_end = first.started + first.seconds
    second_end = second.started + second.seconds
    return max(first.started, second.started) < min(first_end, second_end)


def read_checkpoint_values(path: Path) -> list[float]:
    """The checkpoint's part of the curve that `TrialResult.values` holds."""
    with np.load(path) as arrays:
        checks = json.loads(str(arrays["facts"]))[0]
    return [fmean(check["best"]) for check in checks]


def build_search_arguments(config: PartConfig, preset: str, *overrides: str) -> list[object]:
    dataset = get_icu_cohort(0) if preset == "icu" else get_driams_sized_cohort(config.scale)
    # A later value replaces an earlier one with the same key.
    by_key = {override.partition("=")[0]: override for override in (*overrides, *config.overrides)}
    paths = ["--data", dataset.path, "--out", config.run_directory]
    return ["-m", "search", "run", preset, *by_key.values(), *paths]


def summarise_run(config: PartConfig) -> str:
    results = RunResults(config.run_directory)
    records = results.records
    assert results.get_status().state == "finished"
    assert (config.run_directory / "report.html").exists()
    errors = [record.error_summary for record in records if record.state == "failed"]
    assert not errors, f"Trials failed: {errors}"
    device_counts = Counter(record.device for record in records)
    assert device_counts["cuda"] or not config.uses_gpu, "No trial ran on the GPU."
    step_count = sum(record.steps for record in records if record.device == "cuda")
    return (
        f"{len(records)} trials, {device_counts['cuda']} on the GPU with {step_count:,} "
        f"fit-steps; {get_active_seconds(config.run_directory):.0f} s from the first to the last"
    )


PARTS = {
    "data": (prepare_data, 120),
    "tests": (run_cuda_tests, 180),
    "best": (search_best, 150),
    "icu": (search_icu, 120),
    "recommender": (search_recommender_group, 120),
    "embedders": (search_all_embedders, 180),
    "resume": (kill_and_resume, 120),
    "nodes": (search_on_two_nodes, 120),
}
"""Each part's function, and its timeout in seconds."""
