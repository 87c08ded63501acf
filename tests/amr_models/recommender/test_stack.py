"""Stacked seeds, which a GPU uses, against single fits. Both run on the CPU here."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from amr_models.recommender.data import SpectraData
from amr_models.recommender.params import RecommenderParams
from amr_models.recommender.trainer import RecommenderTrainer
from amr_models.training.protocol import Diverged
from data_prep import Dataset
from tests.amr_models.networks import NETWORKS, format_network_id


@pytest.fixture(scope="module")
def training_data(small_dataset_path):
    return SpectraData.load(Dataset(small_dataset_path))


def create_replicates(training_data, stack, seeds=(0, 1, 2), **params):
    trainer = RecommenderTrainer(training_data, "micro_auc", stack=stack)
    return trainer.create_replicates(
        RecommenderParams(**{"size": "S", "scaling": "global"} | params), seeds
    )


def assert_training_matches(single, stacked):
    """Compare each check and the final predictions. Return the stack sizes at each check."""
    sizes = []
    while not all(fit.finished for fit in single.fits):
        sizes.append(sorted(len(stack.fits) for stack in stacked.update_stacks()))
        expected = single.train_and_validate()
        actual = stacked.train_and_validate()
        assert (actual.steps, actual.finished) == (expected.steps, expected.finished)
        assert actual.loss == pytest.approx(expected.loss, rel=1e-4)
        assert actual.best == pytest.approx(expected.best, abs=1e-3)
    x = single.fits[0].device_split.split.val.intensities
    np.testing.assert_allclose(
        single.build_model().logits(x), stacked.build_model().logits(x), atol=2e-3
    )
    return sizes


@pytest.mark.parametrize("network", NETWORKS, ids=format_network_id)
def test_a_stack_agrees_with_single_fits_under_dropout(training_data, network):
    params = network | {"max_epochs": 1, "checks_per_epoch": 2, "weight_decay": 0.1}
    stacked = create_replicates(training_data, True, **params)
    single = create_replicates(training_data, False, **params)
    if stacked.is_stacked:
        assert assert_training_matches(single, stacked) == [[3], [3]]
        return
    assert network.get("embedder") not in ("morgan", "onehot", "lingo", "none")
    assert [len(stack.fits) for stack in stacked.update_stacks()] == [1, 1, 1]
    # Seeds that cannot stack take the same operations as single fits, so two steps suffice.
    single.train_steps(2)
    stacked.train_steps(2)
    for expected, actual in zip(single.fits, stacked.fits, strict=True):
        assert actual.steps == 2
        torch.testing.assert_close(
            actual.network.state_dict(), expected.network.state_dict(), rtol=0, atol=0
        )


def test_stopped_seeds_are_removed_from_the_stack(training_data):
    params = {"lr": 3e-3, "patience": 1, "max_epochs": 4, "checks_per_epoch": 6, "loss": "focal"}
    single, stacked = (
        create_replicates(training_data, stack, range(4), **params) for stack in (False, True)
    )
    sizes = assert_training_matches(single, stacked)
    assert sizes[0] == [4] and len({size for (size,) in sizes}) > 2
    assert [fit.steps for fit in stacked.fits] == [fit.steps for fit in single.fits]
    first_stopped_fit = min(stacked.fits, key=lambda fit: fit.steps)
    for tensor in (
        *first_stopped_fit.network.parameters(),
        *first_stopped_fit.adam.get_state().list_tensors(),
    ):
        assert tensor.untyped_storage().nbytes() == tensor.nbytes  # No view of a stacked tensor.


@pytest.mark.parametrize(("batching", "batch_size"), [("pairs", 16), ("spectra", 32)])
def test_folds_have_separate_rows_scaling_and_schedules(small_dataset_path, batching, batch_size):
    training_data = SpectraData.load(Dataset(small_dataset_path), folds=3)
    params = {"batching": batching, "batch_size": batch_size, "scaling": "standard"}
    single, stacked = (
        create_replicates(
            training_data, stack, [0, 1], max_epochs=1, checks_per_epoch=2, lr=1e-4, **params
        )
        for stack in (False, True)
    )
    first = assert_training_matches(single, stacked)[0]
    assert max(first) > 1 and (len(first) > 1 or batching == "spectra")


@pytest.mark.parametrize("written_by_stack", [False, True])
def test_a_stack_continues_from_a_checkpoint(training_data, written_by_stack):
    params = {"max_epochs": 2, "checks_per_epoch": 2}
    first = create_replicates(training_data, written_by_stack, **params)
    second = create_replicates(training_data, True, **params)
    first.train_and_validate()
    second.train_and_validate(), second.train_and_validate()
    second.load_state({name: array.copy() for name, array in first.get_state().items()})
    assert assert_training_matches(first, second) == [[3]] * 3


def test_divergence_of_one_seed_does_not_affect_the_others(training_data):
    replicates = create_replicates(training_data, True)
    with torch.no_grad():
        next(replicates.fits[1].network.parameters()).fill_(torch.nan)
    replicates.train_steps(2)
    finite = [
        all(tensor.isfinite().all() for tensor in fit.network.parameters())
        for fit in replicates.fits
    ]
    assert finite == [True, False, True]
    with pytest.raises(Diverged, match="seed=1,"):
        replicates.run_validation()


def test_plugin_module_is_neither_stacked_nor_captured(training_data):
    class_source = "class Net(Linear):\n def __init__(self, a, b, _): super().__init__(a, b)"
    plugin_data = replace(
        training_data, code={"own.py": f"from torch.nn import Linear\n{class_source}"}
    )
    replicates = create_replicates(plugin_data, True, spectrum_embedder="own.py:Net")
    assert not replicates.is_stacked and not replicates.fits[0].network.capturable
