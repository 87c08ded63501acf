"""The contract of every task. Each entry of `TASKS` is tested automatically."""

import numpy as np
import pytest

import search
from search.spec.registry import SPECTRA, TASKS
from tests.helpers import read_leaderboard, run_in_process

# Other tests import the benchmarks' stub task, which registers itself and trains nothing.
REAL_TASKS = [name for name in TASKS if name != "sleeping"]


@pytest.fixture(params=REAL_TASKS)
def spec(request):
    """The task's default spec, limited to a short run."""
    defaults = TASKS[request.param].params().model_dump(exclude_none=True)
    space = {"max_epochs": 2} if "max_epochs" in defaults else {}
    space |= {"pair": "top1"} if request.param == "baselines" else {}
    space |= {"size": "S", "batching": "spectra"} if "batching" in defaults else {}
    return {"task": request.param, "space": space, "seeds": 2}


@pytest.fixture
def data(spec, request):
    return request.getfixturevalue(
        "small_dataset_path" if TASKS[spec["task"]].data is SPECTRA else "icu_data"
    )


def test_task_plans_runs_exports_and_reproduces_score(spec, data, tmp_path):
    run_directory = tmp_path / "run"
    export_directory = tmp_path / "export"
    assert search.plan(spec, data).trials == 1
    result = search.run(spec, data, run_directory, in_process=True, quiet=True)
    (score,) = result.leaderboard["val_mean"]
    assert np.isfinite(score) and (run_directory / "report.html").stat().st_size

    search.export(run_directory, export_directory)
    run_in_process(export_directory / "best.yaml", data, tmp_path / "rerun")
    assert read_leaderboard(tmp_path / "rerun")["val_mean"].item() == pytest.approx(score)
