"""The values of weight averaging and jitter."""

from types import SimpleNamespace

import numpy as np
import torch

from amr_models.recommender.data import SpectraData
from amr_models.recommender.noise import Jitter
from amr_models.recommender.params import RecommenderParams
from amr_models.recommender.trainer import RecommenderTrainer
from amr_models.training.dropout import DropoutRng
from data_prep import Dataset


def flatten_weights(network):
    return torch.cat([weights.detach().flatten() for weights in network.parameters()]).numpy()


def create_fixed_rng(uniform_values):
    """An RNG whose draws are `uniform_values`, given from -1 to 1."""
    draws = (torch.tensor(uniform_values) * 2**15).to(torch.int16)
    return SimpleNamespace(draw_integers=lambda shape: draws.reshape(tuple(shape)))


def test_weight_average_is_uniform_at_first_and_then_exponential(small_dataset_path):
    params = RecommenderParams(size="S", lr=1e-2, averaging=0.7, max_epochs=5, checks_per_epoch=1)
    replicates = RecommenderTrainer(
        SpectraData.load(Dataset(small_dataset_path)), "micro_auc"
    ).create_replicates(params, [0])
    (fit,) = replicates.fits
    snapshots = []
    for check_index in range(5):
        replicates.train_and_validate()
        snapshots.append(flatten_weights(fit.network))
        if check_index < 3:  # 1 / 3 exceeds 1 - averaging, and 1 / 4 does not.
            expected = np.mean(snapshots, axis=0)
        else:
            expected = 0.7 * expected + 0.3 * snapshots[-1]
        np.testing.assert_allclose(flatten_weights(fit.validation_network), expected, atol=1e-6)
    assert np.abs(expected - snapshots[-1]).max() > 1e-3


def test_shift_interpolates_towards_a_neighbour_in_proportion_to_mass():
    x = torch.tensor([[0.0, 10, 0, 0]] * 2)
    shifted = Jitter(shift=1, height=0)(x, create_fixed_rng([0.5, -0.5]))
    # The four features move by 0.5 × (0.1, 0.4, 0.7, 1.0) of a bin.
    np.testing.assert_allclose(shifted, [[0, 8, 3.5, 0], [0.5, 8, 0, 0]], atol=1e-6)


def test_height_noise_is_relative_to_each_value():
    noisy = Jitter(shift=0, height=0.2)(
        torch.tensor([[10.0, 4, 0]]), create_fixed_rng([-1, 0.5, 0.5])
    )
    np.testing.assert_allclose(noisy, [[8, 4.4, 0]], atol=1e-6)


def test_height_noise_is_unbiased_and_fills_its_range():
    noisy = Jitter(shift=0, height=0.2)(torch.ones(100, 100), DropoutRng(0, torch.device("cpu")))
    np.testing.assert_allclose([noisy.min(), noisy.mean(), noisy.max()], [0.8, 1, 1.2], atol=4e-3)
