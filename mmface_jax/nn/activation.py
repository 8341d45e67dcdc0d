"""Leaky ReLU and the normalisation that follows it.

Arrays are [batch, ..., height, width, channels]. The derivatives are written in terms of the
outputs, which the next layer keeps anyway, so the backward pass reads half as much memory.
"""

from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp

Normalisation = Literal["feature", "batch", "instance", "none"]
_Pair = tuple[jax.Array, jax.Array]
_LEAK = 0.2


def _slope(y: jax.Array, dx: jax.Array) -> jax.Array:
    return dx * jnp.where(y > 0, 1, _LEAK).astype(dx.dtype)


def _channel_mean(x: jax.Array) -> jax.Array:
    return x.mean(-1, keepdims=True, dtype=jnp.float32).astype(x.dtype)


@jax.custom_jvp
def leaky_relu(x: jax.Array) -> jax.Array:
    return jnp.where(x > 0, x, _LEAK * x)


@leaky_relu.defjvp
def _leaky_relu_jvp(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> _Pair:
    y = leaky_relu(*primals)
    return y, _slope(y, *tangents)


@jax.custom_jvp
def _equalised(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Leaky ReLU, then Att2MFace's equation 2. It also returns each pixel's scale factor."""
    x = leaky_relu(x)
    square = _channel_mean(x * x) + 1e-8
    factor = jnp.sqrt(square) / square  # XLA's CPU backend does not vectorise `rsqrt`.
    return x * factor, factor


@_equalised.defjvp
def _equalised_jvp(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[_Pair, _Pair]:
    y, factor = _equalised(*primals)
    dx = _slope(y, *tangents)
    along = _channel_mean(y * dx)
    return (y, factor), (factor * (dx - y * along), -factor * factor * along)


class Activate(nn.Module):
    """Leaky ReLU, then a normalisation. "feature" is feature equalisation, or pixel norm.

    Batch statistics are never shared across the axes between batch and height, so a
    discriminator can take real and generated images in one pass and still keep them apart.

    Attributes:
        training: Use the batch's own statistics instead of the running ones.
        track: Keep running statistics. A network that is only ever trained needs none.
    """

    normalisation: Normalisation = "none"
    training: bool = True
    track: bool = False

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        pixels = x.reshape(-1, x.shape[-1])  # XLA vectorises two axes better than six.
        if self.normalisation == "feature":
            return _equalised(pixels)[0].reshape(x.shape)
        x = leaky_relu(pixels).reshape(x.shape)
        if self.normalisation == "none":
            return x
        if self.normalisation == "batch" and self.track:
            return jnp.asarray(nn.BatchNorm(not self.training, momentum=0.9, dtype=x.dtype)(x))
        axes = (0, -3, -2) if self.normalisation == "batch" else (-3, -2)
        return jnp.asarray(nn.LayerNorm(1e-5, x.dtype, reduction_axes=axes)(x))
