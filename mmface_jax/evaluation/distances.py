"""Distances between two sets of feature vectors."""

import numpy as np


def frechet(first: np.ndarray, second: np.ndarray) -> float:
    """‖μ₁ − μ₂‖² + tr(Σ₁ + Σ₂ − 2(Σ₁Σ₂)^½) (Heusel et al., arXiv:1706.08500).

    With Σ = RᵀR, the trace of the root is the sum of the singular values of R₁R₂ᵀ. Unlike a
    matrix square root, that stays exact with fewer samples than features.
    """
    sets = [np.asarray(x, np.float64) for x in (first, second)]
    a, b = (np.linalg.qr(x - x.mean(0), mode="r") / np.sqrt(len(x) - 1) for x in sets)
    shift = np.square(sets[0].mean(0) - sets[1].mean(0)).sum()
    spread = np.square(a).sum() + np.square(b).sum() - 2 * np.linalg.svdvals(a @ b.T).sum()
    return max(0.0, float(shift + spread))


def kernel_distance(first: np.ndarray, second: np.ndarray, block: int = 1000) -> float:
    """KID (Bińkowski et al., arXiv:1801.01401): unbiased MMD², averaged over disjoint blocks."""

    def mean_kernel(x: np.ndarray, y: np.ndarray) -> float:
        values = (x @ y.T / x.shape[1] + 1) ** 3
        return float(
            (values.sum() - values.trace()) / (len(x) * (len(x) - 1)) if x is y else values.mean()
        )

    count = min(-(-max(len(first), len(second)) // block), len(first) // 2, len(second) // 2)
    blocks = zip(
        *(np.array_split(x.astype(np.float64), count) for x in (first, second)), strict=True
    )
    return float(
        np.mean([mean_kernel(x, x) + mean_kernel(y, y) - 2 * mean_kernel(x, y) for x, y in blocks])
    )


def squared_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    norms = [np.einsum("ij,ij->i", x, x) for x in (first, second)]
    return np.asarray((norms[0][:, None] + norms[1] - 2 * first @ second.T).clip(0))


def _covered(points: np.ndarray, support: np.ndarray, neighbour: int) -> float:
    inside = np.zeros(len(points), bool)
    for chunk in np.array_split(support, -(-len(support) // 1024)):
        radii = np.partition(squared_distances(chunk, support), neighbour)[:, neighbour]
        inside |= (squared_distances(points, chunk) <= radii).any(1)
    return float(inside.mean())


def precision_recall(real: np.ndarray, fake: np.ndarray, neighbour: int = 3) -> tuple[float, float]:
    """Improved precision and recall (Kynkäänniemi et al., arXiv:1904.06991).

    A point is covered by a set if it is closer to some member than that member's third
    neighbour. Precision is the share of fakes that the reals cover, and recall the reverse.
    """
    return _covered(fake, real, neighbour), _covered(real, fake, neighbour)
