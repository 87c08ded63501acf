"""CUDA graph logic, with a mock GPU. test_cuda.py tests it on a real one."""

import gc
from contextlib import contextmanager
from typing import override
from unittest.mock import MagicMock

import pytest
import torch
from torch.torch_version import TorchVersion

from amr_models.hardware.synthetic_data import (
    DataShape,
    generate_random_spectra,
    generate_random_windows,
    get_catalogue_drugs,
)
from amr_models.icu.params import IcuParams
from amr_models.icu.trainer import IcuTrainer
from amr_models.recommender.params import RecommenderParams
from amr_models.recommender.trainer import RecommenderTrainer
from amr_models.training import cuda_graph
from amr_models.training.cuda_graph import (
    CaptureWarning,
    CudaStream,
    GraphRunner,
    Stream,
    run_steps,
)
from amr_models.training.protocol import Diverged
from amr_models.training.runtime import use_seed
from tests.amr_models.streams import FailingCaptureStream, ReplayingStream, use_streams

GPU = torch.device("cuda", 0)


def create_recommender_replicates(stack=True, **params):
    data = generate_random_spectra(DataShape(20, get_catalogue_drugs(3)), 40)
    params = RecommenderParams(size="S", batch_size=16, checks_per_epoch=2, **params)
    return RecommenderTrainer(data, "micro_auc", stack=stack).create_replicates(params, [0, 1])


def create_icu_replicates():
    return IcuTrainer(generate_random_windows(100, DataShape()), "roc_auc").create_replicates(
        IcuParams(), [0]
    )


def collect_history(replicates):
    return [
        (check.loss, check.scores) for check in (replicates.train_and_validate() for _ in range(2))
    ]


@pytest.mark.parametrize("start", [create_recommender_replicates, create_icu_replicates])
def test_graph_replays_match_eager_steps(start, monkeypatch):
    expected = collect_history(start())
    use_streams(monkeypatch, lambda: stream)
    stream = ReplayingStream()
    assert collect_history(start()) == expected
    assert stream.replay_count >= 6 and stream.capture_count == (
        1 if start is create_recommender_replicates else 2
    )


@pytest.mark.parametrize("start", [create_recommender_replicates, create_icu_replicates])
def test_failed_capture_falls_back_and_warns_once(start, monkeypatch):
    expected = collect_history(start())
    use_streams(monkeypatch, FailingCaptureStream)
    with pytest.warns(
        CaptureWarning, match=r"not permitted when stream is capturing\)"
    ) as recorded_warnings:
        assert collect_history(replicates := start()) == expected
    assert len(recorded_warnings) == 1 and "plain steps" in replicates.train_and_validate().note


def test_device_failure_during_capture_is_raised():
    class Broken(FailingCaptureStream):
        @override
        def wait_for_steps(self):
            raise torch.AcceleratorError("CUDA error: an illegal memory access was encountered")

    with pytest.raises(torch.AcceleratorError):
        GraphRunner(Broken()).run(lambda: None)


class QueueingStream(Stream):
    """Counts its activations since the last synchronisation."""

    queued = 0

    @contextmanager
    @override
    def make_current(self):
        self.queued += 1
        yield

    @override
    def wait_for_steps(self):
        self.queued = 0


def test_streams_run_round_robin_and_synchronize_after_an_error():
    def generate_steps(name, count):
        for _ in range(count):
            order.append(name)
            yield
        raise MemoryError

    order = []
    streams = [QueueingStream(), QueueingStream()]
    with pytest.raises(MemoryError):
        run_steps({streams[0]: generate_steps("a", 9), streams[1]: generate_steps("b", 2)})
    assert order == [*"ababa"] and [stream.queued for stream in streams] == [0, 0]


def test_nothing_is_queued_when_a_seed_diverges():
    replicates = create_recommender_replicates(stack=False, lr=1e30)
    replicates.streams = [QueueingStream(), QueueingStream()]
    with pytest.raises(Diverged, match="seed=0,"):
        replicates.train_and_validate()
    assert replicates.fits[1].steps and [stream.queued for stream in replicates.streams] == [0, 0]


@pytest.fixture
def cuda(monkeypatch):
    """Mock `torch.cuda` and the allocator's bindings."""
    mock_torch = MagicMock(__version__=torch.__version__)
    mock_torch.cuda.graph_pool_handle.side_effect = object
    monkeypatch.setattr(cuda_graph, "torch", mock_torch)
    yield mock_torch
    cuda_graph._get_torch_stream.cache_clear()


def test_graphs_share_a_pool_only_on_one_stream(cuda):
    first = CudaStream(GPU, 0, True)
    second = CudaStream(GPU, 1, True)
    for stream in (first, first, second):
        stream.capture_graph(lambda: None, [])
    pools = [call.args[0] for call in cuda.cuda.CUDAGraph().capture_begin.call_args_list]
    assert pools[0] is pools[1] is not pools[2]


@pytest.mark.parametrize(("version", "registers"), [("2.13.0+cu130", True), ("2.14.1", False)])
def test_generators_are_registered_where_torch_needs_it(cuda, version, registers):
    cuda.__version__ = TorchVersion(version)
    CudaStream(GPU, 0, True).capture_graph(lambda: None, [MagicMock()])
    assert cuda.cuda.CUDAGraph().register_generator_state.called == registers


def test_an_invalidated_capture_is_cleaned_up_and_shows_its_cause(cuda):
    graph = cuda.cuda.CUDAGraph()
    generator = MagicMock()
    graph.capture_end.side_effect = RuntimeError("a previous error during capture")
    with pytest.raises(RuntimeError, match="the cause"):
        CudaStream(GPU, 0, True).capture_graph(
            MagicMock(side_effect=RuntimeError("the cause")), [generator]
        )
    for restored_generator in (generator, cuda.cuda.default_generators[0]):
        restored_generator.graphsafe_set_state.assert_called_once_with(
            restored_generator.clone_state()
        )
    assert graph.capture_end.called and cuda._C._cuda_endAllocateToPool.called and gc.isenabled()


def test_seeding_covers_the_gpus_generator_and_restores_it(monkeypatch):
    generators = torch.Generator(), torch.Generator()
    monkeypatch.setattr(torch.cuda, "default_generators", generators)
    before = generators[1].get_state()
    with use_seed(7, torch.device("cuda", 1)):
        is_seeded = [
            generator.initial_seed() == 7 for generator in (torch.default_generator, *generators)
        ]
    assert is_seeded == [True, False, True] and torch.equal(generators[1].get_state(), before)
