"""Unpaired batches, drawn by attributes, as a pure function of the seed and the step."""

import numpy as np

from mmface_jax.data.batch import Batch
from mmface_jax.data.conditions import UNKNOWN, Schema
from mmface_jax.data.pool import LabelPool
from mmface_jax.data.store import Dataset

_RAREST = 10


class _Index:
    """Finds, in one modality, an image with given labels."""

    def __init__(self, schema: Schema, labels: np.ndarray) -> None:
        rows, inverse, counts = np.unique(labels, axis=0, return_inverse=True, return_counts=True)
        self.pool = LabelPool(schema, rows, counts)
        self.order = np.argsort(inverse.ravel(), kind="stable")
        self.starts = np.cumsum(counts) - counts

    def draw(self, rng: np.random.Generator, wanted: np.ndarray) -> np.ndarray:
        rows = [self.pool.match(rng, row) for row in wanted]
        return self.order[self.starts[rows] + rng.integers(self.pool.counts[rows])]


def _balanced(data: Dataset, power: float) -> LabelPool:
    """Raises the weight of label rows whose age group, or other group, is rare."""
    pool, schema = data.pool, data.domain.schema
    rarity = np.ones(len(pool.rows))
    for values in pool.rows.T[len(schema.attributes) :][: len(schema.groups)] - UNKNOWN:
        totals = np.bincount(values, pool.counts)
        rarity = np.maximum(rarity, totals.max() / totals[values])
    # A value with a handful of images must not fill the batches with them.
    return LabelPool(schema, pool.rows, pool.counts * rarity.clip(max=_RAREST) ** power)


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
        self.schema = data.domain.schema
        self._is_sided = self.schema.sided.any()
        self._indices = [_Index(self.schema, part.labels) for part in self.parts]

    def choose(self, step: int, share: slice = slice(None)) -> Batch:
        """The batch with a code in place of each image: twice its row, plus 1 if it is mirrored.

        The rows in `share` are the same however the rest of the batch is divided.
        """
        rng = np.random.default_rng([self.seed, step])
        wanted = self.pool.draw(rng, self.batch_size)
        codes: list[np.ndarray] = []
        labels, mirrored = [], np.zeros(self.batch_size, bool)
        for part, index in zip(self.parts, self._indices, strict=True):
            rows = index.draw(rng, wanted)
            # The modalities share `wanted`, so heads that turn must be mirrored together.
            if self.flip and not (codes and self._is_sided):
                mirrored = rng.random(self.batch_size) < 0.5
            codes.append((2 * rows + mirrored).astype(np.int32)[share])
            labels.append(self.schema.mirrored(part.labels[rows], mirrored)[share])
        wanted = self.schema.mirrored(wanted, mirrored)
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
