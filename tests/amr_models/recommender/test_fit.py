from dataclasses import replace
from typing import override

import numpy as np
import pytest
import torch

from amr_models import Model
from amr_models.hardware.check import OPTIONAL_STEP_PARAMS
from amr_models.recommender.batches import Examples, Schedule
from amr_models.recommender.data import SpectraData
from amr_models.recommender.embedders import EMBEDDERS
from amr_models.recommender.params import RecommenderParams
from amr_models.recommender.trainer import RecommenderTrainer
from amr_models.spectra.metrics import SpectraScorer
from amr_models.training.protocol import Diverged
from data_prep import Dataset, InputError


@pytest.fixture(scope="module")
def training_data(small_dataset_path):
    return SpectraData.load(Dataset(small_dataset_path))


def train_to_completion(replicates):
    checks = [replicates.train_and_validate()]
    while not checks[-1].finished:
        checks.append(replicates.train_and_validate())
    return checks


def test_default_schedule_matches_the_paper():
    schedule = Schedule.from_params(409_395, RecommenderParams())
    assert (schedule.batch_size, schedule.warm_up_steps, schedule.validation_interval) == (
        128,
        250,
        320,
    )
    assert schedule.total_steps == 50 * 3199


@pytest.mark.parametrize("label_count", [5, 231, 3000])
def test_warm_up_ends_before_early_stopping_on_small_data(label_count):
    schedule = Schedule.from_params(label_count, RecommenderParams())
    assert schedule.warm_up_steps <= schedule.total_steps / 5
    assert 10 * schedule.validation_interval >= min(500, schedule.total_steps)


def test_epoch_contains_each_example_once_for_any_step_ranges():
    schedule = Schedule.from_params(300, RecommenderParams())
    all_batches = schedule.get_batches(0, 0, 9)
    chunked_batches = np.concatenate(
        [schedule.get_batches(0, *span) for span in ((0, 2), (2, 7), (7, 9))]
    )
    np.testing.assert_array_equal(all_batches, chunked_batches)
    assert sorted(all_batches[3:6].ravel()) == [*range(300), *[300] * 84]
    assert (all_batches[:3] != all_batches[3:6]).any()


@pytest.mark.parametrize("batching", ["pairs", "spectra"])
def test_examples_hold_every_label_once(training_data, batching):
    examples = Examples.from_labels(training_data.split.train, batching, torch.device("cpu"))
    train = training_data.split.train
    valid_mask = examples.weights.bool()
    assert (
        examples.spectrum[:, None].expand_as(valid_mask)[valid_mask].tolist()
        == train.spectrum.tolist()
    )
    assert examples.drugs[valid_mask].tolist() == train.drug.tolist()
    assert examples.targets[valid_mask].tolist() == train.resistant.tolist()


def test_early_stopping_keeps_best_weights(training_data):
    trainer = RecommenderTrainer(training_data, "pair_auc")
    replicates = trainer.create_replicates(
        RecommenderParams(size="S", lr=5e-3, batch_size=64, patience=2), [0]
    )
    checks = train_to_completion(replicates)
    scores = [check.scores[0] for check in checks]
    schedule = replicates.fits[0].schedule
    assert schedule.warm_up_steps < checks[-1].steps < schedule.total_steps
    assert max(scores[-2:]) <= checks[-1].best[0] == max(scores)
    logits = replicates.build_model().logits(training_data.split.val.intensities)[0]
    assert replicates.fits[0].device_split.scorer(
        logits[training_data.split.val.spectrum, training_data.split.val.drug]
    ) == max(scores)


def test_seed_result_is_independent_of_other_seeds(training_data):
    params = RecommenderParams(size="S", max_epochs=2)
    trainer = RecommenderTrainer(training_data, "spectrum_auc")
    single_seed, two_seeds = (
        train_to_completion(trainer.create_replicates(params, seeds))[-1] for seeds in ([1], [0, 1])
    )
    assert single_seed.best[0] == two_seeds.best[1] != two_seeds.best[0]


