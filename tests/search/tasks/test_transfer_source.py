"""`transfer` from an export of `best` fine-tunes its best network."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from amr_models import load_model
from amr_models.recommender.transfer_source import find_source_network
from amr_models.serialization import StoredModel
from data_prep import InputError
from tests.helpers import prepare_table_dataset, run_and_export, simulate_tables

STORED_DIRECTORY = Path(__file__).parents[2] / "stored/0.3.0"
ENSEMBLE_DIRECTORY = STORED_DIRECTORY / "best-export/models/all"
SHORT_BEST_OVERRIDES = "time_budget=none", "folds=2", "space.max_epochs=3"


def test_transfer_starts_from_the_best_network_and_reports_it(tmp_path):
    features, labels = simulate_tables(500, 60)
    source_data = prepare_table_dataset(features[:250], labels[:250], tmp_path / "source")
    target_data = prepare_table_dataset(features[250:], labels[250:], tmp_path / "target")
    portfolio = (
        "portfolio=[{classifier: mlp, lr: 3e-4}, {classifier: mlp, lr: 1e-2, size: M},"
        "{classifier: logistic, C: 0.01, screening: 60}]"
    )
    source = run_and_export(
        "best", source_data, tmp_path / "source", "trials=3", portfolio, *SHORT_BEST_OVERRIDES
    )
    ensemble = StoredModel.open(source / "models/all").fields
    members = pd.read_csv(source / "ensemble.csv").sort_values("val_mean", ascending=False)
    weights = np.array(list(ensemble["trials"].values()))
    np.testing.assert_allclose(weights[ensemble["part_ranking"]], members["weight"])

    overrides = "space.train_spectra=100", "space.lr=1e-12", "space.max_epochs=1", "seeds=2"
    export = run_and_export("transfer", target_data, tmp_path, f"source={source}", *overrides)

    trials = pd.read_csv(source / "leaderboard.csv").query("classifier == 'mlp'")
    expected = trials.loc[trials["val_mean"].idxmax()]
    notes = json.loads((tmp_path / "run/manifest.json").read_text())["notes"]
    assert f"best network is fine-tuned: mlp, size {expected['size']}, " in " ".join(notes)
    tuned = load_model(
        export / pd.read_csv(export / "best.csv", index_col="start")["model"]["source"]
    )
    initial_weights = find_source_network(source)[0].read_arrays("seed-0")
    name = max(initial_weights, key=lambda name: initial_weights[name].size)
    np.testing.assert_allclose(tuned.weights[0][name], initial_weights[name], atol=1e-6)


def test_release_0_3_ensemble_provides_its_network(tmp_path):
    expected = StoredModel.open(STORED_DIRECTORY / "best-export/single/all").fields["params"]
    for path in (
        STORED_DIRECTORY / "best-export",
        shutil.copytree(ENSEMBLE_DIRECTORY, tmp_path / "ensemble"),
    ):
        network, is_from_ensemble = find_source_network(path)
        assert is_from_ensemble and network.fields["params"] == expected


def test_part_ranking_selects_among_networks(tmp_path):
    stored = StoredModel.open(ENSEMBLE_DIRECTORY)
    network, forest, _ = stored.fields["parts"]
    other_network = network | {"params": network["params"] | {"lr": 0.5}}
    fields = {"parts": [network, forest, other_network], "part_ranking": [1, 2, 0]}
    stored.copy_to(tmp_path / "model", fields=fields)
    assert find_source_network(tmp_path / "model")[0].fields["params"]["lr"] == 0.5


def test_ensemble_without_a_network_is_refused(tmp_path):
    stored = StoredModel.open(ENSEMBLE_DIRECTORY)
    stored.copy_to(tmp_path / "model", fields={"parts": stored.fields["parts"][1:]})
    with pytest.raises(InputError, match="no network to fine-tune, only extra_trees, lightgbm"):
        find_source_network(tmp_path / "model")
