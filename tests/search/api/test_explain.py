"""`explain` finds the simulated markers within a species, and none under shuffled labels."""

import numpy as np
import pandas as pd
import pytest

import search
from benchmarks import cohorts
from data_prep import InputError, prepare_table
from data_prep.simulate.instrument import DEFAULT_DIFFICULTY, _sample_proteome, _sample_site_effects
from tests.helpers import run_and_export

SEED = 3
FAMILIES = {
    "mlp": {"max_epochs": 10},
    "logistic": {"screening": 300, "C": 0.01},
    "lightgbm": {"screening": 100, "trees": 20},
    "extra_trees": {"screening": 100, "trees": 20},
}


def export_families(families, data, directory, **spec_fields):
    spec = {
        "task": "families",
        "space": {"classifier": {name: FAMILIES[name] for name in families}},
    }
    return run_and_export(spec | {"seeds": 1, "folds": 2} | spec_fields, data, directory)


@pytest.fixture(scope="module")
def spectra_path(tmp_path_factory):
    """Two species, which differ far more than their lineages do."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cohorts, "CACHE_DIRECTORY", tmp_path_factory.mktemp("peaks"))
        return cohorts.get_spectra_cohort(
            700, SEED, tested=100, species=2, drug="Ciprofloxacin"
        ).path


def get_marker_masses(species):
    """Return the masses of the peaks that only some lineages of `species` have."""
    lineages = [set(peaks[0]) for peaks in _sample_proteome(SEED, species, DEFAULT_DIFFICULTY)]
    masses = set.union(*lineages) - set.intersection(*lineages)
    return np.array([*masses]) * (1 + _sample_site_effects(SEED, "DRIAMS-A")[0])


@pytest.mark.parametrize("families", [*([name] for name in FAMILIES), ["mlp", "logistic"]])
def test_explain_finds_marker_peaks(spectra_path, tmp_path, families):
    export = export_families(families, spectra_path, tmp_path, ensemble=len(families) > 1)
    importance = search.explain(export, spectra_path, tmp_path / "out")
    assert list(importance)[:6] == ["species", "drug", "mz", "importance", "direction", "rank"]
    assert len(importance) == len(pd.read_csv(tmp_path / "out/peaks.csv"))
    assert len([*(tmp_path / "out/figures").glob("*.png")]) == importance["species"].nunique() == 2
    for species, peaks in importance.groupby("species"):
        relative_errors = abs(peaks["mz"].to_numpy()[:, None] / get_marker_masses(species) - 1)
        is_marker = relative_errors.min(1) < 0.002
        assert is_marker[peaks["rank"] <= 2].all()
        assert peaks["stable"].sum() >= 2 and is_marker[peaks["stable"]].mean() >= 0.9
    assert importance[importance["stable"]]["species"].nunique() == 2


def test_no_peak_is_stable_under_shuffled_labels(tmp_path, monkeypatch):
    monkeypatch.setattr(cohorts, "CACHE_DIRECTORY", tmp_path)
    data = cohorts.get_spectra_cohort(
        700, SEED, tested=100, species=2, drug="Ciprofloxacin", shuffled=True
    )
    export = export_families(FAMILIES, data.path, tmp_path, ensemble=True)
    importance = search.explain(export, data.path, tmp_path / "out")
    assert len(importance) == 40 and not importance["stable"].any()


def prepare_feature_table(directory, shuffled):
    """`up` and `down` determine resistance, and `kind` identifies the species."""
    rng = np.random.default_rng(0)
    row_count = 1200
    x = pd.DataFrame(
        rng.lognormal(size=(row_count, 60)) * (rng.random((row_count, 60)) < 0.1)
    ).add_prefix("noise")
    species_indices = np.arange(row_count) % 2
    x = x.assign(
        up=rng.lognormal(size=row_count),
        down=rng.lognormal(size=row_count),
        kind=species_indices + 1.0,
    )
    liability = np.log(x["up"] / x["down"]).to_numpy() + 0.5 * rng.standard_normal(row_count)
    liability = (rng.permutation(liability) if shuffled else liability) + 2 * species_indices
    labels = pd.DataFrame({"Oxacillin": np.where(liability > 1.5, "R", "S")})
    labels["species"] = np.array(["Staphylococcus aureus", "Staphylococcus epidermidis"])[
        species_indices
    ]
    prepare_table(x, labels, directory / "data")
    return directory / "data"


@pytest.mark.parametrize("family", ["mlp", "lightgbm"])
def test_features_are_named_with_their_direction(tmp_path, family):
    data = prepare_feature_table(tmp_path, shuffled=False)
    export = export_families([family], data, tmp_path)
    importance = search.explain(
        export, data, tmp_path / "out", pairs="staphylococcus aureus + oxacillin"
    )
    stable = importance[importance["stable"]].set_index("feature")
    assert stable["direction"].to_dict() == {"up": "resistant", "down": "susceptible"}
    assert (stable["agreement"] == 1).all() and set(stable["rank"]) == {1, 2}
    with pytest.raises(InputError, match="Did you mean 'Staphylococcus aureus \\+ Oxacillin'"):
        search.explain(export, data, tmp_path / "out", pairs="Staphylococcus aureus + Oxacilin")


@pytest.mark.parametrize("family", ["mlp", "lightgbm"])
def test_no_feature_is_stable_under_shuffled_labels(tmp_path, family):
    data = prepare_feature_table(tmp_path, shuffled=True)
    importance = search.explain(export_families([family], data, tmp_path), data, tmp_path / "out")
    assert len(importance) > 10 and not importance["stable"].any()


def test_routed_model_is_explained_by_its_members(species_export, hospital_datasets, tmp_path):
    importance = search.explain(species_export, hospital_datasets[0], tmp_path, top=3)
    assert len(importance.groupby(["species", "drug"])) == 3


def test_icu_explanation_lists_families_and_slots(icu_export, icu_data, tmp_path):
    importance = search.explain(icu_export, icu_data, tmp_path)
    stable = importance[importance["stable"]]
    assert len(stable) and set(stable["direction"]) == {"MDR"}
    assert "ventilation" in set(stable["family"]) and stable["slot"].between(1, 14).all()
    assert (tmp_path / "figures/icu.svg").is_file()
