"""Datasets that are prepared again with new data, and their subgroup columns."""

import json
import shutil

import pandas as pd
import pytest

from data_prep import Dataset, InputError, prepare_spectra, prepare_table
from tests.helpers import run_cli, write_spectrum


def write_month_tables(directory, name, sample_indices, get_patient=lambda n: f"p{n}"):
    ids = [f"s{n}" for n in sample_indices]
    features = pd.DataFrame({"id": ids, "a": sample_indices, "b": 0.5})
    features[["id", "a", "b"] if name == "jan" else ["b", "id", "a"]].to_csv(
        directory / f"{name}.x.csv"
    )
    labels = {
        "id": ids,
        "patient": map(get_patient, sample_indices),
        "date": pd.Timestamp("2024-01-01") + pd.to_timedelta(list(sample_indices), "D"),
        "Ward": ["ICU" if n % 2 else "007" for n in sample_indices],
        "MEM" if name == "jan" else "Meropenem": ["RS"[n % 2] for n in sample_indices],
    }
    pd.DataFrame(labels).to_csv(directory / f"{name}.csv", index=False)
    return directory / f"{name}.x.csv", directory / f"{name}.csv"


def read_splits(path):
    return Dataset(path).spectra.set_index("spectrum_id")["split"]


def downgrade_to_format_1(path):
    manifest = json.loads((path / "manifest.json").read_text()) | {"format_version": 1}
    for key in ("breakpoints", "columns", "drug_counts", "kept"):
        del manifest[key]
    (path / "manifest.json").write_text(json.dumps(manifest))
    (path / "details.parquet").unlink()


@pytest.mark.parametrize("version", [1, 2])
def test_earlier_spectra_and_patients_keep_their_splits(tmp_path, version):
    january = write_month_tables(tmp_path, "jan", range(40))
    february = write_month_tables(
        tmp_path, "feb", range(40, 61), lambda n: "P39" if n == 40 else f"p{n}"
    )
    prepare_table(*january, tmp_path / "old")
    if version == 1:
        downgrade_to_format_1(tmp_path / "old")
    before = read_splits(tmp_path / "old")
    prepare_table(
        *zip(january, february, strict=True), tmp_path / "new", splits_from=tmp_path / "old"
    )
    after = read_splits(tmp_path / "new")
    assert after[before.index].equals(before) and after["s40"] == before["s39"] == "test"
    assert after.value_counts().to_dict() == {"train": 43, "val": 9, "test": 9}
    dataset = Dataset(tmp_path / "new")
    first_feature = dataset.intensities(after.notna().to_numpy())[:, 0]
    assert first_feature.tolist() == [int(name[1:]) for name in after.index]

    # The patient's split is inherited even if the earlier spectrum is absent.
    prepare_table(*february, tmp_path / "alone", splits_from=tmp_path / "old")
    assert read_splits(tmp_path / "alone")["s40"] == "test"
    with pytest.raises(InputError, match="No spectrum or patient"):
        prepare_table(
            *write_month_tables(tmp_path, "dec", [90]), tmp_path / "x", splits_from=tmp_path / "old"
        )


def test_spots_in_several_directories_share_a_split(tmp_path):
    for index in range(8):
        write_spectrum(tmp_path / f"jan/s{index}_A1.txt", index)
    labels = write_month_tables(tmp_path, "jan", range(8), lambda n: "")[1]
    with pytest.raises(InputError, match="--id-pattern"):
        prepare_spectra(tmp_path / "jan", labels, tmp_path / "data")
    prepare_spectra(tmp_path / "jan", labels, tmp_path / "data", id_pattern="{id}_{spot}")
    before = read_splits(tmp_path / "data")

    shutil.copytree(tmp_path / "jan", tmp_path / "feb")
    for path in (tmp_path / "feb").iterdir():
        path.rename(path.with_name(path.name.replace("A1", "H12").replace("s0", "s8")))
    write_month_tables(tmp_path, "feb", [8], lambda n: "")
    command = ["prepare", "spectra", "jan", "feb", "--labels", "jan.csv", "--labels", "feb.csv"]
    command += ["--id-pattern", "{id}_{spot}", "--splits-from", "data", "--out", "data"]
    stdout = run_cli(*command, "--keep", "ward", "--result", "<==S", cwd=tmp_path).stdout
    after = read_splits(tmp_path / "data")
    assert len(after) == 16 and after[before.index].equals(before)
    assert all(after[f"s{n}_H12"] == before[f"s{n}_A1"] for n in range(1, 8))
    assert "MEM -> Meropenem" in stdout and "Ward -> kept" in stdout
    assert ["Meropenem", "9", "5"] in [line.split() for line in stdout.splitlines()]


def test_dates_and_kept_columns_are_excluded_from_training_data(tmp_path):
    tables = write_month_tables(tmp_path, "jan", range(3))
    plain_manifest = prepare_table(*tables, tmp_path / "data")
    subgroup_manifest = prepare_table(*tables, tmp_path / "data", keep=["ward"])
    assert (subgroup_manifest.content_hash, subgroup_manifest.feature_names) == (
        plain_manifest.content_hash,
        ["a", "b"],
    )
    assert Dataset(tmp_path / "data").subgroups.to_dict("list") == {
        "date": list(pd.date_range("2024-01-01", periods=3)),
        "ward": ["007", "ICU", "007"],
    }
    for name, message in (("wart", "Did you mean 'Ward'"), ("patient", "reserved column name")):
        with pytest.raises(InputError, match=message):
            prepare_table(*tables, tmp_path / "data", keep=[name])


def test_format_1_dataset_opens_with_defaults(tmp_path):
    manifest = prepare_table(*write_month_tables(tmp_path, "jan", range(9)), tmp_path / "data")
    downgrade_to_format_1(tmp_path / "data")
    dataset = Dataset(tmp_path / "data")
    assert (dataset.manifest.content_hash, dataset.manifest.breakpoints) == (
        manifest.content_hash,
        None,
    )
    assert len(dataset.split("train").intensities) == 6
    assert dataset.subgroups["date"].isna().tolist() == [True] * 9


def test_driams_dates_are_stored(spectra_data):
    is_site_a = spectra_data.spectra["site"] == "DRIAMS-A"
    assert spectra_data.subgroups["date"].notna().equals(is_site_a)
