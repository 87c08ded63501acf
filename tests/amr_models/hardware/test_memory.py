import pytest
import torch

from amr_models.hardware.memory import MemoryCounter
from amr_models.hardware.memory_bound import compute_cpu_memory_bound
from amr_models.hardware.synthetic_data import (
    DataShape,
    generate_random_spectra,
    get_catalogue_drugs,
)
from amr_models.icu.params import IcuParams
from amr_models.recommender.params import RecommenderParams
from amr_models.recommender.trainer import RecommenderTrainer
from amr_models.training.counting import ResourceCounter

PLUGIN_SOURCE = """
from torch import nn

class Wide(nn.Sequential):
    def __init__(self, inputs, outputs, params):
        super().__init__(nn.Linear(inputs, 5000), nn.Linear(5000, outputs))

class Reading(Wide):
    def forward(self, x):
        return super().forward(x / x.max().item())
"""
SHAPE = DataShape(
    200, get_catalogue_drugs(4), spectrum_count=128, label_count=512, code={"own.py": PLUGIN_SOURCE}
)


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_counter_tracks_allocations_but_not_views(device):
    existing_tensor = torch.ones(1000, device=device)
    with ResourceCounter() as counter:
        output = (existing_tensor[:500] * 2 + 1).add_(1).view(2, -1)
    assert (counter.peak_bytes, counter.allocated_bytes) == (4000, output.nbytes)


@pytest.mark.parametrize(
    ("embedder", "device"), [("morgan", "cpu"), ("morgan", "cuda"), ("image", "cuda")]
)
def test_estimate_from_one_fit_bounds_trial_peak_memory(embedder, device):
    params = RecommenderParams(embedder=embedder)
    trainer = RecommenderTrainer(
        generate_random_spectra(SHAPE, 128), "micro_auc", device.replace("cuda", "meta")
    )
    with ResourceCounter() as trial_counter:
        trainer.create_replicates(params, range(3)).train_steps(1)
    estimated_bytes = MemoryCounter(SHAPE).estimate_trial_bytes(params, 3, device)
    assert (
        0.95 * trial_counter.peak_bytes <= estimated_bytes <= 2 * trial_counter.peak_bytes
    )  # A GPU holds a pool as well.


def test_images_are_counted_for_all_drugs_and_seeds_share_their_pool():
    counter = MemoryCounter()
    params = RecommenderParams(embedder="image")
    activation = 74 * 64 * 64 * 128 * 4
    fit = counter.measure_fit(params, "cuda")
    assert fit.step_bytes > 5 * activation
    assert (
        counter.estimate_trial_bytes(params, 5, "cuda")
        - counter.estimate_trial_bytes(params, 1, "cuda")
        == 4 * fit.persistent_bytes
    )


def test_concurrent_seeds_have_separate_pools():
    counter = MemoryCounter(SHAPE)
    params = RecommenderParams(embedder="cnn")
    fit = counter.measure_fit(params, "cuda")
    three_seed_bytes = counter.estimate_trial_bytes(params, 3, "cuda")
    assert three_seed_bytes - counter.estimate_trial_bytes(params, 1, "cuda") == 2 * (
        fit.persistent_bytes + fit.step_bytes
    )
    trainer = RecommenderTrainer(generate_random_spectra(SHAPE, 8), "micro_auc", "meta")
    assert len(trainer.create_replicates(params, range(3)).streams) == 3


@pytest.mark.parametrize(
    ("name", "device"), [("Wide", "cpu"), ("Wide", "cuda"), ("Reading", "cuda")]
)
def test_plugin_module_is_measured(name, device):
    fit = MemoryCounter(SHAPE).measure_fit(
        RecommenderParams(spectrum_embedder=f"own.py:{name}"), device
    )
    weights = 4 * 5000 * (200 + 64)
    assert fit.persistent_bytes == pytest.approx(4 * weights, rel=0.05) and fit.step_bytes > weights


def test_measurement_is_cached_across_data_axes_and_learning_rates():
    counter = MemoryCounter(SHAPE)
    first = counter.measure_fit(RecommenderParams(size="S"), "cuda")
    other = RecommenderParams(size="S", lr=0.1, species="Escherichia coli", start="source")
    assert counter.measure_fit(other, "cuda") is first
    assert (
        counter.measure_fit(RecommenderParams(size="S", batch_size=512), "cuda").step_bytes
        > first.step_bytes
    )


def test_icu_memory_scales_with_hidden_states():
    fit = MemoryCounter(SHAPE).measure_fit(IcuParams(hidden=100, batch_size=1000), "cuda")
    gates_and_states = 4 * 14 * 7 * 100 * 1000
    assert gates_and_states < fit.step_bytes < 2 * gates_and_states


@pytest.mark.parametrize("spectrum_count", [40, 3000])
@pytest.mark.parametrize(
    "options",
    [
        {"embedder": "none", "size": "Linear"},
        {"embedder": "morgan", "size": "M", "scaling": "standard", "batching": "spectra"},
        {"embedder": "onehot", "averaging": 0.9, "height_noise": 0.5, "shift": 1, "pooling": 3},
        {"embedder": "lingo", "spectrum_embedder": "cnn", "input_dropout": 0.3, "power": 0.5},
    ],
    ids=str,
)
def test_cpu_memory_bound_exceeds_the_count(options, spectrum_count):
    shape = DataShape(1500, get_catalogue_drugs(12), spectrum_count, 12 * spectrum_count)
    params = RecommenderParams(**options)
    estimated_bytes = MemoryCounter(shape).estimate_trial_bytes(params, 5, "cpu", has_folds=True)
    assert estimated_bytes <= compute_cpu_memory_bound(params, shape, 5) <= 100 * estimated_bytes


def test_cpu_memory_bound_is_infinite_for_other_embedders():
    assert compute_cpu_memory_bound(RecommenderParams(embedder="image"), SHAPE, 1) == float("inf")
