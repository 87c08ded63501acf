"""Complete searches on a simulated node, which fills its GPUs in order as Ray does."""

from collections import Counter
from itertools import count
from unittest.mock import patch

import pytest

import search
from benchmarks.sleeping import Sleeper
from cluster import ClusterError
from cluster.gpu_health import Gpu
from cluster.machines import Machines, Node
from cluster.placement import Placement
from search.execution.devices import DeviceSelector
from search.execution.dispatch import Dispatcher, GpuReport
from search.execution.worker import Worker
from search.results.run_results import RunResults
from search.study.controller import SearchController
from tests.cluster.logical_gpus import CUDA_ERROR, FIRST_CPU_TRIAL, LogicalCuda, patch_logical_gpus
from tests.helpers import read_leaderboard


class SimulatedNode:
    """`get_error(trial, gpu)` returns the exception that training raises, or a false value."""

    def __init__(
        self,
        core_count,
        gpu_count,
        get_error=lambda trial, gpu: None,
        cuda: LogicalCuda | None = None,
    ):
        self.node = Node("node", "host", {"CPU": core_count, "GPU": gpu_count, "memory": 256e9})
        self.get_error = get_error
        self.cuda = cuda
        self.gpu_snapshots = []
        self.attempts = []

    def __call__(self, controller: SearchController, poll):
        spec = controller.manifest.spec
        data = controller.task.load()
        devices = DeviceSelector(spec, has_gpu=True)
        workload = devices.compute_workload(controller.get_pending_params(), 0)
        placement = Placement(spec.resources, Machines([self.node]), workload)
        dispatcher = Dispatcher(controller, placement, devices, set())
        worker_ids = map(str, count())
        pending = {}
        running = {}
        for _ in range(2000):
            while assignment := dispatcher.assign_requests(worker_id := next(worker_ids)):
                pending[worker_id] = assignment
            if dispatcher.is_finished:
                return
            for worker_id, assignment in list(pending.items()):
                if (gpu := self.find_slot(assignment.resources, running.values())) is not False:
                    worker = Worker(
                        controller.manifest, data, controller.run_directory, assignment.device
                    )
                    worker.set_requests([*assignment.requests.values()])
                    steps = self.iter_steps(worker_id, worker, gpu, dispatcher)
                    running[worker_id] = gpu, pending.pop(worker_id).resources, steps
            self.gpu_snapshots.append([gpu for gpu, *_ in running.values()])
            running = {worker_id: entry for worker_id, entry in running.items() if next(entry[2])}
        raise AssertionError("the search did not finish within 2000 steps")

    def find_slot(self, request, running):
        if len(running) == self.node.resources["CPU"]:
            return False
        if not request["GPU"]:
            return None
        used_fractions = Counter()
        for gpu, resources, _ in running:
            used_fractions[gpu] += resources["GPU"]
        return next(
            (
                gpu_index
                for gpu_index in range(self.node.gpu_count)
                if used_fractions[gpu_index] + request["GPU"] <= 1
            ),
            False,
        )

    def iter_steps(self, worker_id, worker: Worker, gpu_index, dispatcher: Dispatcher):
        if gpu_index is not None:
            gpu = Gpu("node", str(gpu_index))
            is_idle = gpu in dispatcher.health.quarantined_gpus
            check = self.cuda and self.cuda.run_check("cuda:0", ["morgan"], None, False)
            yield dispatcher.on_gpu_report(worker_id, GpuReport(gpu, is_idle, "new", check))
            while is_idle:
                yield dispatcher.on_gpu_report(worker_id, GpuReport(gpu, is_idle))
        original_advance = Sleeper.train_and_validate

        def advance_or_raise(trial):
            self.attempts.append((trial.params.number, gpu_index))
            if error := self.get_error(trial.params.number, gpu_index):
                raise error
            return original_advance(trial)

        while True:
            with patch.object(Sleeper, "train_and_validate", advance_or_raise):
                updates = worker.run_step()
            should_continue = dispatcher.on_updates(worker_id, updates)
            yield should_continue and not any(update.device_failed for update in updates.values())


@pytest.fixture
def cuda():
    with patch_logical_gpus("benchmarks.sleeping:SleepingTask", logical_cuda := LogicalCuda()):
        yield logical_cuda


@pytest.fixture
def run(cuda, small_dataset_path, tmp_path, monkeypatch):
    def run_search(node, numbers, **settings):
        spec = {"task": "logical_gpu", "space": {"number": list(numbers), "checks": 1}, "seeds": 1}
        if node:
            monkeypatch.setattr("search.execution.local.execute_in_process", node)
        search.run(spec | settings, small_dataset_path, tmp_path, in_process=True)
        return read_leaderboard(tmp_path)

    return run_search


