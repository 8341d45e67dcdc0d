"""Detects mode collapse, where seeds give one person, and memorisation of training faces."""

from collections.abc import Callable

import numpy as np

from mmface_jax.data.store import Part, resize
from mmface_jax.evaluation.distances import squared_distances
from mmface_jax.evaluation.features import Network
from mmface_jax.evaluation.reference import cached_features
from mmface_jax.inference.generator import Pictures
from mmface_jax.inference.model import Model

COMPARED_SIZE = 32
COLLAPSED = 0.35
"""The variety, relative to real faces, below which a generator counts as collapsed."""
_CHUNK = 2048

Search = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""Gives each image's nearest training face, and the distance to it."""


def twins(model: Model, pairs: int, seed: int = 0) -> Pictures:
    """Faces whose consecutive pairs have the same conditions and different seeds."""
    latents, labels = model.draw(None, None, 2 * pairs, seed)
    return model.render(latents, model.schema.encode(labels[::2].repeat(2, axis=0)))


def real_twins(part: Part, resolution: int, pairs: int) -> np.ndarray:
    """Real images whose consecutive pairs show different people with the same labels."""
    people = np.unique(part.subjects, return_index=True)[1]
    kinds = np.unique(part.labels[people], axis=0, return_inverse=True)[1].ravel()
    order = kinds.argsort(kind="stable")[: len(people) // 2 * 2].reshape(-1, 2)
    alike = order[kinds[order[:, 0]] == kinds[order[:, 1]]]
    return part.images(
        resolution, people[np.random.default_rng(0).permutation(alike)[:pairs].ravel()]
    )


def pixel_spread(pairs: np.ndarray) -> float:
    """The root-mean-square difference within consecutive pairs, at 8 px to ignore fine grain."""
    small = np.stack([resize(image, 8) for image in pairs]).astype(np.float32)
    return float(np.sqrt(np.square(small[::2] - small[1::2]).mean()))


def nearest_training_faces(images: np.ndarray, training: Part) -> tuple[np.ndarray, np.ndarray]:
    """Each image's nearest training face, mirrored or not, and their root-mean-square distance."""

    def vectors(pixels: np.ndarray) -> np.ndarray:
        return pixels.reshape(len(pixels), -1).astype(np.float32) / 255 - 0.5

    size = min(images.shape[1], COMPARED_SIZE)
    small = np.stack([resize(image, size) for image in images])
    views = vectors(small), vectors(small[:, :, ::-1])
    nearest, least = np.zeros(len(images), int), np.full(len(images), np.inf)
    for start in range(0, len(training), _CHUNK):
        chunk = vectors(training.images(size, slice(start, start + _CHUNK)))
        gaps = np.minimum(*(squared_distances(view, chunk) for view in views))
        nearest = np.where(gaps.min(1) < least, start + gaps.argmin(1), nearest)
        least = np.minimum(least, gaps.min(1))
    return nearest, np.sqrt(least / views[0].shape[1])


def identity_search(training: Part, resolution: int, recogniser: Network) -> Search:
    """A search by cosine distance, which also finds a person under another pose or light."""
    embed, starts = recogniser.extractor(), range(0, len(training), _CHUNK)
    chunks = (training.images(resolution, slice(start, start + _CHUNK)) for start in starts)
    known = np.concatenate([cached_features(chunk, recogniser, embed) for chunk in chunks])

    def search(images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        vectors = embed(images)
        blocks = np.array_split(vectors, len(vectors) // 256 + 1)
        nearest = np.concatenate([(block @ known.T).argmax(1) for block in blocks])
        return nearest, (1 - (vectors * known[nearest]).sum(1)).clip(0)

    return search
