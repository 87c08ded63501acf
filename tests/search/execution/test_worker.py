"""A worker's timeouts and exceptions affect only the trial that caused them."""

import subprocess
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from sklearn.svm import SVC

import search
from benchmarks.sleeping import Sleeper, SleepingTask
from cluster.machines import Machines, Node
from cluster.placement import Placement
from search.execution.devices import DeviceSelector
from search.execution.dispatch import Dispatcher
from search.execution.worker import Worker
from search.study.controller import SearchController
from search.tasks.base import open_task
from tests.helpers import read_leaderboard, run_in_process
from tests.processes import ROOT

BLOCKED_WORKER = """
import itertools, sys, time

import search
from benchmarks.sleeping import Sleeper
from search.execution import worker

# A native loop that holds the GIL and checks no signals.
Sleeper.train_and_validate = lambda _: sum(itertools.repeat(0))
enforce_deadline = worker.Worker._enforce_deadline
worker.Worker._enforce_deadline = lambda self, _: enforce_deadline(self, time.time())
initialize = worker.Worker.__init__
worker.Worker.__init__ = lambda *arguments: initialize(*arguments, may_exit=True)
search.run({"task": "sleeping", "seeds": 1}, *sys.argv[1:], in_process=True)
"""


def test_worker_exits_when_native_call_overruns_deadline(small_dataset_path, tmp_path):
    command = [sys.executable, "-c", BLOCKED_WORKER, small_dataset_path, tmp_path]
    process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert process.returncode == 1
    assert "Timeout (" in process.stderr


def test_worker_exit_after_deadline_leaves_other_trials_result(
    small_dataset_path, tmp_path, monkeypatch
):
    def execute(controller: SearchController, poll):
        spec = controller.manifest.spec
        devices = DeviceSelector(spec, has_gpu=False)
        machines = Machines([Node("node", "host", {"CPU": 1, "memory": 8e9})])
        placement = Placement(
            spec.resources, machines, devices.compute_workload(controller.get_pending_params(), 0)
        )
        dispatcher = Dispatcher(controller, placement, devices, set())
        worker = Worker(
            controller.manifest, controller.task.load(), controller.run_directory, "cpu"
        )
        while assignment := dispatcher.assign_requests("worker"):
            (request,) = assignment.requests.values()
            started_numbers.append(request.params["number"])
            if len(started_numbers) == 2:
                clock = SimpleNamespace(time=Mock(return_value=request.deadline + 2))
                monkeypatch.setattr("search.execution.dispatch.time", clock)
                dispatcher.on_worker_exit("worker", "The actor died.")
                continue
            worker.set_requests([request])
            while dispatcher.on_updates("worker", worker.run_step()):
                pass

    started_numbers = []
    monkeypatch.setattr("search.execution.local.execute_in_process", execute)
    spec = {"task": "sleeping", "space": {"number": [0, 1]}, "seeds": 1, "time_budget": "1h"}
    result = search.run(spec, small_dataset_path, tmp_path, in_process=True, quiet=True)
    complete_number, _, tested_number = started_numbers
    assert tested_number == complete_number
    assert result.state == "finished"
    assert result.ended == {"complete": 1}
    assert "Interrupted trials" in result.caveats[0]


@pytest.mark.parametrize("task_name", ["baselines", "families", "icu-families"])
def test_driver_fits_no_plugin_classifier(small_dataset_path, icu_data, monkeypatch, task_name):
    monkeypatch.setattr(SVC, "fit", fit := Mock())
    space = {"classifier": {"sklearn.svm:SVC": {"kernel": "linear", "C": 1e9}}}
    if task_name == "baselines":
        space["pair"] = "top1"
    spec = search.load_spec({"task": task_name, "space": space})
    with open_task(spec, icu_data if task_name == "icu-families" else small_dataset_path) as task:
        assert (
            task.estimate_memory(next(iter(task.spec.search_space.iterate_example_points())), "cpu")
            > 0
        )
    fit.assert_not_called()


@pytest.mark.parametrize("method_name", ["__init__", "train_and_validate", "save"])
def test_exception_fails_only_its_own_trial(small_dataset_path, tmp_path, monkeypatch, method_name):
    method = getattr(Sleeper, method_name)

    def fail_one_trial(sleeper, *arguments):
        result = method(sleeper, *arguments)
        if sleeper.params.number == 1:
            raise ValueError("number must not be 1")
        return result

    monkeypatch.setattr(Sleeper, method_name, fail_one_trial)
    monkeypatch.setattr(SleepingTask, "shares_computation", lambda *_: True)
    spec = {"task": "sleeping", "space": {"number": [0, 1, 2, 3]}, "seeds": 1, "pruning": "none"}
    with pytest.raises(search.SearchError, match="1 of 4 trials failed"):
        run_in_process(spec, small_dataset_path, tmp_path)
    table = read_leaderboard(tmp_path).set_index("number").sort_index()
    assert table["state"].tolist() == ["complete", "failed", "complete", "complete"]
    assert table["checks"][[0, 2, 3]].tolist() == [3, 3, 3]