def test_all_gpus_and_remaining_cores_are_used(run):
    node = SimulatedNode(core_count=12, gpu_count=2)
    # All GPU groups come first, so the dispatcher must look ahead for CPU trials.
    table = run(
        node, [*range(30), *range(FIRST_CPU_TRIAL, FIRST_CPU_TRIAL + 10)], best_per="number"
    )
    assert Counter(node.gpu_snapshots[0]) == {0: 4, 1: 4, None: 4}
    assert set(table["state"]) == {"complete"}
    assert all((gpu is None) == (trial >= FIRST_CPU_TRIAL) for trial, gpu in node.attempts)


def test_one_group_uses_both_devices_concurrently(run):
    run(
        node := SimulatedNode(core_count=4, gpu_count=2),
        [0, FIRST_CPU_TRIAL, FIRST_CPU_TRIAL + 1, 1],
    )
    assert Counter(node.gpu_snapshots[0]) == {0: 1, 1: 1, None: 2}


@pytest.mark.parametrize(("core_count", "faulty_gpus"), [(2, {0}), (8, {0}), (8, {1})])
def test_faulty_gpu_is_quarantined_and_fails_no_trial(run, capsys, core_count, faulty_gpus):
    node = SimulatedNode(
        core_count, 2, lambda _, gpu: gpu in faulty_gpus and RuntimeError(CUDA_ERROR)
    )
    assert run(node, range(20))["state"].tolist() == ["complete"] * 20
    assert sum(gpu in faulty_gpus for _, gpu in node.attempts) <= core_count
    assert capsys.readouterr().out.count("No longer using GPU") == 1


def test_simultaneous_failures_do_not_quarantine_gpu(run):
    node = SimulatedNode(4, 1, lambda *_: len(node.attempts) <= 4 and RuntimeError(CUDA_ERROR))
    assert run(node, range(8))["state"].tolist() == ["complete"] * 8


@pytest.mark.parametrize("gpu_count", [1, 3])
def test_trial_that_fails_on_every_gpu_quarantines_none(run, tmp_path, gpu_count):
    node = SimulatedNode(
        gpu_count, gpu_count, lambda trial, _: trial == 10 and RuntimeError(CUDA_ERROR)
    )
    with pytest.raises(search.SearchError, match="1 of 40 trials failed"):
        run(node, range(40))
    assert len({gpu for _, gpu in node.attempts[-6:]}) == gpu_count


def test_search_stops_when_all_gpus_fail(run, tmp_path):
    node = SimulatedNode(2, 2, lambda *_: RuntimeError(CUDA_ERROR))
    with pytest.raises(ClusterError, match=r"No working GPU is left.*illegal memory access"):
        run(node, range(20))
    assert len(list(tmp_path.glob("trials/*"))) <= 4


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        RuntimeError("CUDA error: out of memory"),
        RuntimeError("CUBLAS_STATUS_ALLOC_FAILED"),
    ],
)
def test_out_of_memory_trial_is_retried_once(run, error):
    node = SimulatedNode(4, 1, lambda trial, _: trial == 1 and error)
    with pytest.raises(search.SearchError, match="1 of 8 trials failed"):
        run(node, range(8))
    assert node.attempts.count((1, 0)) == 2


def test_new_gpu_type_that_fails_check_stops_search(run):
    node = SimulatedNode(1, 1, cuda=LogicalCuda(has_mismatch=True))
    with pytest.raises(ClusterError, match="failed its check: morgan: it differs"):
        run(node, range(2))
    assert not node.attempts


def test_in_process_checks_gpu_and_selects_same_devices(run, cuda: LogicalCuda, tmp_path, capsys):
    cuda.has_mismatch = True
    with pytest.raises(ClusterError, match="failed its check: morgan: it differs"):
        run(None, [0, FIRST_CPU_TRIAL])
    cuda.has_mismatch = False
    run(None, [0, FIRST_CPU_TRIAL])
    records = RunResults(tmp_path).records
    assert {record.params["number"]: record.device for record in records} == {
        0: "cuda",
        FIRST_CPU_TRIAL: "cpu",
    }
    stdout = " ".join(capsys.readouterr().out.split())
    assert "the graph failed" in stdout and "the CPU, because logistic does not use a GPU" in stdout


def test_in_process_cuda_error_stops_search_and_fails_no_trial(run, tmp_path):
    failing_advance = patch.object(
        Sleeper, "train_and_validate", side_effect=RuntimeError(CUDA_ERROR)
    )
    with failing_advance, pytest.raises(ClusterError, match="The GPU failed"):
        run(None, range(3))
    assert not any(tmp_path.glob("trials/*"))
