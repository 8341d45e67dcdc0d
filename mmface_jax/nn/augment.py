"""Differentiable augmentation of a discriminator's inputs (Zhao et al., arXiv:2006.10738)."""

import jax
import jax.numpy as jnp

DRAWS = 10
"""How many uniform numbers each image takes."""


def augment(images: jax.Array, draws: jax.Array, probability: jax.Array | float) -> jax.Array:
    """Applies colour jitter, translation and cutout at random to [n, size, size, channels]."""
    size = images.shape[1]
    colour, move, cut = probability > draws[:, :3].T
    bright, saturate, contrast = (colour * (draws[:, 3:6].T - 0.5))[..., None, None, None]
    x = images + saturate * (images - images.mean(-1, keepdims=True))
    x = x + contrast * (x - x.mean((1, 2, 3), keepdims=True)) + bright

    # Each axis's shift is a matrix, whose gradient is far cheaper than a gather's.
    positions = jnp.arange(size)
    shifts = jnp.rint(move * (draws[:, 6:8].T - 0.5) * size / 4)[..., None]
    rows, columns = jax.nn.one_hot((positions + shifts).astype(int), size)
    x = jnp.einsum("nvw,nuwc->nuvc", columns, jnp.einsum("nuh,nhwc->nuwc", rows, x))

    down, across = jnp.abs(positions - size * draws[:, 8:10].T[..., None]) < size / 4
    return jnp.asarray(x * ~(cut[:, None, None] & down[:, :, None] & across[:, None])[..., None])
