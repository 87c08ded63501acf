import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from data_prep import Dataset, InputError, prepare_spectra, prepare_table
from data_prep.spectra.binning import bin_file
from tests.helpers import write_spectrum


@pytest.fixture
def lab(tmp_path):
    for index in range(12):
        write_spectrum(tmp_path / f"spectra/day{index % 2}/s{index}.txt", index)
    rows = [f"s{index},{'RS'[index % 2]},S" for index in range(12)]
    (tmp_path / "labels.csv").write_text("\n".join(["id,Amikacin,Colistin", *rows, ""]))
    return tmp_path


def prepare_lab_dataset(lab_directory, output_name="data", **options):
    return prepare_spectra(
        lab_directory / "spectra",
        lab_directory / "labels.csv",
        lab_directory / output_name,
        **options,
    )


def test_real_pseudomonas(real_data_directory, tmp_path):
    directory = real_data_directory / "pseudomonas"
    manifest = prepare_spectra(
        directory / "spectra", directory / "ast_data.csv", tmp_path, stage="preprocessed"
    )
    assert manifest.counts == {"spectra": 30, "labels": 330, "drugs": 11, "skipped": 0}
    assert manifest.recipe == "external"
    assert all(Dataset(tmp_path).drugs.values())


@pytest.mark.parametrize("recipe", [None, "paper"])
def test_stored_rows_match_source_bins_and_labels(lab, recipe):
    assert prepare_lab_dataset(lab, recipe=recipe).recipe == (recipe or "driams")
    schema = pq.read_schema(lab / "data/spectra.parquet")
    assert schema.field("intensities").type == pa.list_(pa.float32(), 6000)
    dataset = Dataset(lab / "data")
    val = dataset.split("val")
    for row, name in enumerate(dataset.spectra.query("split == 'val'")["spectrum_id"]):
        path = next(lab.rglob(f"{name}.txt"))
        np.testing.assert_array_equal(
            val.intensities[row], bin_file(path, "raw", recipe or "driams")
        )
        assert val.resistant[val.spectrum == row].tolist() == [int(name[1:]) % 2 == 0, False]


def test_skipped_spectra_are_listed_with_reasons(lab):
    (lab / "spectra/day0/s0.txt").write_text("")
    (lab / "spectra/day1/s1.txt").rename(lab / "spectra/=2+3.txt")
    (lab / "spectra/._s2.txt").write_bytes(b"\0\5")
    assert prepare_lab_dataset(lab).counts == {
        "spectra": 10,
        "labels": 20,
        "drugs": 2,
        "skipped": 3,
    }
    assert dict(pd.read_csv(lab / "data/skipped.csv").to_numpy()) == {
        "s0": "empty",
        "s1": "no spectrum file",
        "'=2+3": "no row in the label table",
    }


def test_failed_prepare_preserves_existing_dataset(lab):
    before = prepare_lab_dataset(lab)
    for output_name in ("data", "new"):
        with pytest.raises(InputError, match="--stage raw"):
            prepare_lab_dataset(lab, output_name, stage="preprocessed")
    assert Dataset(lab / "data").manifest == before
    assert not (lab / "new").exists()


def test_output_directory_with_other_files_is_not_overwritten(lab):
    first = prepare_lab_dataset(lab)
    assert prepare_lab_dataset(lab) == first
    assert prepare_lab_dataset(lab, seed=1).content_hash != first.content_hash
    (lab / "data/notes.txt").write_text("mine")
    for output_name in ("data", "spectra"):
        with pytest.raises(InputError, match="contains other files"):
            prepare_lab_dataset(lab, output_name)
    assert (lab / "data/notes.txt").read_text() == "mine"


def test_given_split_is_kept_and_cross_split_patients_are_counted(lab):
    split_names = ["train", "val", "test"]
    rows = [f"s{index},R,{split_names[index % 3]},p{max(index, 1)}" for index in range(12)]
    (lab / "labels.csv").write_text("\n".join(["id,Amikacin,split,patient", *rows]))
    manifest = prepare_lab_dataset(lab)
    assert [manifest.splits[name]["spectra"] for name in split_names] == [4, 4, 4]
    assert manifest.notes[1].startswith("1 patients or isolates are in more than one of the given")


def test_unmatched_ids_are_rejected(lab):
    (lab / "labels.csv").write_text("id,Amikacin\nother,R\n")
    with pytest.raises(InputError, match=r"table has other; the input has s0"):
        prepare_lab_dataset(lab)


