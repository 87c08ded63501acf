"""Copies of a measurement under different ids stay in one split, fold and partition."""

import json
import shutil
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

from amr_models.spectra.splits import SplitSource, Subset
from data_prep import Dataset, InputError, prepare_driams, prepare_spectra, prepare_table
from tests.helpers import read_leaderboard, run_in_process, write_spectrum

FOREST_SPEC = {
    "task": "baselines",
    "space": {"classifier": "random_forest", "pair": "top1"},
    "seeds": 1,
}


def create_noise(row_count=200, feature_count=20):
    return np.random.default_rng(0).normal(size=(row_count, feature_count))


def create_doubled_tables(values, **label_columns):
    """Each row of `values` twice, as a000 and b000, with a random label."""
    ids = pd.Index([f"{copy}{row:03}" for copy in "ab" for row in range(len(values))], name="id")
    results = np.random.default_rng(1).choice(["R", "S"], len(values))
    labels = {"species": "Escherichia coli", "Meropenem": np.tile(results, 2), **label_columns}
    return pd.DataFrame(np.tile(values, (2, 1)), ids).add_prefix("f"), pd.DataFrame(labels, ids)


def prepare_format_2(tables, path):
    """A dataset as release 0.3 stored it, with no detection of copies."""
    with patch("data_prep.spectra.writer._mark_copies"):
        prepare_table(*tables, path)
    manifest = json.loads((path / "manifest.json").read_text()) | {"format_version": 2}
    (path / "manifest.json").write_text(json.dumps(manifest))
    return path


def assert_copies_grouped(path):
    dataset = Dataset(path)
    source = SplitSource.from_dataset(dataset, folds=5, include_test=True, load_intensities=False)
    originals = dataset.spectra["spectrum_id"].str[1:].to_numpy()
    assert (dataset.spectra.groupby(originals)[["unit", "split"]].nunique() == 1).all(axis=None)
    assert dataset.spectra["unit"].nunique() == len(set(originals))
    for subset in (Subset(), Subset(partition=1), Subset(train_spectra=101)):
        for split in source.create_splits(subset, [0]).values():
            parts = [
                set(originals[part.rows])
                for part in (split.train, split.val, source.get_test_labels(subset))
            ]
            assert sum(map(len, parts)) == len(set.union(*parts))


@pytest.mark.parametrize(
    "values",
    [
        create_noise(),
        create_noise(feature_count=2),
        create_noise().round(1),
        (create_noise(feature_count=300) * 100).round().clip(0),
        np.c_[create_noise(feature_count=3), create_noise() > 0],
    ],
    ids=["noise", "narrow", "rounded", "sparse-integers", "mixed"],
)
def test_copies_share_a_split_fold_and_partition(tmp_path, values):
    manifest = prepare_table(*create_doubled_tables(values), tmp_path)
    assert_copies_grouped(tmp_path)
    assert [split["spectra"] for split in manifest.splits.values()] == [280, 60, 60]
    assert any("200 spectra are copies of another" in note for note in manifest.notes)


def test_doubled_noise_scores_at_chance(tmp_path):
    prepare_table(*create_doubled_tables(create_noise()), tmp_path / "data")
    run_in_process(FOREST_SPEC, tmp_path / "data", tmp_path / "run", "folds=5")
    assert read_leaderboard(tmp_path / "run")["val_mean"].max() == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize(
    "values",
    [
        create_noise(feature_count=300) > 0,
        (create_noise(feature_count=300) > 1) * np.linspace(1, 2, 300) - np.linspace(0, 1, 300),
        create_noise(feature_count=300).round().clip(0, 2),
        np.c_[create_noise() > 0, (60 + 15 * create_noise(feature_count=1)).round()],
    ],
    ids=["genes", "scaled-genes", "allele-counts", "genes-and-age"],
)
def test_equal_discrete_rows_are_independent(tmp_path, values):
    split = np.repeat(["train", "test"], 200)
    prepare_table(*create_doubled_tables(values.astype(float), split=split), tmp_path)
    assert Dataset(tmp_path).spectra["unit"].nunique() == 400


