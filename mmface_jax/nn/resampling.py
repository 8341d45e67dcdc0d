"""Doubles and halves the size of [..., height, width, channels] arrays."""

import jax
import jax.numpy as jnp

from mmface_jax.nn.multilinear import Multilinear


def _upsample(x: jax.Array) -> jax.Array:
    *lead, height, width, channels = x.shape
    blocks = jnp.broadcast_to(x[..., None, :, None, :], (*lead, height, 2, width, 2, channels))
    return blocks.reshape(*lead, 2 * height, 2 * width, channels)


def _downsample(x: jax.Array) -> jax.Array:
    *lead, height, width, channels = x.shape
    x = x.reshape(*lead, height // 2, 2, width // 2, 2, channels)
    return (x[..., 0, :, 0, :] + x[..., 0, :, 1, :] + x[..., 1, :, 0, :] + x[..., 1, :, 1, :]) / 4


# Each is the other's transpose. Saying so spares XLA a strided reduction, and padding with zeros.
_up, _down = jax.custom_vjp(_upsample), jax.custom_vjp(_downsample)
_up.defvjp(lambda x: (_up(x), None), lambda _, dy: (4 * _down(dy),))
_down.defvjp(lambda x: (_down(x), None), lambda _, dy: (_up(dy / 4),))

upsample = Multilinear(_up, _up)
"""Nearest-neighbour upsampling, which repeats each pixel 2×2 times."""

downsample = Multilinear(_down, _down)
"""Average pooling over 2×2 blocks."""


def space_to_depth(x: jax.Array) -> jax.Array:
    """Halves the size with no loss, by moving each 2×2 block into the channels."""
    *lead, height, width, _ = x.shape
    x = x.reshape(*lead, height // 2, 2, width // 2, -1).swapaxes(-3, -2)
    return x.reshape(*x.shape[:-2], -1)
