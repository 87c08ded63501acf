import numpy as np
import pytest

from amr_models.spectra.novelty import NoveltyDetector


@pytest.mark.parametrize("size", [4, 15, 100])
def test_blank_spectra_in_training_data_do_not_hide_new_blanks(tables, size):
    x = tables[0].to_numpy(np.float32)
    blanks = np.random.default_rng(0).exponential(x.mean(), (22, x.shape[1])).astype(np.float32)
    train = x[:300]
    val = x[300 : 300 + size]
    clean = NoveltyDetector.fit(train, val, 10)
    contaminated = NoveltyDetector.fit(np.r_[train, blanks[:1]], np.r_[val, blanks[1:2]], 10)
    assert contaminated.limit == pytest.approx(clean.limit, rel=0.1)
    assert contaminated.is_unusual(blanks[2:]).all()
    assert contaminated.is_unusual(x[1000:]).mean() < 0.15 / size**0.5
