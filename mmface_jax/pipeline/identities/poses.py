"""Finds the inputs of a generator that turn the head and move the light.

A mirror changes a face's pose and the side that it is lit from, but not whose face it is. So the
latent directions that best predict how a picture differs from its mirror image change the former
and spare the latter. Finding them takes no labels and no other network.
"""

import numpy as np
from tqdm import tqdm

from mmface_jax.data.conditions import TOP, UNKNOWN
from mmface_jax.data.store import resize
from mmface_jax.inference.model import Model

_DIRECTIONS = 4
_SAMPLES_PER_INPUT = 16
_SIZE = 16


class Poses:
    """A pose is a vector in standard deviations of the model's own faces, where 0 is frontal.

    It sets some latent directions, and any condition such as yaw that `grid` leaves open.
    """

    def __init__(self, model: Model, grid: np.ndarray) -> None:
        rng, count = np.random.default_rng(0), _SAMPLES_PER_INPUT * model.latent_size
        latents = rng.standard_normal((count, model.latent_size), np.float32)
        labels = model.file.pool.draw(rng, count)
        self._columns = np.flatnonzero(model.schema.sided & (grid[0] == UNKNOWN))
        self._deviations = labels[:, self._columns].std(0)
        labels[:, model.schema.sided] = TOP // 2

        chunks = model.stream(latents, model.schema.encode(labels))
        faces = (face for chunk in chunks for face in chunk[model.modalities[0]])
        bar = tqdm(faces, "Finding poses", count, unit=" faces", disable=None, leave=False)
        grey = np.stack([resize(face, _SIZE).mean(-1) for face in bar])
        asymmetry = (grey - grey[:, :, ::-1]).reshape(count, -1)
        slopes = np.linalg.lstsq(latents, asymmetry - asymmetry.mean(0))[0]
        # Most of even a very short latent must be left to say who the person is.
        self._directions = np.linalg.svd(slopes)[0].T[: min(_DIRECTIONS, model.latent_size // 4)]
        self.size = len(self._directions) + len(self._columns)

    def without_pose(self, latent: np.ndarray) -> np.ndarray:
        return np.asarray(latent - self._directions @ latent @ self._directions, np.float32)

    def latents(self, latent: np.ndarray, poses: np.ndarray) -> np.ndarray:
        """One person's latent in each of the [n, size] `poses`."""
        moves = poses[:, : len(self._directions)] @ self._directions
        return np.asarray(self.without_pose(latent) + moves, np.float32)

    def labels(self, labels: np.ndarray, poses: np.ndarray) -> np.ndarray:
        """Rows of labels, each turned to its pose."""
        turned, turns = labels.copy(), poses[:, len(self._directions) :] * self._deviations
        turned[:, self._columns] = np.rint(TOP / 2 + turns).clip(0, TOP)
        return turned
