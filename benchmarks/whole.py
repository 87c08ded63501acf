"""Run every preset end to end, with all its groups, on small simulated cohorts.

Each is submitted to two nodes, stopped once and submitted again. It needs SeaweedFS's `weed`.
"""

import argparse
import time
from contextlib import ExitStack
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import search
from benchmarks.cohorts import CACHE_DIRECTORY
from benchmarks.common import print_table
from cluster.environment import set_environment_variables
from data_prep import prepare_icu, prepare_table, simulate_icu
from data_prep.io.location import resolve_location
from data_prep.simulate.instrument import simulate_spectrum
from data_prep.simulate.population import sample_isolates, sample_results
from data_prep.spectra.preprocess import preprocess_spectrum
from search.results.run_results import RunResults
from tests.processes import Cluster, wait_until
from tests.seaweed import serve_bucket

BIN_COUNT = 100
SPECTRA_COHORTS = {
    "few": (150, "A", 1),
    "lab": (900, "A", 2),
    "others": (2600, "BC", 3),
    "elsewhere": (2600, "CD", 95),
}
"""Each cohort's size, sites and seed."""
LEARNING_RATE_OVERRIDE = "space.lr=[1e-4,1e-3]"
ONE_STEP = ["space.max_epochs=1", "space.batching=spectra", "space.checks_per_epoch=1"]
REDUCED_ICU_OVERRIDES = ["space.hidden=5", "space.max_epochs=2", "space.alpha=0.8", "space.gamma=1"]
REDUCED_PRESETS = {
    "best": ("few", ["trials=9", "time_budget=none", "folds=2", "space.max_epochs=5"]),
    "quick": ("lab", ["space.max_epochs=5"]),
    "recommender": ("few", [LEARNING_RATE_OVERRIDE, *ONE_STEP]),
    "drug-branches": ("few", [LEARNING_RATE_OVERRIDE, *ONE_STEP]),
    "wide": ("few", ["space.max_epochs=2"]),
    "species": ("lab", ["space.max_epochs=2"]),
    "baselines": (
        "few",
        [LEARNING_RATE_OVERRIDE, "space.max_epochs=2", "space.C=[0.1,10]", "space.trees=[25,50]"],
    ),
    "transfer": ("others", [LEARNING_RATE_OVERRIDE, "space.max_epochs=2"]),
    "icu": ("icu", ["space.max_epochs=4"]),
    "icu-best": ("icu", ["trials=7", "time_budget=none", "space.max_epochs=4"]),
    "icu-paper": ("icu", REDUCED_ICU_OVERRIDES),
}
"""Each preset's cohort, and overrides that shorten trials or reduce the grid. All groups remain."""
PRESETS = [
    path.name.removesuffix(".yaml") for path in files("search").joinpath("presets").iterdir()
]


def get_cohort_path(name: str) -> Path:
    if ((output_directory := CACHE_DIRECTORY / f"whole-{name}") / "manifest.json").exists():
        return output_directory
    with TemporaryDirectory() as directory:
        if name == "icu":
            prepare_icu(simulate_icu(directory, n=500), output_directory)
            return output_directory
        isolate_count, sites, seed = SPECTRA_COHORTS[name]
        isolates = sample_isolates(isolate_count, [f"DRIAMS-{site}" for site in sites], seed)
        isolate_rows = isolates[["site", "species", "lineage"]].itertuples()
        spectra = (
            preprocess_spectrum(*simulate_spectrum(seed, *isolate), "driams")
            for isolate in isolate_rows
        )
        rows = np.array([spectrum.reshape(BIN_COUNT, -1).sum(1) for spectrum in spectra])
        features = pd.DataFrame(rows, pd.Index(isolates["code"], name="id")).add_prefix("bin")
        labels = isolates[["code", "site", "species", "patient"]].join(
            sample_results(isolates, seed)
        )
        features.to_parquet(features_path := Path(directory, "features.parquet"))
        labels.assign(simulated=1).to_csv(labels_path := Path(directory, "labels.csv"), index=False)
        prepare_table(features_path, labels_path, output_directory, intermediate="resistant")
    return output_directory


def get_source_model() -> Path:
    if not (export_directory := CACHE_DIRECTORY / "whole-source").exists():
        with TemporaryDirectory() as run_directory:
            spec = {"space": {"size": "S", "batching": "spectra", "max_epochs": 5}, "seeds": 1}
            search.run(spec, get_cohort_path("lab"), run_directory, in_process=True, quiet=True)
            search.export(run_directory, export_directory)
    return export_directory


def get_reduced_case(preset: str, source: object) -> tuple[Path, list[str]]:
    cohort_name, overrides = REDUCED_PRESETS[preset]
    source_overrides = [f"source={source}"] if preset == "transfer" else []
    return get_cohort_path(cohort_name), [
        *overrides,
        *source_overrides,
        "seeds=1",
        "resources.cpus=1",
    ]


def run_submitted_preset(
    preset: str, cluster: Cluster, source: str, directory: Path
) -> list[object]:
    (dataset_path, overrides) = get_reduced_case(preset, source)
    run_directory = directory / preset
    start = time.perf_counter()
    search.submit(preset, dataset_path, run_directory, overrides, address=cluster.url)
    wait_until(
        lambda: (
            any(run_directory.glob("trials/*.json"))
            or search.status(run_directory).state != "running"
        ),
        600,
    )
    search.stop(run_directory)
    modified_times = {path: path.stat().st_mtime_ns for path in run_directory.glob("trials/*.json")}
    search.submit(preset, dataset_path, run_directory, overrides, address=cluster.url)
    log_lines = []
    try:
        log_lines.extend(search.logs(run_directory, follow=True))
    except search.SearchError as error:
        raise SystemExit(f"{''.join(log_lines)}\n{error}") from None
    best_table = search.export(run_directory, directory / f"{preset}-export")
    results = RunResults(run_directory)
    assert results.get_status().state == "finished" and (run_directory / "report.html").exists()
    assert all(
        path.stat().st_mtime_ns == modified_time for path, modified_time in modified_times.items()
    )
    assert set(results.winners) == set(results.space.groups)
    assert best_table.filter(like="test_").notna().any(axis=1).all()
    counts = (
        len(results.winners),
        len(results.manifest.skipped),
        len(results.records),
        len(modified_times),
    )
    return [preset, *counts, f"{time.perf_counter() - start:.0f} s"]


def run_on_two_nodes(presets: list[str]) -> None:
    with ExitStack() as stack:
        directory = Path(stack.enter_context(TemporaryDirectory()))
        (storage_directory := directory / "s3").mkdir()
        source = f"{stack.enter_context(serve_bucket(storage_directory))}/source"
        resolve_location(source).upload_directory(get_source_model())
        cluster = stack.enter_context(Cluster(directory))
        stack.enter_context(set_environment_variables({"RAY_AUTH_TOKEN": cluster.token}))
        cluster.add_node()
        cluster.add_node()
        print_table(
            "On simulated data, with two nodes of one core each",
            ["Preset", "Groups", "Too small", "Trials", "Ended before the stop", "Time"],
            (run_submitted_preset(preset, cluster, source, directory) for preset in presets),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PRESETS, default=sorted(PRESETS))
    run_on_two_nodes(parser.parse_args().only)


if __name__ == "__main__":
    main()
