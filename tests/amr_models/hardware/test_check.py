import re
import sys
from contextlib import nullcontext
from dataclasses import replace
from typing import override

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only
from typer.testing import CliRunner

import search
from amr_models.hardware import check as checks
from amr_models.hardware.check import check_device, list_built_in_networks
from amr_models.hardware.comparison import TOLERANCE, compare_training_modes
from amr_models.hardware.devices import choose_device
from amr_models.hardware.harness import RecommenderHarness
from amr_models.hardware.synthetic_data import DataShape, get_catalogue_drugs
from amr_models.icu.params import IcuParams
from amr_models.recommender.params import RecommenderParams
from amr_models.specialists.params import SpecialistParams
from amr_models.training.cuda_graph import GraphRunner
from search.api.check import list_representative_networks
from search.cli import app, main
from tests.amr_models.networks import NETWORKS
from tests.amr_models.streams import FailingCaptureStream, ReplayingStream, use_streams

SHAPE = DataShape(300, get_catalogue_drugs(4))
SMALL_NETWORKS = [RecommenderParams(size="S"), IcuParams()]
PLUGIN_SOURCE = """
from torch import nn

class Noisy(nn.Sequential):
    def __init__(self, inputs, outputs, params):
        super().__init__(nn.Dropout(0.5), nn.Linear(inputs, outputs))
"""


@pytest.mark.parametrize(
    ("params", "has_gpu", "wants_gpu", "device", "reason"),
    [
        (RecommenderParams(), True, None, "cuda", "there is a GPU"),
        (RecommenderParams(), False, None, "cpu", "no GPU"),
        (RecommenderParams(), True, False, "cpu", "turned off"),
        (RecommenderParams(), False, True, "cuda", "asked for"),
        (IcuParams(), True, None, "cpu", "too small"),
        (IcuParams(), True, True, "cuda", "asked for"),
        (SpecialistParams(classifier="mlp-S"), True, None, "cuda", "there is a GPU"),
        (SpecialistParams(classifier="logistic"), True, None, "cpu", "logistic does not"),
        (SpecialistParams(classifier="xgboost"), True, True, "cpu", "xgboost does not"),
    ],
)
def test_choose_device_returns_device_and_reason(params, has_gpu, wants_gpu, device, reason):
    choice = choose_device(params, has_gpu, wants_gpu)
    assert choice.device == device and reason in choice.reason


def test_every_registered_network_is_checked():
    assert {RecommenderParams(**network) for network in NETWORKS} | {IcuParams()} == {
        *list_built_in_networks()
    }


def test_correct_graphs_pass_and_are_timed(monkeypatch):
    use_streams(monkeypatch, ReplayingStream)
    monkeypatch.setattr("amr_models.hardware.timing.TIMING_SECONDS", 0)
    result = check_device("cpu", SMALL_NETWORKS, SHAPE, timed=True)
    assert not result.problems and not result.notes and len(result.networks) == 2
    for network in result.networks:
        assert (
            network.comparison.from_plain < 1e-3
            and network.timing.fit_steps_per_second > 0
            and network.timing.counted_memory > 0
        )


def test_a_graph_that_repeats_its_first_batch_fails(monkeypatch):
    def run(runner, step, *inputs):
        original_run(runner, step, *(runner._inputs or inputs))

    original_run = GraphRunner.run
    use_streams(monkeypatch, ReplayingStream)
    monkeypatch.setattr(GraphRunner, "run", run)
    result = check_device("cpu", SMALL_NETWORKS, SHAPE)
    assert len(result.problems) == 2 and "captured steps differ" in result.problems[0]
    assert all(network.comparison.from_plain > 3 * TOLERANCE for network in result.networks)


def test_a_failed_capture_passes_with_a_note(monkeypatch):
    use_streams(monkeypatch, FailingCaptureStream)
    result = check_device("cpu", SMALL_NETWORKS, SHAPE)
    assert not result.problems and ["plain steps" in note for note in result.notes] == [True, True]


def compare_with_cpu(params, shape=SHAPE):
    """Use `cpu:0` as a mock GPU."""
    return compare_training_modes(params, "cpu:0", shape)


@pytest.mark.parametrize(("factor", "passes"), [(1 + 1e-4, True), (2, False), (torch.nan, False)])
def test_device_with_incorrect_results_fails(factor, passes, monkeypatch):
    def to_device(array, device):
        return torch.from_numpy(array) * (1 if device == "cpu" else factor)

    monkeypatch.setattr("amr_models.training.runtime.to_device", to_device)
    result = compare_with_cpu(SMALL_NETWORKS[0])
    assert result.problem is None if passes else "differs from the CPU's" in result.problem


