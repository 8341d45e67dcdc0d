"""Converts grey modalities for networks that expect three channels, and back."""

import jax
import jax.numpy as jnp

from mmface_jax.data.domain import Modality


def as_colour(images: jax.Array) -> jax.Array:
    return jnp.broadcast_to(images, (*images.shape[:-1], 3))


def as_modality(images: jax.Array, modality: Modality) -> jax.Array:
    return images if modality.channels == 3 else images.mean(-1, keepdims=True)
