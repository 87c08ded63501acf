"""Needs a GPU, and no Ray."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from amr_models.hardware.check import check_device, list_built_in_networks
from amr_models.hardware.comparison import NO_NOISE
from amr_models.icu.data import IcuData
from amr_models.icu.params import IcuParams
from amr_models.icu.trainer import IcuTrainer
from amr_models.recommender.data import SpectraData
from amr_models.recommender.params import RecommenderParams
from amr_models.recommender.spectrum_embedders.mlp import Mlp
from amr_models.recommender.trainer import RecommenderTrainer
from amr_models.training.acceleration import Acceleration, get_supported_acceleration
from amr_models.training.cuda_graph import CaptureWarning
from amr_models.training.errors import is_device_failure, is_out_of_memory
from data_prep import Dataset, IcuDataset
from tests.amr_models.networks import NETWORKS, format_network_id

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device"),
    pytest.mark.filterwarnings("error::amr_models.training.cuda_graph.CaptureWarning"),
]
PLUGIN_SOURCE = """
from torch import nn
class Net(nn.Sequential):
    def __init__(self, inputs, outputs, params):
        super().__init__(nn.Dropout(params.dropout), nn.Linear(inputs, outputs))
"""


@pytest.fixture(scope="module")
def training_data(small_dataset_path):
    return replace(SpectraData.load(Dataset(small_dataset_path)), code={"own.py": PLUGIN_SOURCE})


def create_replicates(
    training_data, params, device="cuda", seeds=(0, 1), level=Acceleration.NONE, **options
):
    params = RecommenderParams(**{"size": "S", "max_epochs": 4, "scaling": "global"} | params)
    replicates = RecommenderTrainer(
        training_data, "micro_auc", device, **options
    ).create_replicates(params, seeds)
    replicates.max_acceleration = level
    return replicates


def collect_losses(replicates, check_count=2):
    return [replicates.train_and_validate().loss for _ in range(check_count)]


@pytest.mark.parametrize(
    "network", [*NETWORKS, {"spectrum_embedder": "own.py:Net"}], ids=format_network_id
)
def test_gpu_training_matches_cpu(training_data, network):
    params = network | NO_NOISE | {"batch_size": 16, "checks_per_epoch": 20}
    cpu, gpu = (create_replicates(training_data, params, device) for device in ("cpu", "cuda"))
    assert collect_losses(gpu, 1) == pytest.approx(collect_losses(cpu, 1), rel=1e-3)
    logits = (
        replicates.build_model().logits(training_data.split.val.intensities)
        for replicates in (cpu, gpu)
    )
    np.testing.assert_allclose(*logits, atol=0.01)


@pytest.mark.parametrize("network", NETWORKS, ids=format_network_id)
def test_captured_and_stacked_steps_match_eager_dropout(training_data, network):
    optimized = create_replicates(training_data, network)
    eager = create_replicates(training_data, network, stack=False, capture=False)
    assert collect_losses(optimized) == pytest.approx(collect_losses(eager), rel=2e-3)
    for actual_fit, expected_fit in zip(optimized.fits, eager.fits, strict=True):
        assert actual_fit.rng.generator.get_offset() == expected_fit.rng.generator.get_offset() > 0


@pytest.mark.parametrize("network", NETWORKS, ids=format_network_id)
def test_accelerated_steps_match_float32(training_data, network):
    accelerated = create_replicates(training_data, network, level=Acceleration.KERNELS)
    assert collect_losses(accelerated) == pytest.approx(
        collect_losses(create_replicates(training_data, network)), rel=1e-2
    )
    assert accelerated.note is None
    assert bool(accelerated.acceleration) == bool(get_supported_acceleration(torch.device("cuda")))


def test_stopped_fits_are_removed_from_a_captured_stack(small_dataset_path):
    training_data = SpectraData.load(Dataset(small_dataset_path), folds=3)
    params = {"lr": 1e-3, "patience": 1, "checks_per_epoch": 3, "loss": "focal"}
    optimized = create_replicates(training_data, params)
    eager = create_replicates(training_data, params, stack=False, capture=False)
    while not (expected := eager.train_and_validate()).finished:
        assert optimized.train_and_validate().loss == pytest.approx(expected.loss, rel=1e-3)
    assert len({fit.steps for fit in optimized.fits}) > 1


@pytest.mark.parametrize(
    "network", [{}, {"embedder": "gru"}, {"spectrum_embedder": "own.py:Net"}], ids=format_network_id
)
@pytest.mark.parametrize("level", [Acceleration.NONE, Acceleration.KERNELS])
def test_restored_fit_matches_uninterrupted_fit(training_data, network, level):
    first, second = (create_replicates(training_data, network, level=level) for _ in range(2))
    first.train_and_validate()
    second.load_state(first.get_state())
    assert collect_losses(second) == pytest.approx(collect_losses(first), rel=1e-5)


def test_a_failed_capture_falls_back_and_leaves_the_process_usable(training_data, monkeypatch):
    expected = collect_losses(create_replicates(training_data, {}, seeds=[0]))
    forward = Mlp.forward
    with monkeypatch.context() as patch:
        patch.setattr(Mlp, "forward", lambda *a: (y := forward(*a)) + 0 * y.sum().item())
        replicates = create_replicates(training_data, {}, seeds=[0])
        with pytest.warns(CaptureWarning):
            checks = [replicates.train_and_validate() for _ in range(2)]
    assert "plain steps" in checks[1].note
    assert [check.loss for check in checks] == pytest.approx(expected, rel=1e-4)
    assert torch.rand(3, device="cuda").isfinite().all()
    assert collect_losses(create_replicates(training_data, {}, seeds=[0])) == pytest.approx(
        expected, rel=1e-4
    )


@pytest.mark.parametrize("capture", [False, True])
def test_icu_gpu_training_matches_cpu(icu_data, capture):
    training_data = IcuData.load(IcuDataset(icu_data), 5)
    cpu, gpu = (
        IcuTrainer(training_data, "roc_auc", device, capture).create_replicates(IcuParams(), [0])
        for device in ("cpu", "cuda")
    )
    assert collect_losses(gpu) == pytest.approx(collect_losses(cpu), rel=1e-3)
    assert gpu.train_and_validate().scores == pytest.approx(
        cpu.train_and_validate().scores, abs=0.01
    )


@pytest.mark.parametrize(
    "params", list_built_in_networks(), ids=lambda p: getattr(p, "embedder", "icu")
)
def test_device_check_passes_and_peak_memory_is_within_estimate(params):
    result = check_device("cuda", [params], timed=True)
    assert not result.problems and not result.notes
    # cuBLAS keeps a workspace for each stream, which placement's margin covers.
    timing = result.networks[0].timing
    assert timing.peak_memory < 1.5 * timing.counted_memory + 5e8


def test_running_out_of_memory_is_recognised():
    with pytest.raises(RuntimeError) as raised:
        torch.empty(2**42, device="cuda")
    assert is_out_of_memory(raised.value) and not is_device_failure(raised.value)