def test_all_zero_rows_of_a_peak_table_are_independent(tmp_path):
    features, labels = create_doubled_tables(create_noise().clip(0))
    features.iloc[200:] = 0.0
    prepare_table(features, labels, tmp_path)
    assert Dataset(tmp_path).spectra["unit"].nunique() == 400


def test_given_split_that_separates_copies_is_rejected(tmp_path):
    tables = create_doubled_tables(create_noise(), split=["train"] * 399 + ["test"])
    with pytest.raises(InputError, match=r"copies of 1 .* a199 \(train\) = b199 \(test\)"):
        prepare_table(*tables, tmp_path / "data")
    assert not (tmp_path / "data").exists()


def test_copies_join_their_patients(tmp_path):
    patients = [f"p{row // 2}" for row in range(1, 21)] + [f"q{row // 2}" for row in range(20)]
    prepare_table(*create_doubled_tables(create_noise(20), patient=patients), tmp_path)
    assert Dataset(tmp_path).spectra["unit"].nunique() == 1


def test_format_2_split_that_separates_copies_is_rejected(tmp_path):
    tables = create_doubled_tables(create_noise())
    path = prepare_format_2(tables, tmp_path / "data")
    with pytest.raises(InputError, match=r"separates copies .* Prepare the dataset again"):
        run_in_process(FOREST_SPEC, path, tmp_path / "run")
    with pytest.raises(InputError, match=r"separates copies .* omit .* --splits-from"):
        prepare_table(*tables, tmp_path / "next", splits_from=path)


def test_format_2_folds_group_copies(tmp_path):
    split = np.tile(["train", "train", "val", "test"], 100)
    path = prepare_format_2(create_doubled_tables(create_noise(), split=split), tmp_path / "data")
    assert_copies_grouped(path)

    with patch.object(Dataset, "has_regrouped_copies", False):
        run_in_process(FOREST_SPEC, path, tmp_path / "run", "folds=2")
    with pytest.raises(InputError, match="copies of a measurement were not grouped"):
        run_in_process(FOREST_SPEC, path, tmp_path / "run", "folds=2")


def test_copied_spectrum_files_share_a_split(tmp_path):
    labels = create_doubled_tables(create_noise(8))[1]
    for name in labels.index:
        write_spectrum(tmp_path / f"spectra/{name}.txt", int(name[1:]))
    prepare_spectra(tmp_path / "spectra", labels, tmp_path / "data")
    spectra = Dataset(tmp_path / "data").spectra
    assert spectra["unit"].tolist() == [*range(8)] * 2
    assert spectra["split"][:8].tolist() == spectra["split"][8:].tolist()


def test_driams_copies_across_sites_share_a_split(tmp_path):
    root = tmp_path / "driams"
    codes = [f"c{index}" for index in range(12)]
    for site, shift in (("DRIAMS-B", 0), ("DRIAMS-C", 5)):
        (root / site / "id/2018").mkdir(parents=True)
        table = pd.DataFrame({"code": codes, "species": "Escherichia coli", "Meropenem": "R"})
        table.to_csv(root / site / "id/2018/2018_clean.csv", index=False)
        for index, code in enumerate(codes):
            write_spectrum(root / site / f"raw/2018/{code}.txt", (index + shift) % 12)
    prepare_driams(root, tmp_path / "data")
    spectra = Dataset(tmp_path / "data").spectra
    assert spectra.groupby("unit")["split"].nunique().tolist() == [1] * 12

    published = {f"DRIAMS-B/2018/{code}.txt": "B_test" for code in codes}
    split_file = tmp_path / "split.json"
    split_file.write_text(json.dumps(published))
    prepare_driams(root, tmp_path / "data", split_files=[split_file])
    assert set(Dataset(tmp_path / "data").spectra["split"]) == {"test"}

    shutil.copy(root / "DRIAMS-B/raw/2018/c0.txt", root / "DRIAMS-B/raw/2018/c1.txt")
    split_file.write_text(json.dumps(published | {"DRIAMS-B/2018/c1.txt": "B_train"}))
    with pytest.raises(InputError, match="separates copies"):
        prepare_driams(root, tmp_path / "data", split_files=[split_file])
