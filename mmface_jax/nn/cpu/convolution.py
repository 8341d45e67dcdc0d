"""Chooses the CPU's fastest way to convolve [n, height, width, channels] in float32."""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from mmface_jax.nn.cpu import spectral, winograd


def convolve(x: jax.Array, kernel: jax.Array, padding: tuple[int, int], stride: int) -> jax.Array:
    is_same = stride == 1 and padding == (kernel.shape[0] // 2, kernel.shape[1] // 2)
    if is_same and suits_winograd(x, kernel):
        return winograd.convolve(x, kernel)
    if is_same and sorted(kernel.shape[:2]) == [1, 7] and x.shape[1] > 8:
        return spectral.convolve(x, kernel)
    if stride == 1 and kernel.shape[0] == kernel.shape[1] and x.dtype == jnp.float32:
        return _square(x, kernel, padding[0])
    return _direct(x, kernel, padding, stride)


def suits_winograd(x: jax.Array, kernel: jax.Array, zoom: int = 1) -> bool:
    """Winograd's transforms pay off only with enough channels and pixels."""
    count, height, width = len(x), zoom * x.shape[1], zoom * x.shape[2]
    return (
        x.dtype == jnp.float32
        and kernel.shape[:2] == (3, 3)
        and min(kernel.shape[2:]) >= 16
        and height % winograd.TILE == width % winograd.TILE == 0
        and count * height * width >= 512
    )


def _direct(x: jax.Array, kernel: jax.Array, padding: Sequence[int], stride: int = 1) -> jax.Array:
    sides = [(side, side) for side in padding]
    if math.prod(kernel.shape[:2]) > math.prod(x.shape[1:3]):
        # XLA would swap the operands, into a form that can run 100 times slower.
        x, sides = jax.lax.optimization_barrier(jnp.pad(x, [(0, 0), *sides, (0, 0)])), [(0, 0)] * 2
    layout = "NHWC", "HWIO", "NHWC"
    return jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, sides, dimension_numbers=layout)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _square(x: jax.Array, kernel: jax.Array, padding: int) -> jax.Array:
    """Keeps its gradients in the NHWC layout. XLA's own layouts are 18 times slower in a loop."""
    return _direct(x, kernel, (padding, padding))


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _kernel_gradient(x: jax.Array, dy: jax.Array, padding: int) -> jax.Array:
    count, height, width, inputs = x.shape
    # A product with the identity moves channels to the front much faster than a transpose does.
    pixels = x.transpose(1, 2, 0, 3).reshape(-1, inputs)
    planes = jnp.einsum("dc,pc->dp", jnp.eye(inputs), pixels).reshape(inputs, height, width, count)
    return _direct(planes, dy.transpose(1, 2, 0, 3), (padding, padding)).transpose(1, 2, 0, 3)


def _input_gradient(dy: jax.Array, kernel: jax.Array, padding: int) -> jax.Array:
    return _square(dy, kernel[::-1, ::-1].swapaxes(2, 3), len(kernel) - 1 - padding)


# The three functions are each other's derivatives, so the second derivative in a gradient
# penalty stays on the fast paths too.
_square.defvjp(
    lambda x, kernel, padding: (_square(x, kernel, padding), (x, kernel)),
    lambda padding, saved, dy: (
        _input_gradient(dy, saved[1], padding),
        _kernel_gradient(saved[0], dy, padding),
    ),
)
_kernel_gradient.defvjp(
    lambda x, dy, padding: (_kernel_gradient(x, dy, padding), (x, dy)),
    lambda padding, saved, kernel: (
        _input_gradient(saved[1], kernel, padding),
        _square(saved[0], kernel, padding),
    ),
)
