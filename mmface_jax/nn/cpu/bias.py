"""Broadcasts a bias so that its gradient is fast on a CPU."""

import functools

import jax
import jax.numpy as jnp


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def broadcast(bias: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    return jnp.broadcast_to(bias, shape)


def _sum_pixels(dy: jax.Array) -> jax.Array:
    # XLA would fuse a sum with the indexing before it, and then fail to vectorise it.
    return jnp.tensordot(jnp.ones(dy.shape[:-1], dy.dtype), dy, dy.ndim - 1)


broadcast.defvjp(
    lambda bias, shape: (broadcast(bias, shape), None), lambda _, __, dy: (_sum_pixels(dy),)
)
