import subprocess
import sys
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.special import expit, logit

import search
from data_prep import prepare_table
from data_prep.simulate.instrument import simulate_spectrum
from data_prep.simulate.population import sample_isolates, sample_results
from data_prep.spectra.preprocess import preprocess_spectrum

CLI_COMMAND = [sys.executable, "-m", "search"]
SMALL_SPEC = {
    "space": {"size": "S", "lr": [1e-4, 1e-3, 1e-2], "batching": "spectra", "max_epochs": 10},
    "seeds": 2,
    "pruning": "none",
}
SMALL_ICU_SPEC = {"task": "icu", "space": {"hidden": 5, "loss": ["bce", "focal"]}, "seeds": 1}


def run_cli(*arguments, check=True, **options):
    process = subprocess.run(
        [*CLI_COMMAND, *map(str, arguments)], capture_output=True, text=True, **options
    )
    assert not check or process.returncode == 0, process.stdout + process.stderr
    return process


def simulate_tables(isolate_count, bin_count):
    isolates = sample_isolates(isolate_count, ["DRIAMS-A"], 0)
    rows = [
        preprocess_spectrum(*simulate_spectrum(0, index, *isolate_fields), "driams")
        .reshape(bin_count, -1)
        .sum(1)
        for index, *isolate_fields in isolates[["site", "species", "lineage"]].itertuples()
    ]
    features = pd.DataFrame(np.array(rows), pd.Index(isolates["code"], name="id")).add_prefix("bin")
    labels = isolates[["code", "species", "patient"]].join(sample_results(isolates, 0))
    split_names = np.array(["train", "train", "train", "val", "test", "test"])
    return features, labels.assign(
        split=split_names[pd.factorize(labels["patient"])[0] % 6], simulated=1
    )


def prepare_table_dataset(features, labels, directory):
    directory.mkdir(exist_ok=True)
    features.to_parquet(directory / "features.parquet")
    labels.to_csv(directory / "labels.csv", index=False)
    tables = directory / "features.parquet", directory / "labels.csv"
    prepare_table(*tables, directory / "data", intermediate="resistant")
    return directory / "data"


def run_in_process(spec, data, run_directory, *overrides, stop_after=None, **options):
    """Run a search in this process, and return the parameters of the trials that ran.

    A later override replaces an earlier one. The report is skipped, since it takes longer than
    most of these searches.
    """
    from search.execution.worker import Worker
    from search.study.messages import TrialRequest

    executed_trials = []
    original_method = Worker.set_requests

    def record_requests(worker, requests):
        trials = [request.params for request in requests if isinstance(request, TrialRequest)]
        if trials and len(executed_trials) == stop_after:
            raise KeyboardInterrupt
        executed_trials.extend(trials)
        original_method(worker, requests)

    with (
        patch.object(Worker, "set_requests", record_requests),
        patch("search.api.run._write_report"),
    ):
        try:
            search.run(
                spec,
                data,
                run_directory,
                deduplicate_overrides(overrides),
                in_process=True,
                quiet=True,
                **options,
            )
        except KeyboardInterrupt:
            assert stop_after is not None
    return executed_trials


def deduplicate_overrides(overrides):
    return list({override.partition("=")[0]: override for override in overrides}.values())


def run_and_export(spec, data, directory, *overrides):
    run_in_process(spec, data, directory / "run", *overrides)
    search.export(directory / "run", directory / "export", report=False)
    return directory / "export"


def read_test_predictions(run_directory):
    return pd.concat(map(pd.read_parquet, run_directory.glob("tests/" + "?" * 16 + ".parquet")))


def read_leaderboard(run_directory):
    return pd.read_csv(run_directory / "leaderboard.csv")


def write_spectrum(path, index=0):
    mz, counts = simulate_spectrum(0, index, "DRIAMS-A", "Escherichia coli", 0)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        "".join(f"{x:.4f} {y:.0f}\n" for x, y in zip(mz[::5], counts[::5], strict=True))
    )
    return path


def apply_calibration(probability, test_predictions):
    """Apply the Platt scaling that is stored with a run's `test_predictions`."""
    return expit(
        test_predictions["slope"].iloc[0] * logit(probability)
        + test_predictions["intercept"].iloc[0]
    )
