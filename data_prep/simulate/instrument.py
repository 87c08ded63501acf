"""Simulated raw spectra: protein peaks on a decaying baseline, with counting noise."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from data_prep.simulate.population import DEFAULT_LINEAGE_COUNT, SITE_SIZES, get_panels

POINT_COUNT = 20_800
_SPECIES_PEAK_COUNT = 70
_LINEAGE_PEAK_COUNT = 8
_RANDOM_PEAK_COUNT = 12
# Time of flight is sampled evenly, and mass grows with its square.
_SQRT_MZ = np.linspace(1960**0.5, 20135**0.5, POINT_COUNT)
_BASELINE = 40 + 2200 * np.exp(-np.arange(POINT_COUNT) / 4500)


class Difficulty(NamedTuple):
    lineages: int = DEFAULT_LINEAGE_COUNT
    """The number of lineages per species."""
    marker_height: float = 1.0
    """The height of lineage-specific peaks, as a multiple of an ordinary peak's."""
    jitter_ppm: float = 250.0
    """The standard deviation of a spectrum's error in m/z."""


DEFAULT_DIFFICULTY = Difficulty()


def simulate_spectrum(
    seed: int,
    spectrum_index: int,
    site: str,
    species: str,
    lineage: int,
    difficulty: Difficulty = DEFAULT_DIFFICULTY,
) -> tuple[np.ndarray, np.ndarray]:
    """Simulate the m/z values and counts of the cohort's spectrum at `spectrum_index`."""
    rng = np.random.default_rng([seed, 3, spectrum_index, list(SITE_SIZES).index(site)])
    mass_error, mass_bias, peak_width = _sample_site_effects(seed, site)
    lineage_peaks = _sample_proteome(seed, species, difficulty)[lineage]
    random_peaks = _sample_peaks(rng, _RANDOM_PEAK_COUNT, 900)
    mass, height = np.concatenate([lineage_peaks, random_peaks], 1)
    height *= rng.lognormal(0, 0.45, len(mass)) * (rng.random(len(mass)) > 0.08)
    height *= (mass / 6000) ** (mass_bias + rng.normal(0, 0.25))
    mass *= 1 + mass_error + rng.normal(0, difficulty.jitter_ppm / 1e6)

    position = np.searchsorted(_SQRT_MZ, np.sqrt(mass))
    kernel = np.exp(-0.5 * (np.arange(-24, 25) / peak_width) ** 2)
    peaks = np.convolve(np.bincount(position, height, POINT_COUNT)[:POINT_COUNT], kernel, "same")
    expected = rng.lognormal(0, 0.3) * (peaks + _BASELINE * rng.lognormal(0, 0.25))
    counts = expected + 1.5 * np.sqrt(expected) * rng.standard_normal(POINT_COUNT)
    return _SQRT_MZ**2, np.maximum(counts, 0).round()


def _sample_peaks(rng: np.random.Generator, peak_count: int, height: float) -> np.ndarray:
    mass = 2050 + 15000 * rng.beta(1.5, 3.5, peak_count)
    return np.array([mass, height * rng.lognormal(0, 0.8, peak_count)])


@lru_cache(maxsize=64)
def _sample_proteome(seed: int, species: str, difficulty: Difficulty) -> list[np.ndarray]:
    """Sample each lineage's peaks: the species' peaks, one shifted by a mutation, and markers."""
    rng = np.random.default_rng([seed, 2, list(get_panels()).index(species)])
    species_peaks = _sample_peaks(rng, _SPECIES_PEAK_COUNT, 2000)
    lineage_peaks = [
        np.concatenate(
            [
                species_peaks,
                _sample_peaks(rng, _LINEAGE_PEAK_COUNT, 2000 * difficulty.marker_height),
            ],
            1,
        )
        for _ in range(difficulty.lineages)
    ]
    for peaks in lineage_peaks:
        peaks[0, rng.integers(_SPECIES_PEAK_COUNT)] += rng.choice([-30, -14, 14, 28])
    return lineage_peaks


@lru_cache(maxsize=64)
def _sample_site_effects(seed: int, site: str) -> tuple[float, float, float]:
    """Sample an instrument's calibration error, bias towards heavy ions, and peak width."""
    rng = np.random.default_rng([seed, 4, list(SITE_SIZES).index(site)])
    return rng.normal(0, 4e-4), rng.normal(0, 0.35), rng.uniform(5, 8)
