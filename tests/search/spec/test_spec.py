import subprocess
import sys

import pytest

from data_prep import InputError
from search import load_spec
from search.spec.load import PRESETS
from search.spec.yaml_io import parse_yaml
from tests.helpers import run_cli


@pytest.mark.parametrize("name", PRESETS)
def test_presets_round_trip_through_yaml(name, tmp_path):
    spec = load_spec(name, ["source=model"] if name == "transfer" else [])
    (tmp_path / "spec.yaml").write_text(spec.to_yaml())
    assert load_spec(tmp_path / "spec.yaml").model_dump() == spec.model_dump()


def test_drug_branches_has_no_duplicates_and_six_learning_rates_per_group():
    space = load_spec("drug-branches").search_space
    grids = [space.get_grid(group) for group in space.groups.values()]
    assert [len(grid) for grid in grids] == [6] * (5 + 9 + 2 + 9 + 2 + 2)
    points = [point for grid in grids for point in grid]
    assert len({space.compute_key(point) for point in points}) == len(points)
    assert all(("bits" in point) == (point["embedder"] == "morgan") for point in points)
    product_spec = load_spec(
        {"space": {"embedder": ["onehot", "gru"], "bidirectional": [True, False]}}
    )
    assert product_spec.trial_count == 3


def test_similar_site_names_get_distinct_group_names():
    spec = load_spec({"space": {"site": ["Ward A", "Ward_A", "Ward/A", "1e5"]}})
    assert (
        len(
            {spec.search_space.get_group_name(group) for group in spec.search_space.groups.values()}
        )
        == 4
    )
    assert parse_yaml(spec.to_yaml(), "")["space"] == spec.space


def test_recommender_preset_matches_paper_grid():
    spec = load_spec("recommender")
    grids = [spec.search_space.get_grid(group) for group in spec.search_space.groups.values()]
    assert (len(grids), spec.seeds) == (28, 5)
    assert len({spec.search_space.compute_key(point) for grid in grids for point in grid}) == 168
    assert [point["lr"] for point in grids[0]] == [5e-4, 1e-4, 1e-3, 5e-5, 5e-3, 1e-5]


@pytest.mark.parametrize(
    ("preset", "feature_sets", "repeats"), [("icu", 1, 1), ("icu-paper", 2, 20)]
)
def test_icu_grid_has_216_configurations_per_feature_set(preset, feature_sets, repeats):
    spec = load_spec(preset)
    points = [
        point
        for group in spec.search_space.groups.values()
        for point in spec.search_space.get_grid(group)
    ]
    assert (
        len({*map(spec.search_space.compute_key, points)})
        == spec.trial_count
        == 216 * feature_sets * repeats
    )
    for point in points:
        assert ("alpha" in point) == (point["loss"] in ("balanced", "focal"))
        assert ("gamma" in point) == (point["loss"] == "focal")


def test_conditional_axes():
    flat_space = {"loss": ["bce", "balanced", "focal"], "alpha": [0.2, 0.4], "gamma": [1, 2]}
    assert load_spec({"task": "icu", "space": flat_space}).trial_count == 1 + 2 + 4
    assert load_spec("icu", ["space.loss=focal"]).trial_count == 9 * 16
    assert load_spec("icu", ["space.alpha=0.5"]).trial_count == 9 * (3 + 4)
    with pytest.raises(InputError, match="gamma has no effect"):
        load_spec({"task": "icu", "space": {"gamma": 2}})
    space = load_spec("icu").search_space
    assert space.complete_point({"loss": "focal", "alpha": 0.2}) in space
    assert space.complete_point({"loss": "focal", "alpha": 0.5}) not in space
    assert space.complete_point({"lr": 1}) not in space


def test_overrides():
    spec = load_spec("recommender", ["space.size=[S,M]", "space.lr=1e-3", "pruning.first_rung=010"])
    assert (spec.search_space.get_values("size"), spec.search_space.get_values("lr")) == (
        ["S", "M"],
        [0.001],
    )
    assert spec.pruning.first_rung == 10
    assert load_spec("quick", ["pruning=none"]).pruning is None


def test_numeric_branches_can_be_overridden():
    branches = {5: {"lr": [0.1, 0.2]}, 7: {"dropout": {0.5: {"lr": 0.3}}}}
    spec = {"task": "icu", "space": {"hidden": branches}}
    assert load_spec(spec, ["space.hidden=5"]).search_space.get_values("lr") == [0.1, 0.2]
    nested_overrides = ["space.hidden.5.lr=0.4", "space.hidden.7.dropout.0.5.lr=0.6"]
    assert load_spec(spec, nested_overrides).search_space.get_values("lr") == [0.4, 0.6]


def test_override_changes_one_branch_and_rejects_duplicates():
    space = load_spec("baselines", ["space.classifier.mlp-S.lr=0.5"]).space["classifier"]
    assert space["mlp-S"]["lr"] == 0.5 != space["mlp-M"]["lr"]
    with pytest.raises(InputError, match="seeds is given twice, as 1 and as 2"):
        load_spec("quick", ["seeds=1", "seeds=2"])


