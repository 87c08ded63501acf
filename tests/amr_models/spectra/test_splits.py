from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from amr_models.recommender.batches import Schedule
from amr_models.recommender.data import SpectraData
from amr_models.recommender.params import RecommenderParams
from amr_models.recommender.trainer import RecommenderTrainer
from amr_models.spectra.splits import SplitSource, Subset, get_training_labels
from data_prep import Dataset


@pytest.fixture(scope="module")
def pool(hospital_datasets):
    return SplitSource.from_dataset(
        Dataset(hospital_datasets[1]), include_test=True, load_intensities=False
    )


def get_patients(pool, labels):
    return set(pool.metadata["unit"][labels.rows])


@pytest.mark.parametrize(
    "subset",
    [Subset(), Subset(partition=2), Subset(species="Escherichia coli"), Subset(train_spectra=200)],
)
def test_folds_do_not_split_patients_or_overlap_test_set(pool, subset):
    pool = replace(pool, folds=3)
    splits = pool.create_splits(subset, [0, 1])
    test = get_patients(pool, pool.get_test_labels(subset))
    assert list(splits) == [*range(6)]
    for split in splits.values():
        train = get_patients(pool, split.train)
        val = get_patients(pool, split.val)
        assert train and val and not (train & val or test & (train | val))
    val_rows = np.concatenate([splits[fold].val.rows for fold in range(3)])
    assert sorted(val_rows) == get_training_labels(splits).rows.tolist()
    assert splits[0].val.rows.tolist() != splits[3].val.rows.tolist()


def test_partitions_have_different_test_sets(pool):
    first, second = (pool.get_test_labels(Subset(partition=partition)).rows for partition in (1, 2))
    assert len(first) == pytest.approx(len(pool.metadata) / 3, rel=0.05)
    assert len(np.intersect1d(first, second)) < len(first) / 2


@pytest.mark.parametrize("site", ["Ward 7", "DRIAMS-B"])
def test_budgets_are_nested_and_include_validation_outside_driams(pool, site):
    pool = replace(pool, metadata=pool.metadata.assign(site=site))
    budgets = 50, 100, 400
    splits = [pool.create_splits(Subset(train_spectra=budget), [0])[0] for budget in budgets]
    for small, large in pairwise(splits):
        assert set(small.train.rows) < set(large.train.rows)
        assert set(small.val.rows) <= set(large.val.rows)
    for budget, split in zip(budgets, splits, strict=True):
        train_count = len(split.train.rows)
        val_count = len(split.val.rows)
        assert not get_patients(pool, split.train) & get_patients(pool, split.val)
        if site == "DRIAMS-B":
            assert (train_count, val_count) == (budget, (pool.metadata["split"] == "val").sum())
        else:
            assert train_count + val_count == budget and 0.1 < val_count / budget < 0.3


def test_explicit_checks_per_epoch_is_respected_on_small_data():
    assert (
        Schedule.from_params(2048, RecommenderParams(checks_per_epoch=4)).validation_interval == 4
    )


def test_scaling_is_fitted_on_fold_training_spectra(small_dataset_path):
    training_data = SpectraData.load(Dataset(small_dataset_path), folds=2)
    for scaling in ("standard", "global"):
        for fit in (
            RecommenderTrainer(training_data, "micro_auc")
            .create_replicates(RecommenderParams(size="S", scaling=scaling), [0])
            .fits
        ):
            x = fit.network.scaler(fit.device_split.spectra[fit.device_split.split.train.rows])
            assert x.square().mean() == pytest.approx(1, abs=1e-4)
            assert (x.mean(0).abs().max() < 1e-4) == (scaling == "standard")