def test_corrupt_and_newer_datasets_are_rejected(lab):
    prepare_lab_dataset(lab)
    path = lab / "data/spectra.parquet"
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        Dataset(lab / "data").split("train")
    manifest = json.loads((lab / "data/manifest.json").read_text())
    (lab / "data/manifest.json").write_text(json.dumps(manifest | {"format_version": 99}))
    with pytest.raises(InputError, match="Upgrade"):
        Dataset(lab / "data")


@pytest.mark.parametrize("form", ["csv", "semicolons", "parquet"])
def test_feature_table(lab, form):
    table = pd.DataFrame({"id": [f"s{n}" for n in range(12)], "a": np.arange(12) / 4, "b": -1})
    table.loc[3, "a"] = None
    path = lab / f"features.{form}"
    if form == "parquet":
        table[::-1].to_parquet(path)
    else:
        table[::-1].to_csv(path, **({} if form == "csv" else {"sep": ";", "decimal": ","}))
    manifest = prepare_table(path, lab / "labels.csv", lab / "data")
    assert (manifest.feature_names, manifest.counts["skipped"]) == (["a", "b"], 1)
    spectra = pd.read_parquet(lab / "data/spectra.parquet")
    for name, values in zip(spectra["spectrum_id"], spectra["intensities"], strict=True):
        assert values.tolist() == [int(name[1:]) / 4, -1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,a\ns0,1\ns0,2\n", "two rows for s0"),
        ("id,a\ns0,1\ns1,high\n", "line 3: 'high' under a"),
        ("id,a,amikacin\ns0,1,0\n", "results for amikacin"),
        ("id,a,Amikacin MIC\ns0,1,0\n", "results for Amikacin MIC"),
    ],
)
def test_invalid_feature_table_is_rejected(lab, text, message):
    (lab / "features.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        prepare_table(lab / "features.csv", lab / "labels.csv", lab / "data")


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_identifiers_are_not_features(lab, form):
    identifiers = ["mrn", "PatientID", "Accession No.", "hadm_id", "medical record number", "Fall"]
    features = ["fliD", "copy_number", "ID1", "lipid", "NO"]
    table = pd.DataFrame(
        7, pd.Index([f"s{n}" for n in range(12)], name="id"), identifiers + features
    )
    getattr(table.assign(mrn="text"), f"to_{form}")(lab / f"features.{form}")
    pd.read_csv(lab / "labels.csv").assign(Fall=range(1, 13)).to_csv(lab / "labels.csv")
    tables = lab / f"features.{form}", lab / "labels.csv"
    manifest = prepare_table(*tables, lab / "data", columns={"patient": "Fall"})
    assert manifest.feature_names == features
    assert all(name in " ".join(manifest.notes) for name in identifiers)


def test_peak_lists_use_peaks_recipe(lab):
    for index, path in enumerate((lab / "spectra").rglob("*.txt")):
        path.write_text("".join(f"{3000 + 700 * n + index} {n + 1}\n" for n in range(9)))
    with pytest.raises(InputError, match="--stage peaks"):
        prepare_lab_dataset(lab)
    manifest = prepare_lab_dataset(lab, stage="peaks")
    assert (manifest.recipe, manifest.features, manifest.counts["spectra"]) == ("peaks", 6000, 12)


def test_in_memory_tables_match_files(lab):
    labels = pd.read_csv(lab / "labels.csv")
    frame = pd.DataFrame({"f0": np.arange(12) / 4, "f1": -1}, pd.Index(labels["id"], name="id"))
    frame.to_csv(lab / "features.csv")
    expected = prepare_table(lab / "features.csv", lab / "labels.csv", lab / "data")
    binary_labels = labels.set_index("id").eq("R").rename_axis(None)
    for features, results in (
        (frame[::-1], labels),
        (frame.reset_index().assign(accession_no=7), lab / "labels.csv"),
        (frame.rename_axis(None)[::-1], binary_labels),
        (frame.to_numpy(), labels),
        (frame.reset_index(drop=True), labels),
        ([frame[:5], frame[5:]], [labels[:9], labels[9:]]),
    ):
        manifest = prepare_table(features, results, lab / "data")
        assert (manifest.content_hash, manifest.feature_names) == (
            expected.content_hash,
            ["f0", "f1"],
        )
    for features, results, message in (
        (frame.to_numpy()[1:], labels, "no ids"),
        (frame.reset_index(drop=True), labels[::-1], "no ids"),
        (frame, labels.drop(columns="id"), "no ids"),
        (frame.assign(f1="<0.5"), labels, "f1 is not numeric"),
        (frame.set_axis(["a", "a"], axis=1), labels, "several columns named a"),
        (frame, labels.assign(Colistin="maybe"), "'DataFrame' line 1: 'maybe'"),
    ):
        with pytest.raises(InputError, match=message):
            prepare_table(features, results, lab / "data")
