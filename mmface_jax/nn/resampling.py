"""Doubling and halving the size of [..., height, width, channels] arrays.

Each is the other's derivative. Saying so spares XLA a strided reduction, which is slow on a CPU.
"""

import jax
import jax.numpy as jnp


@jax.custom_vjp
def upsample(x: jax.Array) -> jax.Array:
    """Repeats each pixel 2×2 times."""
    *lead, height, width, channels = x.shape
    blocks = jnp.broadcast_to(x[..., None, :, None, :], (*lead, height, 2, width, 2, channels))
    return blocks.reshape(*lead, 2 * height, 2 * width, channels)


@jax.custom_vjp
def downsample(x: jax.Array) -> jax.Array:
    """Averages each 2×2 block."""
    *lead, height, width, channels = x.shape
    x = x.reshape(*lead, height // 2, 2, width // 2, 2, channels)
    return (x[..., 0, :, 0, :] + x[..., 0, :, 1, :] + x[..., 1, :, 0, :] + x[..., 1, :, 1, :]) / 4


upsample.defvjp(lambda x: (upsample(x), None), lambda _, dy: (4 * downsample(dy),))
downsample.defvjp(lambda x: (downsample(x), None), lambda _, dy: (upsample(dy / 4),))


def fold_pixels(x: jax.Array) -> jax.Array:
    """Halves the size with no loss, by moving each 2×2 block into the channels."""
    *lead, height, width, _ = x.shape
    x = x.reshape(*lead, height // 2, 2, width // 2, -1).swapaxes(-3, -2)
    return x.reshape(*x.shape[:-2], -1)
