import numpy as np
from sklearn.manifold import trustworthiness

from search.reports.umap import compute_umap


def test_umap_preserves_neighbours_better_than_pca():
    rng = np.random.default_rng(0)
    points = (4 * np.eye(12)).repeat(40, 0) + 0.3 * rng.normal(size=(480, 12))
    projection = np.linalg.svd(points - points.mean(0), full_matrices=False)[0][:, :2]
    assert (
        trustworthiness(points, compute_umap(points)) > 0.96 > trustworthiness(points, projection)
    )
    assert np.isfinite(compute_umap(np.ones((20, 4)))).all()
