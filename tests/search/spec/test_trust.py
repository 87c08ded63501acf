"""No code from a spec, run or export runs without `trust_code`, unless the user's spec names it."""

import json
import shutil

import pytest
from typer.testing import CliRunner

import search
from data_prep import InputError
from search.cli import app
from search.storage.run_directory import RunDirectory
from tests.helpers import run_and_export, run_in_process

NETWORK_SOURCE = """
from torch import nn


class Network(nn.Linear):
    def __init__(self, inputs, outputs, params):
        super().__init__(inputs, outputs)
"""
CLASSIFIER_SOURCE = """
class Centroid:
    def fit(self, x, y):
        self.direction = x[y == 1].mean(0) - x[y == 0].mean(0)

    def decision_function(self, x):
        return x @ self.direction
"""
SPEC_TEXT = """
space: {spectrum_embedder: "network.py:Network", batching: spectra, max_epochs: 1}
seeds: 1
"""


@pytest.fixture(scope="module")
def author_directory(small_dataset_path, tmp_path_factory):
    directory = tmp_path_factory.mktemp("author")
    (directory / "network.py").write_text(NETWORK_SOURCE)
    (directory / "spec.yaml").write_text(SPEC_TEXT)
    run_and_export(directory / "spec.yaml", small_dataset_path, directory)
    return directory


@pytest.fixture
def directory(author_directory, tmp_path):
    return shutil.copytree(author_directory, tmp_path / "copy")


def edit_json(path, edit):
    content = json.loads(path.read_text())
    edit(content)
    path.write_text(json.dumps(content))


@pytest.mark.parametrize("working_directory", [".", "export"])
@pytest.mark.parametrize("has_code", [True, False])
def test_file_beside_exported_spec_grants_no_trust(
    directory, small_dataset_path, monkeypatch, working_directory, has_code
):
    shutil.copy(directory / "network.py", directory / "export")
    if not has_code:
        (directory / "export/best.yaml").write_text(SPEC_TEXT)
    monkeypatch.chdir(directory / working_directory)
    with pytest.raises(InputError, match="--trust-code"):
        search.plan(directory / "export/best.yaml", small_dataset_path)
    assert search.load_spec(directory / "export/best.yaml", trust_code=True).parts


def test_embedded_code_needs_trust_outside_an_export(directory):
    shutil.copy(directory / "export/best.yaml", directory)
    with pytest.raises(InputError, match="--trust-code"):
        search.load_spec(directory / "best.yaml")


def test_check_accepts_trust_code(directory):
    arguments = ["check", str(directory / "export/best.yaml"), "--device=cpu"]
    assert "--trust-code" in str(CliRunner().invoke(app, arguments).exception)
    assert CliRunner().invoke(app, [*arguments, "--trust-code"]).exit_code == 0


@pytest.mark.parametrize("has_parts", [True, False])
def test_finish_needs_trust_for_plugins_of_run(directory, monkeypatch, has_parts):
    monkeypatch.chdir(directory)
    if not has_parts:
        edit_json(directory / "run/manifest.json", lambda manifest: manifest.update(parts=[]))
    with pytest.raises(InputError, match=r"The run .*--trust-code"):
        search.finish(directory / "run", quiet=True)


def test_user_supplied_spec_resumes_its_run(directory, small_dataset_path):
    assert run_in_process(directory / "spec.yaml", small_dataset_path, directory / "run") == []


def test_run_refuses_weights_whose_code_differs_from_spec(directory, small_dataset_path):
    (manifest_path,) = directory.glob("run/weights/*/manifest.json")
    edit_json(manifest_path, lambda manifest: manifest["code"].update({"network.py": "1 / 0"}))
    with pytest.raises(InputError, match=r"The model .*--trust-code"):
        run_in_process(directory / "spec.yaml", small_dataset_path, directory / "run")


def test_finish_refuses_code_in_weights_of_spec_without_plugins(
    directory, small_dataset_path, tmp_path
):
    run = tmp_path / "run"
    run_in_process({"space": {"size": "S", "max_epochs": 1}, "seeds": 1}, small_dataset_path, run)
    (model,) = run.glob("weights/*/")
    shutil.rmtree(model)
    shutil.copytree(next(directory.glob("run/weights/*/")), model)
    shutil.rmtree(run / "tests")
    with pytest.raises(InputError, match=r"The model .*--trust-code"):
        search.finish(run, quiet=True)


@pytest.mark.parametrize("task", ["baselines", "families"])
def test_run_needs_trust_for_stored_pickles(small_dataset_path, tmp_path, task):
    (tmp_path / "centroid.py").write_text(CLASSIFIER_SOURCE)
    spec = {"task": task, "space": {"classifier": f"{tmp_path}/centroid.py:Centroid"}, "seeds": 1}
    if task == "baselines":
        spec["space"]["pair"] = "top1"
    else:
        spec |= {"ensemble": True, "folds": 2}
    run_in_process(spec, small_dataset_path, tmp_path / "run")
    with pytest.raises(InputError, match=r"a pickle of .*--trust-code"):
        run_in_process(spec, small_dataset_path, tmp_path / "run")
    assert run_in_process(spec, small_dataset_path, tmp_path / "run", trust_code=True) == []


def test_stored_keys_cannot_point_outside_weights(directory):
    run = RunDirectory(directory / "run")
    (record_path,) = directory.glob("run/trials/*.json")
    edit_json(record_path, lambda record: record.update(key="../model"))
    assert run.read_records(run.read_manifest().spec) == ([], [record_path.name])
    edit_json(directory / "run/.usage.json", lambda usage: usage.update(ensembles={"all": "../x"}))
    with pytest.raises(InputError, match="invalid trial key"):
        run.read_usage()