@pytest.mark.parametrize("recipe", [{}, OPTIONAL_STEP_PARAMS])
def test_restored_fit_matches_uninterrupted_fit(training_data, recipe):
    trainer = RecommenderTrainer(training_data, "spectrum_auc")
    params = RecommenderParams(size="S", max_epochs=3, **recipe)
    first = trainer.create_replicates(params, [0, 1])
    second = trainer.create_replicates(params, [0, 1])
    first.train_and_validate()
    second.load_state({name: array.copy() for name, array in first.get_state().items()})
    assert train_to_completion(first) == train_to_completion(second)


@pytest.mark.parametrize("embedder", ["morgan", "own.py:Net"])
def test_the_loss_is_part_of_a_configurations_identity_but_not_of_its_architecture(embedder):
    baseline = RecommenderParams(embedder=embedder)
    focal = RecommenderParams(embedder=embedder, loss="focal", alpha=0.8, gamma=2)
    assert RecommenderParams(embedder=embedder, loss="bce", alpha=0.3) == baseline
    assert baseline.get_identity() == ({} if embedder == "morgan" else {"embedder": embedder})
    assert focal.get_identity() == baseline.get_identity() | {"loss": "focal", "gamma": 2}
    assert focal.architecture == baseline.architecture


def test_training_uses_the_configured_loss(training_data):
    def compute_first_loss(**loss):
        replicates = trainer.create_replicates(RecommenderParams(size="S", **loss), [0])
        replicates.train_steps(1)
        return replicates.run_validation().loss

    trainer = RecommenderTrainer(training_data, "micro_auc")
    assert compute_first_loss(loss="balanced", alpha=0.5) == pytest.approx(compute_first_loss() / 2)
    assert compute_first_loss(loss="focal", alpha=0.5) < compute_first_loss() / 3


def test_lower_is_better_metric_is_minimized(training_data, monkeypatch):
    class Error(SpectraScorer):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.sign = -1

        @override
        def __call__(self, scores):
            return 1 - super().__call__(scores)

    params = RecommenderParams(size="S", lr=5e-3, max_epochs=6, checks_per_epoch=2, patience=2)
    higher = train_to_completion(
        RecommenderTrainer(training_data, "pair_auc").create_replicates(params, [0])
    )
    monkeypatch.setattr("amr_models.recommender.fit.SpectraScorer", Error)
    lower = train_to_completion(
        RecommenderTrainer(training_data, "pair_auc").create_replicates(params, [0])
    )
    assert [check.best[0] for check in lower] == [1 - check.best[0] for check in higher]


def test_divergence_raises(training_data):
    with pytest.raises(Diverged):
        train_to_completion(
            RecommenderTrainer(training_data, "spectrum_auc").create_replicates(
                RecommenderParams(size="S", lr=1e30), [0]
            )
        )


@pytest.mark.parametrize("embedder", EMBEDDERS)
def test_training_updates_every_weight_and_saved_model_matches(training_data, embedder, tmp_path):
    params = RecommenderParams(embedder=embedder, size="S", batch_size=4)
    replicates = RecommenderTrainer(training_data, "spectrum_auc").create_replicates(params, [3])
    fit = replicates.fits[0]
    before = {name: weights.clone() for name, weights in fit.network.named_parameters()}
    replicates.train_steps(3)
    replicates.run_validation()
    unchanged_names = [
        name for name, tensor in fit.network.named_parameters() if torch.equal(tensor, before[name])
    ]
    assert all(
        "key.bias" in name for name in unchanged_names
    )  # Softmax ignores what all keys share.
    replicates.save(tmp_path)
    logits = Model.load(tmp_path).logits(training_data.split.val.intensities)[0]
    np.testing.assert_array_equal(logits, fit.network.score_all(fit.device_split.spectra))


def test_model_rejects_dataset_with_different_recipe(training_data, small_dataset_path):
    model = (
        RecommenderTrainer(training_data, "spectrum_auc")
        .create_replicates(RecommenderParams(size="S"), [0, 1])
        .build_model()
    )
    predicted = model.predict(Dataset(small_dataset_path))
    assert len(predicted) == Dataset(small_dataset_path).manifest.splits["test"]["spectra"]
    assert ((predicted > 0) & (predicted < 1)).all(axis=None)
    with pytest.raises(InputError, match=r"recipe 'paper'.*'table'"):
        replace(model, provenance=replace(model.provenance, recipe="paper")).predict(
            Dataset(small_dataset_path)
        )
