"""Runs a network's early layers on a few images at a time, so that they stay in the CPU's cache."""

from collections.abc import Callable

import flax.linen as nn
import jax


def in_chunks(network: nn.Module, layers: Callable[..., jax.Array], x: jax.Array) -> jax.Array:
    """`layers(network, x)`. Either way of computing it is right on any platform."""
    if jax.default_backend() != "cpu" or len(x) % 4 or network.is_initializing():
        return layers(network, x)

    def step(network: nn.Module, _: None, chunk: jax.Array) -> tuple[None, jax.Array]:
        return None, layers(network, chunk)

    scan = nn.scan(step, variable_broadcast="params")
    return jax.lax.collapse(scan(network, None, x.reshape(-1, 4, *x.shape[1:]))[1], 0, 2)
