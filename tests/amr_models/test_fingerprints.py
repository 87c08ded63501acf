import numpy as np
import pytest

from amr_models.fingerprints import Fingerprints

ROW_GENERATORS = {
    "one huge feature": lambda rng, n: rng.normal(size=(n, 70)) * np.r_[1e7, np.ones(69)],
    "a large offset": lambda rng, n: rng.normal(size=(n, 80)) + np.r_[1e6, np.zeros(79)],
    "heavy tails": lambda rng, n: rng.lognormal(0, 4, (n, 100)),
    "tiny": lambda rng, n: 1e-6 * rng.random((n, 1300)),
    "beside genes": lambda rng, n: np.c_[rng.random((n, 60)), rng.random((n, 600)) < 0.1],
}
GUESSABLE_ROW_GENERATORS = {
    "narrow": lambda rng: rng.normal(size=(400, 12)),
    "constant": lambda rng: np.ones((5, 99)),
    "sparse genes": lambda rng: rng.random((400, 80)) < rng.uniform(0.02, 0.1, 80),
    "many common genes": lambda rng: rng.random((400, 2000)) < 0.5,
    "scaled genes": lambda rng: (rng.random((400, 200)) < 0.5) * rng.random(200) - rng.random(200),
    "sparse values": lambda rng: rng.random((400, 300)) * (rng.random((400, 300)) < 0.03),
    "redundant": lambda rng: rng.normal(size=(400, 2)) @ rng.normal(size=(2, 100)),
    "one sparse row": lambda rng: np.r_[rng.random((400, 100)), np.eye(1, 100)],
}


def round_to_six_digits(x):
    return np.array([float(f"{value:.6g}") for value in x.ravel()], np.float32).reshape(x.shape)


@pytest.mark.parametrize("kind", ROW_GENERATORS)
def test_only_known_rows_match_after_rounding(kind):
    x = ROW_GENERATORS[kind](np.random.default_rng(0), 1200).astype(np.float32)
    grid = Fingerprints.fit(x[:400])
    match_masks = grid.with_hashes(grid.hash_rows(x[:400]), grid.hash_rows(x[400:500])).match_rows(
        round_to_six_digits(x)
    )
    assert [np.flatnonzero(rows).tolist() for rows in match_masks] == [
        [*range(400)],
        [*range(400, 500)],
    ]


@pytest.mark.parametrize("kind", GUESSABLE_ROW_GENERATORS)
def test_guessable_rows_get_no_fingerprints(kind):
    x = GUESSABLE_ROW_GENERATORS[kind](np.random.default_rng(0)).astype(np.float32)
    assert Fingerprints.fit(x) is None


def test_profile_spectra_get_fingerprints(spectra_data):
    assert Fingerprints.fit(spectra_data.split("train").intensities) is not None


def test_format_2_projections_match_with_one_large_feature():
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(800, 12)) * np.r_[300, np.ones(11)]).astype(np.float32)
    directions = rng.normal(size=(12, 8)).astype(np.float32)
    is_trained, _ = Fingerprints.from_projections(directions, x[:400] @ directions).match_rows(
        round_to_six_digits(x)
    )
    assert np.flatnonzero(is_trained).tolist() == [*range(400)]
