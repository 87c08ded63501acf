"""`demo`: the complete workflow on simulated data."""

from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from data_prep import prepare_driams, prepare_icu, simulate_icu, simulate_maldi
from data_prep.io.staging import require_replaceable
from search.api.export import export
from search.api.run import run
from search.reports.datasets import render_dataset, render_icu_dataset
from search.reports.terminal import create_console

MALDI_OVERRIDES = ("trials=4", "time_budget=none")
"""The first portfolio trials. Unlike a time budget, a trial count is machine-independent."""
ICU_OVERRIDES = ("space.hidden=7", "space.dropout=0.2", "space.gamma=1", "seeds=2")


def demo(out: str | Path = "amr-demo") -> dict[str, pd.DataFrame]:
    """Simulate, prepare, search and export for both tasks, and return `best.csv` by task.

    Args:
        out: the output directory.
    """
    out = Path(out)
    console = create_console()
    for task in ("maldi", "icu"):
        require_replaceable(out / task / "export", "export")
    with TemporaryDirectory() as temp_directory:
        console.print("1. Resistance to 36 drugs, on simulated spectra\n", style="bold")
        spectra_directory = simulate_maldi(Path(temp_directory, "maldi"), n=3000, sites=["A"])
        console.print(render_dataset(prepare_driams(spectra_directory, out / "maldi/data")), "")
        run("best", out / "maldi/data", out / "maldi/run", MALDI_OVERRIDES)

        console.print("\n2. MDR in the ICU, on simulated stays\n", style="bold")
        events_directory = simulate_icu(Path(temp_directory, "icu"))
        console.print(render_icu_dataset(prepare_icu(events_directory, out / "icu/data")), "")
        run("icu", out / "icu/data", out / "icu/run", ICU_OVERRIDES)
    best_tables = {
        task: export(out / task / "run", out / task / "export") for task in ("maldi", "icu")
    }
    console.print(f"\nThe winners are in {out / 'maldi/export'} and {out / 'icu/export'}.")
    console.print(f"Open {out / 'maldi/run/report.html'} and {out / 'icu/run/report.html'}.")
    console.print(f"See the curves with: amr-search board {out / 'maldi/run'}")
    return best_tables