def test_non_ascii_group_names_stay_readable():
    space = load_spec({"space": {"species": ["大腸菌", "ई कोलाई", "菌" * 100]}}).search_space
    first_name, second_name, long_name = space.groups
    assert (first_name, second_name) == ("species=大腸菌", "species=ई_कोलाई") and len(
        long_name.encode()
    ) < 200


def test_key_is_independent_of_explicit_defaults():
    compute_key = load_spec("quick").search_space.compute_key
    assert (
        compute_key({"lr": 1}) == compute_key({"size": "M", "lr": 1.0}) != compute_key({"lr": 0.1})
    )


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("sedes=2", "'sedes'. Did you mean 'seeds'"),
        ("lr=0.1", "Did you mean 'space.lr'"),
        ("space.embeder=gru", "'space.embeder'. Did you mean 'embedder'"),
        ("space.embedder=[gru,morgn]", "'morgn'. Did you mean 'morgan'"),
        ("space.size=xl", "Did you mean 'XL'"),
        ("space.batching=spectrum", "Did you mean 'spectra'"),
        ("space.lr=-1", "space.lr is -1.*greater than 0"),
        ("space.lr=[1e-3,0.001]", "each value once"),
        ("space.lr=[]", "at least one"),
        ("space.lr={low: 1e-5, high: 1e-3}", "range, so it requires sampler"),
        ("space.lr={low: 1e-3, high: 1e-5}", "low below high"),
        ("space.lr={low: 1e-5, high: 1e-3, lg: true}", "Did you mean 'log'"),
        ("space.max_epochs=true", "max_epochs is True"),
        ("sampler=tpee", "Did you mean 'tpe'"),
        ("sampler=tpe", "need trials"),
        ("trials=5", "got trials=5 for a grid"),
        ("metric=spectrum_roc", "Did you mean 'spectrum_auc'"),
        ("task=recomender", "Did you mean 'recommender'"),
        ("pruning=ahsa", "Did you mean 'asha'"),
        ("pruning.first_run=2", "Did you mean 'first_rung'"),
        ("resources.gpu=1", "Did you mean 'gpus'"),
        ("best_per=[sise]", "Did you mean 'size'"),
        ("space.start=source", "requires a model: set source="),
        ("source=model", "source has no effect"),
        ("space.kernel=3", "only where embedder is cnn or image"),
        ("space={embedder: cnn, kernel: 4}", "kernel must be odd; got 4"),
        ("space.species=[a, null]", "in every branch"),
        ("space.embedder=absent.py:Net", "'absent.py' does not exist"),
        ("best_per=bits", "needs embedder too"),
        ("seeds", "not KEY=VALUE"),
        ("time_budget=10", "not a duration such as"),
        ("time_budget=0s", "not a duration such as"),
    ],
)
def test_invalid_override_error_message(override, message):
    with pytest.raises(InputError, match=message):
        load_spec("quick", [override])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seeds: 1\nseeds: 2\n", 'duplicate key "seeds"'),
        ("a: &a {b: 1}\nspace: {<<: *a}\n", "line 2: a key must be a name"),
        ("seeds: 1000\nfolds: 100\n", "100,000 replicates a trial"),
        ("- a\n", "must be a mapping"),
        ("space: [\n", "not valid YAML"),
        ("space: " + "[" * 5000, "nested more than"),
        ("#" * 300_000, "longer than"),
        (f"space: {{batch_size: {[*range(1, 500)]}, patience: {[*range(1, 500)]}}}", "the limit"),
    ],
    ids=range(8),
)
def test_invalid_file_error_message(tmp_path, text, message):
    (tmp_path / "spec.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_spec(tmp_path / "spec.yaml")


def test_invalid_path_error_suggests_closest_match(small_dataset_path, tmp_path):
    process = run_cli("run", "quik", "--data", small_dataset_path, "--out", tmp_path, check=False)
    assert process.returncode == 2 and "Did you mean 'quick'?" in process.stderr
    process = run_cli(
        "run", "quick", "--data", f"{small_dataset_path}a", "--out", tmp_path, check=False
    )
    assert process.returncode == 2 and "Did you mean 'data'?" in process.stderr
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    "arguments", ["--help", "prepare spectra --help", "run quick --data nowhere --out nowhere"]
)
def test_help_and_input_errors_import_no_heavy_library(arguments, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "search", *arguments.split()]
    lines = subprocess.run(
        command, capture_output=True, text=True, cwd=tmp_path
    ).stderr.splitlines()
    imported_modules = {line.rpartition("|")[2].strip() for line in lines}
    assert "typer" in imported_modules
    assert imported_modules.isdisjoint({"numpy", "optuna", "pandas", "ray", "torch"})
