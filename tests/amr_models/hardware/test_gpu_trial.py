"""Validation, checkpointing and saving on a GPU, emulated with the meta device."""

from copy import deepcopy
from typing import override

import pytest
import torch

from amr_models.base_model import load_model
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
from amr_models.training.counting import ResourceCounter, iter_tensors
from tests.amr_models.networks import NETWORKS, format_network_id

aten = torch.ops.aten
COPY_OPERATIONS = {aten._to_copy.default, aten.copy_.default}


class SeparateMemory(ResourceCounter):
    """Enforces a GPU's device rules on the meta device. Copies to the CPU are random values."""

    @override
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        # GPU kernels accept CPU scalars.
        devices = {
            tensor.device.type
            for tensor in iter_tensors([args, kwargs])
            if tensor.is_meta or tensor.dim()
        }
        assert len(devices) < 2 or func in COPY_OPERATIONS, f"{func} mixes devices"
        to_cpu = (kwargs or {}).get("device") == torch.device("cpu")
        if func is aten._to_copy.default and args[0].is_meta and to_cpu:
            return torch.rand(args[0].shape).to(args[0].dtype)
        return super().__torch_dispatch__(func, types, args, kwargs)


def assert_trial_saves_model(trainer, params, directory):
    with SeparateMemory():
        original = trainer.create_replicates(params, [0, 1])
        before = original.train_and_validate()
        resumed = trainer.create_replicates(params, [0, 1])
        resumed.load_state(deepcopy(original.get_state()))
        after = resumed.train_and_validate()
        resumed.save(directory)
    assert after.finished and after.steps == 2 * before.steps
    assert load_model(directory).params == params


@pytest.mark.parametrize("network", NETWORKS, ids=format_network_id)
def test_recommender_trial_does_not_mix_devices(network, tmp_path):
    data = generate_random_spectra(DataShape(300, get_catalogue_drugs(2)), 8)
    params = RecommenderParams(size="S", max_epochs=2, **network)
    assert_trial_saves_model(RecommenderTrainer(data, "micro_auc", "meta"), params, tmp_path)


def test_icu_trial_does_not_mix_devices(tmp_path):
    trainer = IcuTrainer(generate_random_windows(32, DataShape()), "roc_auc", "meta")
    assert_trial_saves_model(trainer, IcuParams(max_epochs=2), tmp_path)


def test_scaler_moments_are_copied_to_the_cpu():
    trainer = RecommenderTrainer(generate_random_spectra(DataShape(300), 8), "micro_auc", "meta")
    with SeparateMemory():
        moments = trainer.create_replicates(RecommenderParams(), [0]).fits[0].device_split.moments
    assert [moment.shape for moment in moments] == [(300,), (300,)]


@pytest.mark.parametrize(
    ("invalid_operation", "message"),
    [(lambda x: x @ torch.ones(3), "mixes devices"), (lambda x: x.numpy(), "to numpy")],
)
def test_separate_memory_mode_rejects_invalid_gpu_operations(invalid_operation, message):
    with pytest.raises((AssertionError, TypeError), match=message), SeparateMemory():
        invalid_operation(torch.ones(3, device="meta"))
