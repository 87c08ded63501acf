"""Time each command and its Python function, on a small and a large input."""

import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

import amr_models
import data_prep
import search
from benchmarks.cohorts import get_driams_sized_cohort, get_site_cohort
from benchmarks.common import measure_command, measure_seconds, print_table

ONE_EPOCH = ["space={size: [S, XL], batching: spectra, max_epochs: 1}", "seeds=1"]


def repeat_cohort(source_root: Path, output_root: Path, copy_count: int) -> None:
    """Write a DRIAMS directory with `copy_count` copies of each spectrum in `source_root`."""
    for ids_path in source_root.glob("*/id/*/*_clean.csv"):
        site = ids_path.parts[-4]
        year = ids_path.parts[-2]
        table = pd.read_csv(ids_path)
        copies = pd.concat(
            table.assign(code=f"{copy_index}x" + table["code"]) for copy_index in range(copy_count)
        )
        for subdirectory in ("id", "binned_6000"):
            (output_root / site / subdirectory / year).mkdir(parents=True)
        copies.to_csv(output_root / ids_path.relative_to(source_root), index=False)
        for code in copies["code"]:
            directory = Path(site, "binned_6000", year)
            os.link(
                source_root / directory / f"{code.partition('x')[2]}.txt",
                output_root / directory / f"{code}.txt",
            )


def measure_commands(temp_directory: Path) -> Iterator[tuple[str, ...]]:
    def time_both_interfaces(
        title: str, arguments: list, function: Callable[[Path], object]
    ) -> tuple[str, ...]:
        """`OUT` in `arguments`, and the argument of `function`, become new output paths."""
        suffix = ".csv" if arguments[0] == "predict" else ""
        command_output, function_output = (
            temp_directory / f"{title} {interface}{suffix}" for interface in ("command", "function")
        )
        arguments = [command_output if argument == "OUT" else argument for argument in arguments]
        command_seconds = measure_command([sys.executable, "-m", "search", *arguments]).seconds
        return (
            title,
            f"{command_seconds:.1f} s",
            f"{measure_seconds(lambda: function(function_output)):.1f} s",
        )

    yield time_both_interfaces(
        "simulate maldi, 1,000",
        ["simulate", "maldi", "--n", 1000, "--out", "OUT"],
        lambda output_path: data_prep.simulate_maldi(output_path, n=1000),
    )
    small_path = temp_directory / "simulate maldi, 1,000 command"
    large_path = temp_directory / "large"
    repeat_cohort(small_path, large_path, 50)
    for title, root in (("1,000", small_path), ("50,000", large_path)):
        yield time_both_interfaces(
            f"prepare driams (binned), {title}",
            ["prepare", "driams", root, "--out", "OUT"],
            lambda output_path, root=root: data_prep.prepare_driams(root, output_path),
        )
    for stay_count in (2540, 50_000):
        events = data_prep.simulate_icu(
            temp_directory / f"events {stay_count}", n=stay_count, seed=stay_count
        )
        yield time_both_interfaces(
            f"prepare icu, {stay_count:,} stays",
            ["prepare", "icu", events, "--out", "OUT"],
            lambda output_path, events=events: data_prep.prepare_icu(events, output_path),
        )
    for title, dataset_path in (
        ("1,000 spectra, 3 drugs", get_driams_sized_cohort(0.026, 3).path),
        ("50,000 spectra, 36 drugs", temp_directory / "prepare driams (binned), 50,000 command"),
    ):
        run_directory = temp_directory / f"run, {title} command"
        yield time_both_interfaces(
            f"plan, {title}",
            ["plan", "quick", "--data", dataset_path, *ONE_EPOCH],
            lambda _, dataset_path=dataset_path: search.plan("quick", dataset_path, ONE_EPOCH),
        )
        yield time_both_interfaces(
            f"run, {title}",
            ["run", "quick", "--data", dataset_path, "--out", "OUT", *ONE_EPOCH],
            lambda output_path, dataset_path=dataset_path: search.run(
                "quick", dataset_path, output_path, ONE_EPOCH, quiet=True
            ),
        )
        yield time_both_interfaces(
            f"status, {title}",
            ["status", run_directory],
            lambda _, run_directory=run_directory: search.status(run_directory),
        )
        yield time_both_interfaces(
            f"export, {title}",
            ["export", run_directory, "--out", "OUT"],
            lambda output_path, run_directory=run_directory: search.export(
                run_directory, output_path
            ),
        )
        yield time_both_interfaces(
            f"report, {title}",
            ["report", run_directory],
            lambda _, run_directory=run_directory: search.report(run_directory),
        )
        run_directories = [run_directory, temp_directory / f"run, {title} function"]
        yield time_both_interfaces(
            f"compare, {title}",
            ["compare", *run_directories],
            lambda _, run_directories=run_directories: search.compare(run_directories),
        )

    model = temp_directory / "model"
    search.run(
        {"space": {"batching": "spectra", "max_epochs": 1}},
        get_site_cohort(1500, 100).path,
        temp_directory / "five",
        quiet=True,
    )
    search.export(temp_directory / "five", model)
    raw = (
        data_prep.simulate_maldi(temp_directory / "raw", n=1000, stage="raw", sites=["B"])
        / "DRIAMS-B/raw"
    )
    small_path, large_path = (
        temp_directory / f"prepare driams (binned), {size} command" for size in ("1,000", "50,000")
    )
    for title, input_path in (
        ("1 raw spectrum", next(raw.glob("*/*.txt"))),
        ("1,000 raw spectra", raw),
        ("a dataset of 50,000", large_path),
    ):
        yield time_both_interfaces(
            f"predict, {title}",
            ["predict", model, input_path, "--out", "OUT"],
            lambda output_path, input_path=input_path: amr_models.predict(
                model, input_path, output_path
            ),
        )
    for title, dataset_path in (("1,000 spectra", small_path), ("50,000 spectra", large_path)):
        yield time_both_interfaces(
            f"evaluate, {title}",
            ["evaluate", model, "--data", dataset_path, "--out", "OUT"],
            lambda output_path, dataset_path=dataset_path: search.evaluate(
                model, dataset_path, output_path
            ),
        )
    cohort = temp_directory / "prepare icu, 2,540 stays command"
    lstm = temp_directory / "lstm"
    search.run(
        {"task": "icu", "space": {"max_epochs": 1}}, cohort, temp_directory / "folds", quiet=True
    )
    search.export(temp_directory / "folds", lstm)
    for count in (2540, 50_000):
        events = temp_directory / f"events {count}"
        dataset_path = temp_directory / f"prepare icu, {count:,} stays command"
        yield time_both_interfaces(
            f"predict, {count:,} stays",
            ["predict", lstm, events, "--hours", 72, "--out", "OUT"],
            lambda output_path, events=events: amr_models.predict(
                lstm, events, output_path, hours=72
            ),
        )
        yield time_both_interfaces(
            f"evaluate, {count:,} stays",
            ["evaluate", lstm, "--data", dataset_path, "--out", "OUT", "--assume-new"],
            lambda output_path, dataset_path=dataset_path: search.evaluate(
                lstm, dataset_path, output_path, assume_new=True
            ),
        )


if __name__ == "__main__":
    with TemporaryDirectory() as directory:
        title = "Simulated data. `run` and `plan` are one epoch of sizes S and XL"
        print_table(title, ["Job", "Command", "Function"], measure_commands(Path(directory)))
