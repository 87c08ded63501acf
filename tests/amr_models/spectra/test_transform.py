import numpy as np

from amr_models.spectra.transform import Transform


def test_pooling_uses_window_5_and_stride_3_before_square_root():
    x = np.random.default_rng(0).random((70, 20), np.float32)
    expected = [x[:, max(0, centre - 2) : centre + 3].sum(1) / 5 for centre in range(0, 20, 3)]
    np.testing.assert_allclose(Transform(3, 0.5)(x), np.sqrt(expected).T, 1e-6)


def test_power_transform_preserves_sign():
    assert Transform(1, 0.5)(np.array([[-4, 0, 9]], np.float32)).tolist() == [[-2, 0, 3]]
