"""Minibatch standard deviation (Karras et al., arXiv:1710.10196, section 3)."""

import jax
import jax.numpy as jnp


def minibatch_stddev(x: jax.Array) -> jax.Array:
    """Appends a channel with the standard deviation within each group of four examples.

    It lets a discriminator detect mode collapse. `x` is [n, ..., height, width, channels].
    """
    size = 4 if len(x) % 4 == 0 else len(x)
    groups = x.astype(jnp.float32).reshape(-1, size, *x.shape[1:])
    deviation = jnp.sqrt(groups.var(1) + 1e-8).mean((-3, -2, -1), keepdims=True)
    channel = jnp.broadcast_to(deviation.repeat(size, axis=0), (*x.shape[:-1], 1))
    return jnp.concatenate([x, channel.astype(x.dtype)], -1)
