"""Simulated isolates: their patients, lineages and susceptibility results.

Resistance follows a latent liability for each drug. Three quarters of its variance comes from the
lineage, which is visible in the spectrum. The rest is isolate-specific and is not visible.
"""

import tomllib
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from uuid import UUID

import numpy as np
import pandas as pd

from data_prep.drugs.catalogue import load_catalogue

PANELS = tomllib.loads(files("data_prep.simulate").joinpath("panels.toml").read_text("utf-8"))
DEFAULT_LINEAGE_COUNT = 6
MAX_SPECIES = 25
SITE_SIZES = {"DRIAMS-A": 69, "DRIAMS-B": 4, "DRIAMS-C": 8, "DRIAMS-D": 19}
_SITE_A_YEAR_WEIGHTS = {2015: 0.06, 2016: 0.32, 2017: 0.36, 2018: 0.26}
_SPECTRA_PER_PATIENT = 1.5
_INTERMEDIATE_FRACTION = 0.1
_COMMON_DRUGS = "Ceftriaxone", "Ciprofloxacin", "Cotrimoxazole"


@cache
def get_panels(species_count: int = MAX_SPECIES) -> dict[str, dict]:
    """Return the drug panels of the `species_count` most frequent species.

    DRIAMS's ten are followed by synthetic species, among which the remaining drugs are divided.
    """
    used_drugs = {drug for panel in PANELS.values() for drug in panel["drugs"]}
    unused_drugs = sorted(load_catalogue().keys() - used_drugs)
    synthetic_count = MAX_SPECIES - len(PANELS)
    rng = np.random.default_rng(0)
    panel_by_species = dict(PANELS)
    for index in range(synthetic_count):
        drugs = [*_COMMON_DRUGS, *unused_drugs[index::synthetic_count]]
        panel_by_species[f"Invented species {len(panel_by_species) + 1}"] = {
            "frequency": 8 - index / 3,
            "drugs": {drug: [95, int(rng.integers(5, 50))] for drug in drugs},
        }
    return dict(list(panel_by_species.items())[:species_count])


def sample_isolates(
    isolate_count: int,
    sites: Sequence[str],
    seed: int,
    lineage_count: int = DEFAULT_LINEAGE_COUNT,
    species_count: int = len(PANELS),
) -> pd.DataFrame:
    """Sample code, site, year, date, patient, species and lineage. A patient has one strain."""
    rng = np.random.default_rng([seed, 0])
    patient_count = max(1, round(isolate_count / _SPECTRA_PER_PATIENT))
    frequencies = {name: panel["frequency"] for name, panel in get_panels(species_count).items()}
    patients = pd.DataFrame(
        {
            "site": _sample_weighted(
                rng, {site: SITE_SIZES[site] for site in sites}, patient_count
            ),
            "year": _sample_weighted(rng, _SITE_A_YEAR_WEIGHTS, patient_count),
            "species": _sample_weighted(rng, frequencies, patient_count),
            "patient": [rng.bytes(8).hex() for _ in range(patient_count)],
            "lineage": 0,
        }
    )
    patients.loc[patients["site"] != "DRIAMS-A", "year"] = 2018
    for _, rows in patients.groupby(["site", "species"]):  # Lineage prevalence differs by site.
        prevalence = rng.dirichlet(np.full(lineage_count, 3.0))
        patients.loc[rows.index, "lineage"] = rng.choice(lineage_count, len(rows), p=prevalence)

    isolates = patients.iloc[
        np.r_[:patient_count, rng.integers(patient_count, size=isolate_count - patient_count)]
    ].reset_index(drop=True)
    year_start = pd.to_datetime(isolates["year"].astype(str), format="%Y")
    return isolates.assign(
        code=[str(UUID(bytes=rng.bytes(16), version=4)) for _ in range(isolate_count)],
        date=year_start + pd.to_timedelta(rng.integers(365, size=isolate_count), unit="D"),
    )


def sample_results(
    isolates: pd.DataFrame,
    seed: int,
    lineage_count: int = DEFAULT_LINEAGE_COUNT,
    species_count: int = len(PANELS),
) -> pd.DataFrame:
    """Sample R, I, S or a dash for each isolate and drug, at the rates of the species' panel."""
    tables = []
    for species_index, (name, panel) in enumerate(get_panels(species_count).items()):
        rng = np.random.default_rng([seed, 1, species_index])
        lineage = isolates["lineage"][isolates["species"] == name]
        drugs = list(panel["drugs"])
        test_rate, resistance_rate = np.array(list(panel["drugs"].values())).T / 100
        family = pd.factorize(pd.Series([load_catalogue()[drug].family or drug for drug in drugs]))[
            0
        ]

        # The lineage effect has a component common to all drugs, and one per drug family.
        common_effect = rng.normal(size=(lineage_count, 1))
        lineage_effect = (
            0.5 * common_effect + 0.87 * rng.normal(size=(lineage_count, len(drugs)))[:, family]
        )
        # Cut-offs come from a large reference population, so a small cohort's rates vary by chance.
        sample_lineages = np.r_[lineage, np.arange(5000) % lineage_count]
        shape = len(sample_lineages), len(drugs)
        isolate_effect = 0.5 * rng.normal(size=shape)[:, family] + 0.3 * rng.normal(size=shape)
        liability, reference = np.split(
            lineage_effect[sample_lineages] + isolate_effect, [len(lineage)]
        )
        columns = zip(np.sort(reference.T), liability.T, strict=True)
        tail_probability = 1 - np.stack([np.searchsorted(*pair) for pair in columns], 1) / len(
            reference
        )

        resistant = (tail_probability < resistance_rate * (1 - _INTERMEDIATE_FRACTION)) | (
            resistance_rate == 1
        )
        calls = np.select([resistant, tail_probability < resistance_rate], ["R", "I"], "S")
        # One draw per isolate: laboratories test a core panel, and extend it in a fixed order.
        calls = np.where(rng.random((len(lineage), 1)) < test_rate, calls, "-")
        tables.append(pd.DataFrame(calls, lineage.index, drugs, dtype=object))
    return pd.concat(tables).reindex(isolates.index).fillna("-")


def _sample_weighted(rng: np.random.Generator, weights: dict, count: int) -> np.ndarray:
    weight_values = np.array(list(weights.values()))
    return rng.choice(list(weights), count, p=weight_values / weight_values.sum())
