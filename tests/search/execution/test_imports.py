"""Heavy imports stay off the start-up path. `benchmarks.startup` measures the time."""

import json
import subprocess
import sys
import time

import pytest

import search
from search.execution.deadline import DeadlineExceeded, interrupt_at
from search.execution.runtime_env import list_preload_modules

SCRIPT = """
import json, sys, search
search.run(*json.loads(sys.argv[1]), quiet=True)
print(json.dumps(list(sys.modules)))
"""


def list_driver_modules(classifiers, dataset_path, output_directory):
    spec = {"task": "families", "space": {"classifier": classifiers}, "seeds": 1, "folds": 2}
    arguments = json.dumps([spec | {"ensemble": True}, str(dataset_path), str(output_directory)])
    output = subprocess.check_output([sys.executable, "-c", SCRIPT, arguments])
    assert search.status(output_directory).ended == {"complete": len(classifiers)}
    return set(json.loads(output))


def test_driver_imports_no_training_library(small_dataset_path, tmp_path):
    modules = list_driver_modules(
        {"logistic": {"C": 1}, "mlp": {"max_epochs": 1}}, small_dataset_path, tmp_path
    )
    assert "ray.tune" in modules
    assert modules.isdisjoint({"torch", "sklearn", "scipy.stats", "rdkit"})


def test_workers_train_and_test_classifiers_without_torch(
    small_dataset_path, tmp_path, monkeypatch
):
    (tmp_path / "torch.py").write_text("raise ImportError('torch is hidden by the test')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    list_driver_modules(
        {"logistic": {"C": 1}, "extra_trees": {"trees": 5}}, small_dataset_path, tmp_path / "run"
    )
    assert search.status(tmp_path / "run").state == "finished"


def test_deadline_does_not_interrupt_an_import(tmp_path, monkeypatch):
    (tmp_path / "slow_module.py").write_text("import time\ntime.sleep(0.5)\nis_complete = True")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(DeadlineExceeded), interrupt_at(time.time() + 0.2):
        __import__("slow_module")
        time.sleep(600)
    assert sys.modules.pop("slow_module").is_complete


@pytest.mark.parametrize("preset", ["best", "baselines", "quick", "icu", "icu-best"])
def test_preload_modules_exist(preset):
    # The fork server ignores import errors, so a wrong name would only slow the search.
    modules = list_preload_modules(search.load_spec(preset))
    assert all(__import__(name) for name in modules)
    assert len(modules) >= 2
