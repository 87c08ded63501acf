"""In-process searches of the manual's example plugins. `test_cluster.py` submits them."""

import numpy as np
import pandas as pd
import pytest

import search
from amr_models import predict
from data_prep import InputError
from search.spec.yaml_io import parse_yaml
from tests.helpers import deduplicate_overrides, read_leaderboard, run_and_export, run_in_process
from tests.manual import read_example_files

QUICK_OVERRIDES = "space.max_epochs=2", "seeds=2", "pruning=none"
PEAKS = "space.spectrum_embedder={own.py:Peaks: {depth: [1, 3], channels: 4}}"
GRID_OVERRIDES = "sampler=grid", "trials=null", PEAKS


@pytest.fixture(autouse=True)
def files(tmp_path):
    for name, text in read_example_files("extending").items():
        assert len(text.splitlines()) < 30
        (tmp_path / name).write_text(text)


def replace_in_file(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_plugin_parameters_appear_in_all_outputs(small_dataset_path, tmp_path):
    overrides = deduplicate_overrides([*QUICK_OVERRIDES, *GRID_OVERRIDES])
    result = search.run(
        tmp_path / "own.yaml", small_dataset_path, tmp_path / "run", overrides, in_process=True
    )
    table = result.leaderboard
    assert sorted(table["depth"]) == [1, 3] and table["val_mean"].nunique() == 2
    (study,) = result.studies.values()
    assert sorted(trial.params["depth"] for trial in study.trials) == [1, 3]
    events = b"".join(path.read_bytes() for path in (tmp_path / "run").glob("tensorboard/*/*"))
    assert b"depth" in events
    assert "depth" in (tmp_path / "run/report.html").read_text()

    search.export(tmp_path / "run", tmp_path / "export")
    best = parse_yaml((tmp_path / "export/best.yaml").read_text(), "best.yaml")
    depth = table["depth"][table["val_mean"].idxmax()]
    assert best["space"]["spectrum_embedder"] == {"own.py:Peaks": {"depth": depth, "channels": 4}}


def test_tpe_samples_plugin_parameters_only_in_their_branch(small_dataset_path, tmp_path):
    run_in_process(
        tmp_path / "own.yaml",
        small_dataset_path,
        tmp_path / "run",
        *QUICK_OVERRIDES,
        "seeds=1",
        "trials=8",
    )
    table = read_leaderboard(tmp_path / "run")
    is_plugin = table["spectrum_embedder"] == "own.py:Peaks"
    assert set(table["state"]) == {"complete"} and 0 < is_plugin.sum() < 8
    assert (
        table["channels"][is_plugin].between(4, 16).all()
        and table["channels"][~is_plugin].isna().all()
    )


def test_export_requires_trust_but_not_plugin_file(small_dataset_path, tmp_path):
    export = run_and_export(
        tmp_path / "own.yaml", small_dataset_path, tmp_path, *QUICK_OVERRIDES, *GRID_OVERRIDES
    )
    (tmp_path / "own.py").unlink()
    with pytest.raises(InputError, match="--trust-code"):
        run_in_process(export / "best.yaml", small_dataset_path, tmp_path / "rerun")
    run_in_process(export / "best.yaml", small_dataset_path, tmp_path / "rerun", trust_code=True)
    rerun_score = read_leaderboard(tmp_path / "rerun")["val_mean"].item()
    assert rerun_score == read_leaderboard(export)["val_mean"].max()

    with pytest.raises(InputError, match="--trust-code"):
        predict(export, small_dataset_path)
    pd.testing.assert_frame_equal(
        *(predict(export, small_dataset_path, trust_code=True) for _ in range(2))
    )
    with pytest.raises(InputError, match="to allow the plugin code to execute"):
        run_in_process("transfer", small_dataset_path, tmp_path / "tuned", f"source={export}")


@pytest.mark.parametrize("command", [search.plan, search.check, search.run, search.submit])
def test_no_command_executes_spec_code_without_trust(small_dataset_path, tmp_path, command):
    marker_path = tmp_path / "ran"
    code = {
        "untrusted.py": f"open({str(marker_path)!r}, 'w')\n"
        + read_example_files("extending")["own.py"]
    }
    spec = {"space": {"spectrum_embedder": "untrusted.py:Peaks"}, "code": code}
    path_arguments = {search.check: (), search.plan: (small_dataset_path,)}.get(
        command, (small_dataset_path, tmp_path / "run")
    )
    address = {"address": "http://127.0.0.1:1"} if command is search.submit else {}
    with pytest.raises(InputError, match="--trust-code"):
        command(spec, *path_arguments, **address)
    assert not marker_path.exists()


@pytest.mark.parametrize(("name", "trials"), [("drugs", 3), ("training", 6)])
def test_each_plugin_changes_recommender_reproducibly(small_dataset_path, tmp_path, name, trials):
    export = run_and_export(
        tmp_path / f"{name}.yaml", small_dataset_path, tmp_path, *QUICK_OVERRIDES, "metric=log_loss"
    )
    table = read_leaderboard(export)
    assert set(table["state"]) == {"complete"} and table["val_mean"].nunique() == trials
    run_in_process(export / "best.yaml", small_dataset_path, tmp_path / "rerun", trust_code=True)
    assert read_leaderboard(tmp_path / "rerun")["val_mean"].item() == table["val_mean"].min()
    # Only an embedder is part of the model.
    assert len(predict(export, small_dataset_path, trust_code=name == "drugs"))


@pytest.mark.parametrize("task", ["recommender", "icu"])
def test_plugin_loss_equal_to_builtin_gives_same_score(
    small_dataset_path, icu_data, tmp_path, task
):
    smoothed = f"{tmp_path}/training.py:Smoothed"
    space = {"loss": {"bce": {}, smoothed: {"smoothing": 0}}, "max_epochs": 2}
    space |= {"hidden": 5} if task == "icu" else {"size": "S", "batching": "spectra"}
    spec = {"task": task, "space": space, "seeds": 1, "metric": "log_loss"}
    run_in_process(spec, icu_data if task == "icu" else small_dataset_path, tmp_path / "run")
    assert np.ptp(read_leaderboard(tmp_path / "run")["val_mean"]) < 1e-4


def test_plugin_network_on_icu_windows(icu_data, tmp_path):
    plugin_overrides = "space.network=windows.py:Gru", "space.augmentation=training.py:Jitter"
    export = run_and_export(
        tmp_path / "windows.yaml",
        icu_data,
        tmp_path,
        *QUICK_OVERRIDES,
        "seeds=1",
        *plugin_overrides,
    )
    table = read_leaderboard(export)
    assert sorted(table["width"]) == [4, 8] and table["val_mean"].nunique() == 2
    events = icu_data.parent / "events"
    with pytest.raises(InputError, match="--trust-code"):
        predict(export, events, hours=48)
    assert predict(export, events, hours=48, trust_code=True)["risk"].nunique() > 10
    assert search.check(tmp_path / "windows.yaml", device="cpu").passed


def test_plugin_metric_sets_optimization_direction(small_dataset_path, tmp_path):
    result = search.run(
        tmp_path / "brier.yaml",
        small_dataset_path,
        tmp_path / "run",
        QUICK_OVERRIDES,
        in_process=True,
    )
    table = result.leaderboard
    assert table["val_mean"][table["best"]].item() == table["val_mean"].min() > 0
    assert "brier.py:Brier" in (tmp_path / "run/report.html").read_text()


@pytest.mark.parametrize("stop_after", [None, 0])
def test_changed_plugin_code_prevents_resume(small_dataset_path, tmp_path, stop_after):
    arguments = (
        tmp_path / "own.yaml",
        small_dataset_path,
        tmp_path / "run",
        *QUICK_OVERRIDES,
        *GRID_OVERRIDES,
        "seeds=1",
    )
    run_in_process(*arguments, stop_after=stop_after)
    replace_in_file(tmp_path / "own.py", "GELU", "ReLU")
    if stop_after is None:
        with pytest.raises(InputError, match=r"'own\.py' has changed"):
            run_in_process(*arguments)
    else:  # With no recorded trial, the run starts with the new code.
        run_in_process(*arguments)
        assert "ReLU" in (tmp_path / "run/spec.yaml").read_text()


@pytest.mark.parametrize(
    ("spec", "file", "old", "new", "message"),
    [
        ("own", "py", "class Peaks", "class Peak", "Did you mean 'Peak'"),
        ("own", "py", "class Peaks", "class class", "not valid Python"),
        ("own", "py", "nn.GELU", "nn.GLUE", r"'own\.py' line \d+: AttributeError"),
        ("own", "py", "* 64, outputs", "* 64, 3", "must return 64 numbers"),
        ("own", "py", "inputs, outputs, params, depth: int = 2, channels: int = 8", "", "first"),
        ("own", "py", "channels: int = 8", "*, channels: int = 8, k: int", "needs a value for k"),
        ("own", "yaml", "depth:", "dept:", "no argument 'dept'. Did you mean 'depth'"),
        ("own", "yaml", "[1, 2, 3]", "[1, 2.5]", "2.5 is not int"),
        ("own", "yaml", "size: [S, M]", "depth: 2", "of own.py:Peaks, not of mlp"),
        ("own", "yaml", "own.py:Peaks", "collections:Counter", "must be a torch module"),
        ("own", "yaml", "own.py:Peaks", "absent.nets:Peaks", "absent, which is not installed"),
        ("drugs", "py", "def features", "def other", "static method features"),
        ("training", "py", "return x *", "return x[:, :1], x *", "training.py:Jitter"),
        ("training", "py", "labels))", "labels))[None, None]", "must return one number"),
        ("brier", "py", "higher_is_better = False", "pass", "higher_is_better"),
        ("brier", "py", ".mean()", ".average()", r"'brier\.py' line \d+: AttributeError"),
        ("brier", "yaml", "power:", "powr:", "Did you mean 'power'"),
    ],
)
def test_plugin_errors_are_raised_before_search(
    small_dataset_path, tmp_path, spec, file, old, new, message
):
    replace_in_file(tmp_path / f"{spec}.{file}", old, new)
    with pytest.raises(InputError, match=message):
        run_in_process(tmp_path / f"{spec}.yaml", small_dataset_path, tmp_path / "run")
    assert not (tmp_path / "run").exists()
