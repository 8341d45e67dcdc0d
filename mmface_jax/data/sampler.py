"""Unpaired batches, drawn by attributes, as a pure function of the seed and the step."""

import numpy as np

from mmface_jax.data.batch import Batch
from mmface_jax.data.conditions import UNKNOWN, LabelPool
from mmface_jax.data.store import Dataset

_RAREST = 10


class _Index:
    """Finds, in one modality, an image with given labels."""

    def __init__(self, labels: np.ndarray) -> None:
        rows, inverse, counts = np.unique(labels, axis=0, return_inverse=True, return_counts=True)
        self.pool = LabelPool(rows, counts)
        self.order = np.argsort(inverse.ravel(), kind="stable")
        self.starts = np.cumsum(counts) - counts

    def draw(self, rng: np.random.Generator, wanted: np.ndarray) -> np.ndarray:
        rows = [self.pool.match(rng, row) for row in wanted]
        return self.order[self.starts[rows] + rng.integers(self.pool.counts[rows])]


def _balanced(data: Dataset, power: float) -> LabelPool:
    """Raises the weight of label rows whose age group, or other group, is rare."""
    rows, weights = data.pool.rows, data.pool.counts.astype(float)
    for values in rows.T[len(data.domain.schema.attributes) :] - UNKNOWN:
        totals = np.bincount(values, data.pool.counts)
        # A value with a handful of images must not fill the batches with them.
        weights *= (totals.max() / totals[values]).clip(max=_RAREST) ** power
    return LabelPool(rows, weights)


class Sampler:
    """Draws labels first, and then independently for each modality an image that has them.

    Sampling each modality uniformly instead would let their different mixes of labels teach the
    generator to disobey.
    """

    def __init__(
        self, data: Dataset, batch_size: int, seed: int, flip: bool, balance: float = 0.0
    ) -> None:
        self.parts, self.pool = data.train, _balanced(data, balance)
        self.batch_size, self.seed, self.flip = batch_size, seed, flip
        self._indices = [_Index(part.labels) for part in self.parts]

    def choose(self, step: int, share: slice = slice(None)) -> Batch:
        """The batch with a code in place of each image: twice its row, plus 1 if it is mirrored.

        The rows in `share` are the same however the rest of the batch is divided.
        """
        rng = np.random.default_rng([self.seed, step])
        wanted = self.pool.draw(rng, self.batch_size)
        codes, labels = [], []
        for part, index in zip(self.parts, self._indices, strict=True):
            rows = index.draw(rng, wanted)[share]
            mirrored = rng.random(self.batch_size)[share] < 0.5 if self.flip else 0
            codes.append((2 * rows + mirrored).astype(np.int32))
            labels.append(part.labels[rows])
        keys = rng.integers(2**32, size=(self.batch_size, 2), dtype=np.uint32)
        return Batch(tuple(codes), np.stack(labels, 1), wanted[share], keys[share])

    def __call__(self, step: int, resolution: int, share: slice = slice(None)) -> Batch:
        """The batch with its images. Only those of `share` are read."""
        batch, images = self.choose(step, share), []
        for part, codes in zip(self.parts, map(np.asarray, batch.images), strict=True):
            pixels, mirrored = part.images(resolution, codes // 2), codes % 2 == 1
            pixels[mirrored] = pixels[mirrored, :, ::-1]
            images.append(pixels)
        return batch._replace(images=tuple(images))
