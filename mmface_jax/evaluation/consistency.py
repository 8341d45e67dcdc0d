"""Cross-modal consistency: whether a face picks out its own image in another modality.

Images are compared by where their edges lie and which way they run, whichever side is brighter.
That needs no training and no way to derive one modality from another, so it applies to thermal
and infrared images as it does to sketches.
"""

import numpy as np

from mmface_jax.data.store import Part, resize

GALLERY = 1000
_SIZE, _CELL = 64, 4


def _edges(image: np.ndarray) -> np.ndarray:
    grey = resize(image, _SIZE).mean(-1, dtype=np.float32)
    dy, dx = np.gradient(grey)
    # Squaring the gradient as a complex number makes opposite directions equal.
    parts = np.stack([dx * dx - dy * dy, 2 * dx * dy], -1) / (np.hypot(dx, dy)[..., None] + 1e-6)
    cells = resize(parts, _SIZE // _CELL)
    strength = np.linalg.norm(cells, axis=-1, keepdims=True)
    return np.asarray((cells / (strength + strength.mean() + 1e-6)).ravel())


def _descriptors(images: np.ndarray) -> np.ndarray:
    edges = np.stack([_edges(image) for image in images])
    edges -= edges.mean(0)  # What all faces in a modality share says nothing about who this is.
    return np.asarray(edges / (np.linalg.norm(edges, axis=1, keepdims=True) + 1e-12))


def rank_one(probes: np.ndarray, gallery: np.ndarray) -> float:
    """The share of probes whose own gallery image is the most alike. A tie is a miss."""
    likeness = _descriptors(probes) @ _descriptors(gallery).T
    own = likeness.diagonal().copy()
    np.fill_diagonal(likeness, -np.inf)
    return float((own > likeness.max(1) + 1e-6).mean())


def real_pairs(first: Part, second: Part, resolution: int) -> tuple[np.ndarray, np.ndarray]:
    """One image in each modality, for up to `GALLERY` people who are in both."""
    _, left, right = np.intersect1d(first.subjects, second.subjects, return_indices=True)
    return first.images(resolution, left[:GALLERY]), second.images(resolution, right[:GALLERY])
