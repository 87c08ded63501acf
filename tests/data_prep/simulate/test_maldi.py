import numpy as np

from data_prep.simulate.instrument import simulate_spectrum
from data_prep.simulate.population import PANELS, sample_isolates, sample_results
from data_prep.spectra.preprocess import preprocess_spectrum


def test_resistance_rate_matches_panel_and_is_partly_explained_by_lineage():
    isolates = sample_isolates(20_000, ["DRIAMS-A"], 0).query("species == 'Escherichia coli'")
    calls = sample_results(isolates, 0)["Ciprofloxacin"]
    resistant = calls[calls != "-"] != "S"
    assert (
        abs(resistant.mean() - PANELS["Escherichia coli"]["drugs"]["Ciprofloxacin"][1] / 100) < 0.15
    )
    explained_variance = (
        resistant.groupby(isolates["lineage"]).transform("mean").var() / resistant.var()
    )
    assert 0.1 < explained_variance < 0.9


def test_mean_spectrum_differs_between_sites():
    def compute_mean_spectrum(site, start_index):
        spectra = (
            simulate_spectrum(0, start_index + offset, site, "Escherichia coli", 0)
            for offset in range(150)
        )
        return np.mean([preprocess_spectrum(*spectrum, "driams") for spectrum in spectra], 0)

    site_a_mean = compute_mean_spectrum("DRIAMS-A", 0)
    assert np.linalg.norm(
        site_a_mean - compute_mean_spectrum("DRIAMS-B", 150)
    ) > 1.5 * np.linalg.norm(site_a_mean - compute_mean_spectrum("DRIAMS-A", 150))


def test_25_species_have_every_drug_and_200_pairs_with_both_classes():
    isolates = sample_isolates(30_000, ["DRIAMS-A"], 0, species_count=25)
    species_export = sample_results(isolates, 0, species_count=25).groupby(isolates["species"])
    has_both_classes = species_export.agg(lambda calls: {"R", "S"} <= set(calls))
    assert has_both_classes.shape == (25, 74) and has_both_classes.to_numpy().sum() >= 200
