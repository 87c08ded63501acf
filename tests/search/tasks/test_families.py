"""The preset `best`: several families, their ensemble, and the comparison with a forest."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import search
from amr_models import predict
from amr_models.base_model import load_model
from amr_models.families.params import FamilyParams
from data_prep import Dataset, InputError, prepare_table
from search import retention
from search.study.studies import build_studies
from tests.helpers import SMALL_SPEC, read_leaderboard, run_and_export, run_in_process

ONE_TRIAL_PER_FAMILY = (
    "portfolio=[{classifier: mlp, lr: 3e-3}, {classifier: logistic, C: 0.01, screening: 300},"
    "{classifier: extra_trees, screening: 300}, {classifier: lightgbm, leaves: 8, screening: 300}]"
)
FOUR_TRIAL_OVERRIDES = (
    "trials=4",
    "time_budget=none",
    "folds=2",
    "space.max_epochs=30",
    ONE_TRIAL_PER_FAMILY,
)
ROW_COUNT = 900
DRUGS = ["Ciprofloxacin", "Gentamicin"]


def create_dataset(directory, shuffled=False):
    """Create skewed features of many scales, with inverted effects in the second species."""
    rng = np.random.default_rng(0)
    latent = rng.standard_normal((ROW_COUNT, 12))
    species_indices = np.arange(ROW_COUNT) % 2
    features = pd.DataFrame(np.exp(2 * latent) * np.logspace(-6, 5, 12)).add_prefix("peak")
    liability = latent[:, :2] * (1 - 2 * species_indices[:, None]) + 0.5 * rng.standard_normal(
        (ROW_COUNT, 2)
    )
    liability = rng.permutation(liability) if shuffled else liability
    labels = pd.DataFrame(
        np.where(liability + species_indices[:, None] > 0.5, "R", "S"), columns=DRUGS
    )
    labels["species"] = np.array(["Escherichia coli", "Klebsiella pneumoniae"])[species_indices]
    prepare_table(features, labels, directory / "data")
    return directory / "data"


@pytest.fixture(scope="module")
def finished_search(tmp_path_factory):
    directory = tmp_path_factory.mktemp("best")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("search.study.testing.MIN_FOREST_SECONDS", 10)
        search.run(
            "best",
            create_dataset(directory),
            directory / "run",
            FOUR_TRIAL_OVERRIDES,
            in_process=True,
            quiet=True,
        )
    search.export(directory / "run", directory / "export")
    return directory


def test_portfolio_runs_first_and_is_ensembled(finished_search):
    families = set(read_leaderboard(finished_search / "run")["classifier"])
    assert families == {"mlp", "logistic", "extra_trees", "lightgbm"}
    (best,) = pd.read_csv(finished_search / "export/best.csv").to_dict("records")
    assert best["metric"] == "weighted_pair_auc" and best["pooling"] == 1
    for model in ("ensemble", "single", "forest"):
        assert best[f"{model}_weighted_pair_auc"] > 0.88
    assert best["baseline_weighted_pair_auc"] == 0.5
    members = pd.read_csv(finished_search / "export/ensemble.csv")
    assert len(members) > 1 and members["weight"].sum() == pytest.approx(1)
    report = (finished_search / "run/report.html").read_text()
    assert f"ensemble of {len(members)} trials" in report and "default random forest" in report


def test_exported_models_reproduce_search_scores(finished_search, tmp_path):
    (best,) = pd.read_csv(finished_search / "export/best.csv").to_dict("records")
    data = Dataset(finished_search / "data")
    is_test = (data.spectra["split"] == "test").to_numpy()
    labels = data.select(is_test, False)
    single = load_model(finished_search / "export" / best["single_model"]).predict(data)
    predictions = predict(finished_search / "export", finished_search / "data", split="test")
    ensemble = predictions.pivot(index="spectrum_id", columns="drug", values="probability")
    for table, name in ((ensemble.loc[single.index], "ensemble"), (single, "single")):
        values = table[list(data.drugs)].to_numpy()[labels.spectrum, labels.drug]
        assert roc_auc_score(labels.resistant, values) == pytest.approx(
            best[f"{name}_micro_auc"], abs=1e-4
        )
    scores = search.evaluate(
        finished_search / "export", finished_search / "data", tmp_path / "scores"
    )
    value = scores.query("metric == 'pair_auc' and model != 'baseline'")["value"].item()
    assert value == pytest.approx(best["ensemble_pair_auc"])


def test_per_species_classifiers_require_species(finished_search):
    features = pd.DataFrame(np.logspace(-6, 5, 12)[None]).add_prefix("peak")
    with pytest.raises(InputError, match="--species"):
        predict(finished_search / "export", features)
    features["peak0"] = 2e-5
    coli_probabilities, klebsiella_probabilities = (
        predict(finished_search / "export", features, species=name).set_index("drug")["probability"]
        for name in ("E. coli", "Klebsiella pneumoniae")
    )
    assert coli_probabilities[DRUGS[0]] > 0.5 > klebsiella_probabilities[DRUGS[0]]


def test_resumed_run_rebuilds_ensemble_and_keeps_only_candidate_weights(
    finished_search, tmp_path, monkeypatch
):
    run = shutil.copytree(finished_search / "run", tmp_path / "run")
    assert not run_in_process("best", finished_search / "data", run, *FOUR_TRIAL_OVERRIDES)
    monkeypatch.setattr(retention, "MAX_CANDIDATES", 3)
    assert (
        len(
            run_in_process("best", finished_search / "data", run, *FOUR_TRIAL_OVERRIDES, "trials=5")
        )
        == 1
    )
    assert len([*run.glob("weights/*.logits")]) == 4 == len([*run.glob("weights/*/manifest.json")])
    assert len([*run.glob("tests/*.json")]) == 1
    assert "evaluated 2 times" in " ".join(search.status(run).caveats)


def test_shuffled_labels_do_not_beat_the_antibiogram(tmp_path):
    run_in_process(
        "best", create_dataset(tmp_path, shuffled=True), tmp_path / "run", *FOUR_TRIAL_OVERRIDES
    )
    assert "It beats the baseline" not in Path(search.report(tmp_path / "run")).read_text()
    assert search.status(tmp_path / "run").leaders[0].test["ensemble_weighted_pair_auc"] < 0.58


@pytest.mark.parametrize("extra_overrides", [(), ("space.species=top2",)])
def test_any_spectra_search_supports_ensemble(finished_search, tmp_path, extra_overrides):
    export = run_and_export(
        SMALL_SPEC,
        finished_search / "data",
        tmp_path,
        "ensemble=true",
        "space.max_epochs=3",
        *extra_overrides,
    )
    best = pd.read_csv(export / "best.csv")
    assert best["single_pair_auc"].notna().all()
    for root in ("models", "single"):
        assert (
            predict(export / root / "all", finished_search / "data", split="test")["probability"]
            .notna()
            .any()
        )


def test_narrowed_space_filters_portfolio():
    spec = search.load_spec("best", ["space.classifier=lightgbm"])
    (study,) = build_studies(spec)
    expected_trees = [
        point["trees"] for point in spec.portfolio if point["classifier"] == "lightgbm"
    ]
    assert [trial.params["trees"] for trial in study.get_queued_trials()] == expected_trees != []


def test_time_budget_orders_portfolio_by_index_and_cost():
    (study,) = build_studies(search.load_spec("best"))
    initial_names = [trial.name for trial in study.get_queued_trials()]
    study.sort_portfolio(lambda point: 100 if point["classifier"] == "mlp" else 1)
    network_names = [name for name in initial_names if "=mlp," in name]
    assert network_names and [t.name for t in study.get_queued_trials()] == [
        *(name for name in initial_names if name not in network_names),
        *network_names,
    ]
    assert initial_names[0].endswith(",trial=1")


def test_resumed_run_keeps_previous_ensemble_if_new_one_is_worse(
    finished_search, tmp_path, monkeypatch
):
    run = shutil.copytree(finished_search / "run", tmp_path / "run")
    previous_scores = search.status(run).leaders[0].test
    worst_selection = np.array([-1]), np.ones((3, 2, 1), np.float32)
    monkeypatch.setattr(
        "amr_models.families.weighted_ensemble.select_ensemble", lambda *_: worst_selection
    )
    run_in_process("best", finished_search / "data", run, *FOUR_TRIAL_OVERRIDES, "trials=5")
    current_scores = search.export(run, tmp_path / "export", report=False).iloc[0]
    for column in ("val_ensemble", "ensemble_weighted_pair_auc"):
        assert current_scores[column] == previous_scores[column]
    assert (
        previous_scores["val_ensemble"]
        > search.status(finished_search / "run").leaders[0].val_mean - 0.01
    )


def test_per_pair_plugin_classifier_with_partitions(finished_search, tmp_path):
    plugin_override = "space.classifier={sklearn.tree:DecisionTreeClassifier: {max_depth: [2, 3]}}"
    export = run_and_export(
        "best",
        finished_search / "data",
        tmp_path,
        *FOUR_TRIAL_OVERRIDES[:3],
        plugin_override,
        "partitions=2",
    )
    scores = pd.read_csv(export / "partitions.csv")["ensemble_weighted_pair_auc"]
    assert len(scores) == 2 and scores.min() > 0.75


def test_screening_applies_to_a_plugin_classifier(small_dataset_path, tmp_path):
    plugin = "sklearn.linear_model:RidgeClassifier"
    space = {"classifier": [plugin, "logistic"], "screening": 7}
    spec = {"task": "families", "space": space, "best_per": ["classifier"], "seeds": 1}
    export = run_and_export(spec, small_dataset_path, tmp_path)
    best = pd.read_csv(export / "best.csv")
    assert best["screening"].tolist() == [7, 7]
    for model_path in best["model"]:
        arrays = next(iter(load_model(export / model_path).weights.values()))
        assert {len(array) for name, array in arrays.items() if name.endswith("/columns")} == {7}
    assert "screening" not in FamilyParams(classifier=plugin).get_identity()
