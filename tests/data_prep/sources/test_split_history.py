"""`--splits-from` never moves a patient to another split."""

import json

import numpy as np
import pandas as pd
import pytest

from data_prep import Dataset, InputError, prepare_table


def create_tables(rows, patient_format="{:05}", id_prefix="s"):
    """Rows `n` and `n + 200` belong to one patient."""
    ids = pd.Index([f"{id_prefix}{row}" for row in rows], name="id")
    values = np.random.default_rng(0).normal(size=(600, 5))[list(rows)]
    labels = {
        "patient": [patient_format.format(row % 200 + 1) for row in rows],
        "Meropenem": ["RS"[row % 2] for row in rows],
    }
    return pd.DataFrame(values, ids).add_prefix("f"), pd.DataFrame(labels, ids)


def read_splits(path):
    return Dataset(path).spectra.set_index("spectrum_id")["split"]


@pytest.fixture
def first_path(tmp_path):
    prepare_table(*create_tables(range(200)), tmp_path / "first")
    return tmp_path / "first"


@pytest.mark.parametrize("patient_format", ["{}", "{}.0"])
@pytest.mark.parametrize("includes_earlier_rows", [False, True])
def test_reformatted_patient_ids_keep_their_split(
    tmp_path, first_path, patient_format, includes_earlier_rows
):
    tables = [create_tables(range(200, 400), patient_format)]
    if includes_earlier_rows:
        tables.append(create_tables(range(200)))
    prepare_table(*zip(*tables, strict=True), tmp_path / "second", splits_from=first_path)
    before = read_splits(first_path)
    after = read_splits(tmp_path / "second")
    assert all(after[f"s{row + 200}"] == before[f"s{row}"] for row in range(200))
    assert Dataset(tmp_path / "second").spectra["unit"].nunique() == 200


def test_reformatted_patient_ids_are_one_unit_without_splits_from(tmp_path):
    tables = create_tables(range(200)), create_tables(range(200, 400), "{}")
    prepare_table(*zip(*tables, strict=True), tmp_path)
    assert Dataset(tmp_path).spectra["unit"].nunique() == 200


def test_omitted_spectra_and_patients_return_to_their_split(tmp_path, first_path):
    before = read_splits(first_path)
    for rows in (range(100), range(50), range(150)):
        prepare_table(*create_tables(rows), first_path, splits_from=first_path, seed=len(rows))
    prepare_table(*create_tables(range(350, 400)), tmp_path / "last", splits_from=first_path)
    restored = read_splits(first_path)
    assert restored.equals(before[restored.index])
    after = read_splits(tmp_path / "last")
    assert all(after[f"s{row + 200}"] == before[f"s{row}"] for row in range(150, 200))


def test_copy_of_an_omitted_spectrum_takes_its_split(tmp_path, first_path):
    prepare_table(*create_tables(range(100)), tmp_path / "second", splits_from=first_path)
    features, labels = create_tables(range(100, 200), "other{}", id_prefix="copy")
    prepare_table(
        features.iloc[:, ::-1], labels, tmp_path / "third", splits_from=tmp_path / "second"
    )
    before = read_splits(first_path)
    after = read_splits(tmp_path / "third")
    assert all(after[f"copy{row}"] == before[f"s{row}"] for row in range(100, 200))


def test_patient_that_joins_two_earlier_splits_is_rejected(tmp_path):
    features, labels = create_tables(range(400))
    prepare_table(features, labels.drop(columns="patient"), tmp_path / "first")
    with pytest.raises(InputError, match=r"more than one split.* Prepare without --splits-from"):
        prepare_table(features, labels, tmp_path / "second", splits_from=tmp_path / "first")


def test_patient_who_crossed_a_given_split_is_kept_and_counted(tmp_path):
    features, labels = create_tables([0, 1, 200])
    prepare_table(features, labels.assign(split=["test", "val", "train"]), tmp_path)
    for _ in range(2):
        manifest = prepare_table(*create_tables([0, 1, 200, 400]), tmp_path, splits_from=tmp_path)
        assert read_splits(tmp_path).tolist() == ["test", "val", "train", "train"]
        assert any("1 patients or isolates are in more" in note for note in manifest.notes)


def test_format_2_with_unrecorded_omissions_is_rejected(tmp_path, first_path):
    prepare_table(*create_tables(range(100)), first_path, splits_from=first_path)
    manifest = json.loads((first_path / "manifest.json").read_text()) | {"format_version": 2}
    del manifest["split_history_rows"]
    (first_path / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(InputError, match="did not record their split"):
        prepare_table(*create_tables(range(200)), tmp_path / "last", splits_from=first_path)
