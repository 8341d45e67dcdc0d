"""What one training step consumes."""

from typing import NamedTuple

import jax
import numpy as np

Array = np.ndarray | jax.Array


class Batch(NamedTuple):
    """Every array leads with the batch axis, so that devices can share it out.

    Attributes:
        images: Per modality, uint8 [n, size, size, channels]. Modalities are not paired.
        labels: Those images' own labels, int8 [n, modalities, fields], possibly unknown.
        wanted: The full labels that the images were drawn to match, int8 [n, fields].
        keys: A random key per example, uint32 [n, 2], so noise is the same on any device count.
    """

    images: tuple[Array, ...]
    labels: Array
    wanted: Array
    keys: Array
