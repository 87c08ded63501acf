"""The demo, on fewer spectra and in this process."""

from importlib import import_module

import pandas as pd

import search
from amr_models import predict
from data_prep import simulate_maldi
from tests.helpers import deduplicate_overrides

FAST_OVERRIDES = {
    "best": ["trials=2", "folds=2", "space.max_epochs=25"],
    "icu": ["space.loss=[bce,undersample]", "seeds=1"],
}


def simulate_fewer_spectra(output_directory, n, **options):
    return simulate_maldi(output_directory, n=800, **options)


def run_small_search(preset, data, run_directory, overrides):
    applicable = [override for override in overrides if "gamma" not in override]  # Focal loss only.
    return search.run(
        preset,
        data,
        run_directory,
        deduplicate_overrides([*applicable, *FAST_OVERRIDES[preset]]),
        in_process=True,
    )


def test_both_tasks_export_a_model_that_beats_the_baseline(tmp_path, monkeypatch, capsys):
    module = import_module("search.api.demo")
    monkeypatch.setattr(module, "run", run_small_search)
    monkeypatch.setattr(module, "simulate_maldi", simulate_fewer_spectra)
    best = search.demo(tmp_path)

    stdout = capsys.readouterr().out
    for task, metric in (("maldi", "weighted_pair_auc"), ("icu", "average_precision")):
        (winner,) = pd.read_csv(tmp_path / task / "export/best.csv").to_dict("records")
        assert winner[f"ensemble_{metric}"] > winner[f"baseline_{metric}"]
        assert winner["data"] == "simulated" and not winner["partial"]
        assert best[task]["model"].item() == winner["model"] == "models/all"
        report = tmp_path / task / "run/report.html"
        assert f"{winner[f'ensemble_{metric}']:.4f}" in report.read_text() and str(report) in stdout
    assert best["maldi"]["pooling"].item() == 3
    # The simulated files have been deleted, and the export must not depend on them.
    ranked = predict(tmp_path / "maldi/export", tmp_path / "maldi/data", split="test")
    assert ranked["drug"].nunique() == 36
