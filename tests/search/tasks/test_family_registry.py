"""A new family is one file and one registry line. Plugins work in `best` and `icu-best`."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from pydantic import BaseModel

import search
from amr_models import predict
from amr_models.model_family import FAMILIES, ModelFamily
from amr_models.params import Parameters
from amr_models.specialists.params import create_params_class
from data_prep import InputError
from search.spec.parts import create_searchable_class
from tests.helpers import read_leaderboard, run_and_export, run_in_process
from tests.manual import read_example_files
from tests.processes import ROOT

# Parameter classes are generated on import, so the families are registered in a new process.
SCRIPT = """
import sys
from pathlib import Path

from amr_models.model_family import FAMILIES

FAMILIES["ridge"] = "tests.search.tasks.example_families:Ridge"
FAMILIES["bottleneck"] = "tests.search.tasks.example_families:Bottleneck"

import search

space = {"classifier": {"ridge": {"penalty": [1, 1e4]}, "bottleneck": {"rank": [1, 3]}}}
search.load_spec({"task": "families", "space": space})
assert set(sys.modules).isdisjoint({"torch", "scipy", "sklearn", "lightgbm", "xgboost"})

from amr_models import predict
from tests.helpers import run_and_export

spectra, windows, root = map(Path, sys.argv[1:])
for task, data, inputs, axes in [
    ("families", spectra, spectra, {}),
    ("baselines", spectra, spectra, {"pair": "top1"}),
    ("icu-families", windows, windows.parent / "events", {}),
]:
    spec = {"task": task, "space": space | axes | {"max_epochs": 1}, "seeds": 1, "folds": 2}
    spec |= {"best_per": ["classifier"], "metric": "log_loss"}
    export = run_and_export(spec, data, root / task)
    for name in ("ridge", "bottleneck"):
        model = next(export.glob(f"models/classifier={name}*"))
        options = {"hours": 48} if data == windows else {}
        predict(model, inputs, **options).to_csv(root / task / f"{name}.csv")
