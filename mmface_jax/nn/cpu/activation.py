"""Leaky ReLU and feature equalisation, with derivatives that are written in terms of the outputs.

The next layer keeps the outputs anyway, so the backward pass reads half as much memory.
"""

import jax
import jax.numpy as jnp

LEAK, EPSILON = 0.2, 1e-8
_Pair = tuple[jax.Array, jax.Array]


def _slope(y: jax.Array, dx: jax.Array) -> jax.Array:
    return dx * jnp.where(y > 0, 1, LEAK).astype(dx.dtype)


def _channel_mean(x: jax.Array) -> jax.Array:
    return x.mean(-1, keepdims=True, dtype=jnp.float32).astype(x.dtype)


@jax.custom_jvp
def leaky_relu(x: jax.Array) -> jax.Array:
    return jnp.where(x > 0, x, LEAK * x)


@leaky_relu.defjvp
def _leaky_relu_jvp(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> _Pair:
    y = leaky_relu(*primals)
    return y, _slope(y, *tangents)


@jax.custom_jvp
def equalised(x: jax.Array) -> _Pair:
    """Leaky ReLU, then Att2MFace's equation 2. It also returns each pixel's scale factor."""
    x = leaky_relu(x)
    square = _channel_mean(x * x) + EPSILON
    factor = jnp.sqrt(square) / square  # XLA's CPU backend does not vectorise `rsqrt`.
    return x * factor, factor


@equalised.defjvp
def _equalised_jvp(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[_Pair, _Pair]:
    y, factor = equalised(*primals)
    dx = _slope(y, *tangents)
    along = _channel_mean(y * dx)
    return (y, factor), (factor * (dx - y * along), -factor * factor * along)
