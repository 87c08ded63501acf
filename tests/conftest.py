from pathlib import Path

import pandas as pd
import pytest

import search
from data_prep import Dataset, prepare_driams, prepare_icu, simulate_icu, simulate_maldi
from tests.helpers import (
    SMALL_ICU_SPEC,
    SMALL_SPEC,
    prepare_table_dataset,
    run_and_export,
    run_in_process,
    simulate_tables,
)

SHARED_DATA_DIRECTORY = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def real_data_directory():
    """Real spectra and records, which are not part of the repository."""
    if not SHARED_DATA_DIRECTORY.is_dir():
        pytest.skip("the real data in ../shared/data are absent")
    return SHARED_DATA_DIRECTORY


@pytest.fixture(scope="session")
def driams_directory(tmp_path_factory):
    return simulate_maldi(tmp_path_factory.mktemp("driams"), n=300)


@pytest.fixture(scope="session")
def spectra_data(driams_directory, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("spectra")
    prepare_driams(driams_directory, output_directory)
    return Dataset(output_directory)


@pytest.fixture(scope="session")
def tables():
    """Features and labels of a simulated cohort, in bins coarse enough to train on quickly."""
    return simulate_tables(2400, bin_count=600)


@pytest.fixture(scope="session")
def small_dataset_path(tables, tmp_path_factory):
    """A dataset on which a trial takes a fraction of a second."""
    features, labels = tables
    return prepare_table_dataset(
        features.iloc[:200, :100], labels[:200], tmp_path_factory.mktemp("tiny")
    )


@pytest.fixture(scope="session")
def hospital_datasets(tables, tmp_path_factory):
    """Two datasets with no patient in common. Only the second tests Ciprofloxacin."""
    features, labels = tables
    is_first_hospital = pd.factorize(labels["patient"])[0] // 6 % 2 == 0
    directory = tmp_path_factory.mktemp("hospitals")
    return [
        prepare_table_dataset(features.iloc[:, :150], table, directory / name)
        for name, table in (
            ("a", labels[is_first_hospital].drop(columns="Ciprofloxacin")),
            ("b", labels[~is_first_hospital]),
        )
    ]


@pytest.fixture(scope="session")
def general_export(hospital_datasets, tmp_path_factory):
    """An export trained on the first hospital. Its run directory is the sibling `run`."""
    return run_and_export(
        SMALL_SPEC, hospital_datasets[0], tmp_path_factory.mktemp("general"), "space.scaling=global"
    )


@pytest.fixture(scope="session")
def species_export(hospital_datasets, general_export, tmp_path_factory):
    directory = tmp_path_factory.mktemp("species")
    overrides = "space.size=S", "space.lr=[1e-3,1e-2]", "space.max_epochs=3", "seeds=1"
    run_in_process("species", hospital_datasets[0], directory / "run", *overrides)
    search.export(directory / "run", directory / "export", fallback=general_export, report=False)
    return directory / "export"


@pytest.fixture(scope="session")
def icu_export(icu_data, tmp_path_factory):
    return run_and_export(
        SMALL_ICU_SPEC, icu_data, tmp_path_factory.mktemp("lstm"), "space.max_epochs=8"
    )


@pytest.fixture(scope="session")
def icu_data(tmp_path_factory):
    directory = tmp_path_factory.mktemp("icu")
    prepare_icu(simulate_icu(directory / "events"), directory / "data")
    return directory / "data"