"""
SMALL_GRID = {"seeds": 1, "folds": 2, "ensemble": True, "pruning": "none", "metric": "log_loss"}


@pytest.fixture(scope="module")
def registered_runs(small_dataset_path, icu_data, tmp_path_factory):
    root = tmp_path_factory.mktemp("registered")
    subprocess.run(
        [sys.executable, "-c", SCRIPT, small_dataset_path, icu_data, root], check=True, cwd=ROOT
    )
    return root


@pytest.fixture
def plugin_directory(tmp_path, monkeypatch):
    for name, text in read_example_files("extending").items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("task", ["families", "baselines", "icu-families"])
@pytest.mark.parametrize(
    ("family", "option", "values"), [("ridge", "penalty", [1, 1e4]), ("bottleneck", "rank", [1, 3])]
)
def test_registered_family_is_searched_and_exported(registered_runs, task, family, option, values):
    trials = read_leaderboard(registered_runs / task / "run").query("classifier == @family")
    assert sorted(trials[option]) == values
    assert set(trials["state"]) == {"complete"}
    assert trials["val_mean"].nunique() == 2
    predictions = pd.read_csv(registered_runs / task / f"{family}.csv")
    assert predictions["risk" if task == "icu-families" else "probability"].nunique() > 2


class ConflictingFamily(ModelFamily):
    class Options(BaseModel):
        trees: str = "many"


def test_option_with_conflicting_type_is_rejected(monkeypatch):
    monkeypatch.setitem(FAMILIES, "conflict", f"{__name__}:ConflictingFamily")
    with pytest.raises(TypeError, match="trees of conflict"):
        create_params_class("baselines", "logistic", Parameters)


def test_default_parts_change_neither_keys_nor_stored_params():
    implicit = search.load_spec("best")
    explicit = search.load_spec("best", ["space.embedder=[onehot,morgan]", "space.loss=bce"])
    point = implicit.search_space.complete_point({"classifier": "mlp"})
    assert point.keys().isdisjoint({"embedder", "loss", "augmentation", "spectrum_embedder"})
    assert explicit.search_space.complete_point(point) == point | {
        "embedder": "onehot",
        "loss": "bce",
    }
    assert explicit.search_space.compute_key(point) == implicit.search_space.compute_key(point)
    assert explicit.create_configuration(point) == implicit.create_configuration(point)
    assert explicit.search_space.compute_key(
        {"embedder": "morgan"}
    ) != implicit.search_space.compute_key(point)


@pytest.mark.parametrize(
    ("plugin", "keyword", "value"),
    [
        ("sklearn.svm:SVC", "kernel", "linear"),
        ("sklearn.linear_model:SGDClassifier", "loss", "huber"),
    ],
)
def test_plugin_argument_named_like_a_network_parameter(plugin, keyword, value):
    spec = search.load_spec("best", [f"space.classifier={{{plugin}: {{{keyword}: {value}}}}}"])
    expected = spec.create_configuration(spec.search_space.get_typical_point({}))
    assert expected.arguments == {"classifier": {keyword: value}}

    # Release 0.3 stored the argument under its keyword, without the prefix.
    (part,) = spec.parts
    arguments = [argument.model_copy(update={"name": keyword}) for argument in part.arguments]
    params = create_searchable_class(
        spec.params, [part.model_copy(update={"arguments": arguments})], spec.space
    )
    assert params(classifier=plugin, **{keyword: value}).get_identity() == expected.get_identity()


def select_all_candidates(monkeypatch):
    """Give every trial the same weight, so that the ensemble holds each plugin."""

    def get_equal_weights(probabilities, *_):
        return np.arange(len(probabilities)), np.full(len(probabilities), 1 / len(probabilities))

    for module in ("amr_models.metrics.selection", "amr_models.families.selection"):
        monkeypatch.setattr(f"{module}.select_ensemble_weights", get_equal_weights)
        monkeypatch.setattr(f"{module}.outperforms_best_candidate", lambda *_: True)


def test_plugins_and_drug_embedders_in_spectra_ensemble(
    small_dataset_path, plugin_directory, monkeypatch
):
    select_all_candidates(monkeypatch)
    variants = [
        {},
        {"spectrum_embedder": {"own.py:Peaks": {"depth": 1}}},
        {"embedder": {"drugs.py:Descriptors": {"hidden": 8}}},
        {"embedder": {"morgan": {"bits": 64}}},
        {"embedder": "gru"},
        {"loss": {"training.py:Smoothed": {"smoothing": 0.3}}},
        {"augmentation": {"training.py:Jitter": {"noise": 0.5}}},
    ]
    space = {"classifier": {"mlp": variants, "logistic": {}}, "max_epochs": 1}
    spec = {"task": "families", "space": space} | SMALL_GRID
    export = run_and_export(spec, small_dataset_path, plugin_directory)
    assert read_leaderboard(export)["val_mean"].nunique() == 8
    assert len(pd.read_csv(export / "ensemble.csv")) == 8
    search.report(plugin_directory / "run")
    assert not run_in_process(spec, small_dataset_path, plugin_directory / "run")

    for path in plugin_directory.glob("*.py"):
        path.unlink()
    with pytest.raises(InputError, match="--trust-code"):
        predict(export, small_dataset_path)
    assert predict(export, small_dataset_path, trust_code=True)["probability"].between(0, 1).all()
    scores = search.evaluate(
        export, small_dataset_path, plugin_directory / "scores", trust_code=True
    )
    actual = scores.query("metric == 'micro_auc' and model != 'baseline'")["value"].item()
    assert actual == pytest.approx(pd.read_csv(export / "best.csv")["ensemble_micro_auc"].item())


def test_plugins_in_icu_ensemble(icu_data, plugin_directory, monkeypatch):
    select_all_candidates(monkeypatch)
    variants = [
        {},
        {"network": {"windows.py:Gru": {"width": 4}}},
        {"loss": {"training.py:Smoothed": {"smoothing": 0.3}}},
        {"augmentation": {"training.py:Jitter": {"noise": 0.5}}},
    ]
    space = {"classifier": {"lstm": variants, "logistic": {}}, "max_epochs": 1}
    spec = {"task": "icu-families", "space": space} | SMALL_GRID
    export = run_and_export(spec, icu_data, plugin_directory)
    assert read_leaderboard(export)["val_mean"].nunique() == 5
    assert len(pd.read_csv(export / "ensemble.csv")) == 5

    for path in plugin_directory.glob("*.py"):
        path.unlink()
    events = icu_data.parent / "events"
    with pytest.raises(InputError, match="--trust-code"):
        predict(export, events, hours=48)
    assert predict(export, events, hours=48, trust_code=True)["risk"].nunique() > 2
    scores = search.evaluate(export, icu_data, plugin_directory / "scores", trust_code=True)
    actual = scores.query("metric == 'roc_auc' and model == 'model'")["value"].item()
    expected = pd.read_csv(export / "best.csv")["ensemble_roc_auc"].item()
    assert actual == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("preset", "override"),
    [
        ("best", "space.spectrum_embedder={own.py:Peaks: {depth: [1, 3]}}"),
        ("icu-best", "space.network={windows.py:Gru: {width: [4, 6]}}"),
    ],
)
def test_preset_samples_plugin_and_best_yaml_reproduces_score(
    small_dataset_path, icu_data, plugin_directory, preset, override
):
    data, family = (small_dataset_path, "mlp") if preset == "best" else (icu_data, "lstm")
    settings = "trials=2", "time_budget=none", "folds=2", "space.max_epochs=1"
    export = run_and_export(
        preset, data, plugin_directory, *settings, f"space.classifier={family}", override
    )
    trials = read_leaderboard(export)
    assert trials["state"].tolist() == ["complete"] * 2
    run_in_process(export / "best.yaml", data, plugin_directory / "rerun", trust_code=True)
    assert (
        read_leaderboard(plugin_directory / "rerun")["val_mean"].item() == trials["val_mean"].max()
    )