class Tf32(TorchDispatchMode):
    """Convolutions keep ten bits of their operands' fractions, as on a GPU since the A100."""

    @override
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.overloadpacket.__name__.startswith("convolution"):
            args = tree_map_only(
                torch.Tensor, lambda x: (x.view(torch.int32) & -(2**13)).view(x.dtype), args
            )
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize(
    "params",
    [
        RecommenderParams(size="S", embedder="image"),
        *(
            network
            for network in list_representative_networks(search.load_spec("best"))
            if network.spectrum_embedder == "cnn"
        ),
    ],
)
def test_tf32_rounding_is_within_tolerance(params, monkeypatch):
    def train(harness, device, is_optimized):
        with nullcontext() if device == "cpu" else Tf32():
            return original_train(harness, device, is_optimized)

    original_train = RecommenderHarness.run_training
    monkeypatch.setattr(RecommenderHarness, "run_training", train)
    assert 0 < compare_with_cpu(params, DataShape()).from_cpu < TOLERANCE / 3


def test_stochastic_plugin_skips_cpu_comparison():
    params = RecommenderParams(spectrum_embedder="own.py:Noisy")
    result = compare_with_cpu(params, replace(SHAPE, code={"own.py": PLUGIN_SOURCE}))
    assert (result.problem, result.from_cpu, result.from_plain) == (None, None, 0)
    assert "not compared" in result.notes[0]


@pytest.mark.parametrize(
    ("error", "expected_problem_count"),
    [(torch.AcceleratorError("CUDA error: a fault"), 1), (MemoryError(), 2)],
)
def test_only_a_sticky_error_ends_the_check(error, expected_problem_count, monkeypatch):
    def run(*_):
        raise error

    monkeypatch.setattr(GraphRunner, "run", run)
    problems = check_device("cpu", SMALL_NETWORKS, SHAPE).problems
    assert len(problems) == expected_problem_count and type(error).__name__ in problems[0]


@pytest.mark.skipif(torch.cuda.is_available(), reason="torch can use a GPU here")
def test_a_gpu_that_torch_cannot_use_fails_the_command(monkeypatch, capsys):
    monkeypatch.setattr(checks.shutil, "which", lambda name: f"/usr/bin/{name}")
    monkeypatch.setattr(sys, "argv", ["amr-search", "check"])
    monkeypatch.setattr("signal.signal", lambda *_: None)
    with pytest.raises(SystemExit, match="1"):
        main()
    assert f"cuda:0: torch {torch.__version__}, built for" in capsys.readouterr().err


def test_check_command_prints_status_of_each_network(monkeypatch):
    monkeypatch.setattr(checks, "list_built_in_networks", lambda: SMALL_NETWORKS[1:])
    monkeypatch.setattr("amr_models.hardware.timing.TIMING_SECONDS", 0)
    passed = CliRunner().invoke(app, ["check", "--device", "cpu"])
    assert passed.exit_code == 0 and "No GPU was tested" in passed.output
    assert re.search(r"icu +ok +– +0 +[\d,.]+ +– +0\.00", passed.output)
    monkeypatch.setattr("amr_models.hardware.comparison.TOLERANCE", -1)
    failed = CliRunner().invoke(app, ["check", "--device", "cpu"])
    assert failed.exit_code == 1 and re.search("icu +failed", failed.output)


def test_check_with_a_spec_tests_its_networks():
    spec = {"space": {"size": "S", "lr": [1e-4, 1e-3], "loss": ["bce", "focal"]}}
    result = search.check(spec, device="cpu")
    names = [network.name for network in result.devices[0].networks]
    assert result.passed and names == ["morgan size=S", "morgan size=S loss=focal"]


@pytest.mark.parametrize(
    ("preset", "name"),
    [("recommender", "embedder"), ("wide", "embedder"), ("wide", "size"), ("icu", "loss")],
)
def test_a_few_networks_cover_a_presets_choices(preset, name):
    spec = search.load_spec(preset)
    networks = list_representative_networks(spec)
    assert {getattr(network, name) for network in networks} == {*spec.search_space.get_values(name)}
    assert len(networks) <= 15


def test_noise_that_only_some_trials_use_is_checked():
    space = {"shift": {"low": 0.0, "high": 0.5}, "height_noise": [0, 0.3], "averaging": [0, 0.5]}
    networks = list_representative_networks(
        search.load_spec({"space": space, "sampler": "random", "trials": 9})
    )
    for name in space:
        assert {bool(getattr(network, name)) for network in networks} == {False, True}
