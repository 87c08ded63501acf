"""UMAP (McInnes et al. 2018) for a few thousand points.

Every search's report needs it, and `umap-learn` takes longer to compile than a small search runs.
"""

import numpy as np

NEIGHBOUR_COUNT = 15
EPOCH_COUNT = 200
NEGATIVE_SAMPLE_COUNT = 5
A = 0.583
B = 1.334
"""The curve 1 / (1 + a·d^2b) for min_dist = 0.5, which the recommender paper uses."""


def compute_umap(points: np.ndarray) -> np.ndarray:
    """Return a 2D embedding of `points`. Each epoch updates all points simultaneously."""
    rng = np.random.default_rng(0)
    point_count = len(points)
    centred = points - points.mean(0)
    heads, tails, edge_weights = _build_neighbour_graph(centred)
    initial_positions = np.linalg.svd(centred, full_matrices=False)[0][:, :2]
    positions = (
        10 * initial_positions / np.ptp(initial_positions, axis=0).clip(1e-9) @ [1, 1j]
    ).astype(np.complex64)
    for learning_rate in np.linspace(1, 0, EPOCH_COUNT, endpoint=False):
        edge_mask = rng.random(len(heads), np.float32) < edge_weights
        attracted_indices = heads[edge_mask]
        repelled_indices = np.repeat(heads[edge_mask], NEGATIVE_SAMPLE_COUNT)
        attraction = positions[attracted_indices] - positions[tails[edge_mask]]
        repulsion = (
            positions[repelled_indices]
            - positions[rng.integers(point_count, size=len(repelled_indices))]
        )
        edge_distances_squared, negative_distances_squared = (
            offset.real**2 + offset.imag**2 + 1e-3 for offset in (attraction, repulsion)
        )
        attraction *= (
            -4 * A * B * edge_distances_squared ** (B - 1) / (1 + A * edge_distances_squared**B)
        )
        repulsion *= 2 * B / (negative_distances_squared * (1 + A * negative_distances_squared**B))
        point_indices = np.r_[attracted_indices, repelled_indices]
        gradients = np.r_[attraction, repulsion]
        x, y = (
            np.bincount(point_indices, component.clip(-4, 4), point_count)
            for component in (gradients.real, gradients.imag)
        )
        # Summed updates overshoot where sequential ones would not, so they are damped.
        positions += (learning_rate / 4 * (x + 1j * y)).astype(np.complex64)
    return np.c_[positions.real, positions.imag]


def _build_neighbour_graph(points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the fuzzy union of the points' neighbourhoods, as edge heads, tails and weights."""
    squared_norms = (points**2).sum(1)
    k = min(NEIGHBOUR_COUNT, len(points)) - 1
    distances = np.sqrt(
        np.maximum(squared_norms[:, None] + squared_norms - 2 * points @ points.T, 0)
    )
    np.fill_diagonal(distances, np.inf)
    neighbour_indices = np.argpartition(distances, k - 1)[:, :k]
    excess_distances = np.take_along_axis(distances, neighbour_indices, 1)
    excess_distances -= excess_distances.min(1, keepdims=True)
    # Bisect each point's scale, on a log axis, until its weights sum to log2(k + 1).
    scale = excess_distances.mean(1, keepdims=True) + 1e-12
    for step in 4 * 0.5 ** np.arange(16):
        is_too_wide = np.exp(-excess_distances / scale).sum(1, keepdims=True) > np.log2(k + 1)
        scale = scale * np.exp(np.where(is_too_wide, -step, step))
    directed = np.zeros_like(distances)
    np.put_along_axis(directed, neighbour_indices, np.exp(-excess_distances / scale), 1)
    union = directed + directed.T - directed * directed.T
    heads, tails = union.nonzero()
    return heads, tails, union[heads, tails]
