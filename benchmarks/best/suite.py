"""The portfolio and pruning rule are tuned on half of the cohorts, and tested on the rest."""

from functools import partial

from benchmarks.cohorts import get_peak_table, get_spectra_cohort

WEAK_SIGNAL = {"lineages": 40, "marker_height": 0.25, "jitter_ppm": 500}

TUNING_COHORTS = {
    "one-drug": partial(
        get_spectra_cohort, 500, 51, tested=1500, species=1, drug="Ceftriaxone", **WEAK_SIGNAL
    ),
    "faint": partial(get_spectra_cohort, 5000, 52, tested=2000, species=4, **WEAK_SIGNAL),
    "binary-small": partial(get_peak_table, 1500, 200, 53, binary=True),
    "skewed-small": partial(get_peak_table, 400, 150, 54, binary=False),
}
HELD_OUT_COHORTS = {
    "large": partial(get_spectra_cohort, 25_500, 61, tested=4500, species=25, **WEAK_SIGNAL),
    "shifted": partial(
        get_spectra_cohort, 3000, 62, tested=1500, test_site="C", lineages=15, marker_height=0.5
    ),
    "binary": partial(get_peak_table, 3200, 270, 63, binary=True),
    "skewed": partial(get_peak_table, 600, 120, 64, binary=False),
}
