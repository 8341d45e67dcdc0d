"""Convolutions of [n, height, width, channels], with the CPU's fast paths."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mmface_jax.nn.cpu import winograd
from mmface_jax.nn.resampling import fold_pixels, upsample

# Which of a 3-tap kernel's taps fall on each of two source pixels, for odd and even outputs.
_PHASES = np.array([[[1, 1, 0], [0, 0, 1]], [[1, 0, 0], [0, 1, 1]]], np.float32)


def convolve(x: jax.Array, kernel: jax.Array, padding: int = 1) -> jax.Array:
    """Convolution by a [size, size, in, out] kernel."""
    if padding == 1 and _suits_winograd(x, kernel):
        return winograd.convolve(x, kernel)
    return (_on_cpu if _is_for_cpu(x) else direct)(x, kernel, padding)


def upsample_and_convolve(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """`convolve(upsample(x), kernel)` for a 3×3 kernel, in fewer operations.

    A 3×3 window on repeated pixels covers only 2×2 distinct ones. So one 2×2 convolution at the
    small size yields all four output phases, which are then interleaved.
    """
    if _suits_winograd(x, kernel, zoom=2):
        return winograd.convolve(x, kernel, enlarge=True)
    if x.shape[1] < 8:  # The border and the larger kernel would outweigh the saving.
        return convolve(upsample(x), kernel)
    both = np.einsum("aiu,bjv->ijabuv", _PHASES, _PHASES).reshape(16, 9).astype(kernel.dtype)
    merged = jnp.matmul(both, kernel.reshape(9, -1)).reshape(2, 2, 4, *kernel.shape[2:])
    return convolve_up(x, merged.swapaxes(2, 3).reshape(2, 2, x.shape[-1], -1))


def convolve_up(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """A 4×4 transposed convolution of stride 2, by a kernel laid out as [2, 2, in, 4 · out]."""
    count, height, width, _ = x.shape
    y = convolve(x, kernel).reshape(count, height + 1, width + 1, 2, 2, -1).swapaxes(2, 3)
    return y.reshape(count, 2 * height + 2, 2 * width + 2, -1)[:, 1:-1, 1:-1]


def convolve_down(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """A 2k×2k convolution of stride 2, by a kernel laid out as [k, k, 4 · in, out]."""
    border = len(kernel) - 1
    x = jnp.pad(x, ((0, 0), (border, border), (border, border), (0, 0)))
    return convolve(fold_pixels(x), kernel, 0)


def strided(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """A convolution of stride 2 by an odd kernel, padded by half of it."""
    even = jnp.pad(kernel, ((0, 1), (0, 1), (0, 0), (0, 0)))
    folded = fold_pixels(jnp.moveaxis(even, -1, 0))
    return convolve_down(x, jnp.moveaxis(folded, 0, -1))


def direct(x: jax.Array, kernel: jax.Array, padding: Any, stride: int = 1) -> jax.Array:
    """XLA's own convolution. `padding` is one number, or one for each side."""
    sides = [(int(side),) * 2 for side in np.broadcast_to(padding, 2)]
    if _is_for_cpu(x) and math.prod(kernel.shape[:2]) > math.prod(x.shape[1:3]):
        # XLA would swap the operands, into a form that can run 100 times slower.
        x, sides = jax.lax.optimization_barrier(jnp.pad(x, [(0, 0), *sides, (0, 0)])), [(0, 0)] * 2
    layout = "NHWC", "HWIO", "NHWC"
    return jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, sides, dimension_numbers=layout)


def _is_for_cpu(x: jax.Array) -> bool:
    return jax.default_backend() == "cpu" and x.dtype == jnp.float32


def _suits_winograd(x: jax.Array, kernel: jax.Array, zoom: int = 1) -> bool:
    """Its transforms pay off only with enough channels and pixels."""
    count, height, width = len(x), zoom * x.shape[1], zoom * x.shape[2]
    return (
        _is_for_cpu(x)
        and kernel.shape[:2] == (3, 3)
        and min(kernel.shape[2:]) >= 16
        and height % winograd.TILE == width % winograd.TILE == 0
        and count * height * width >= 512
    )


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _on_cpu(x: jax.Array, kernel: jax.Array, padding: int) -> jax.Array:
    return direct(x, kernel, padding)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _kernel_gradient(x: jax.Array, dy: jax.Array, padding: int) -> jax.Array:
    count, height, width, inputs = x.shape
    # A product with the identity moves channels to the front much faster than a transpose does.
    pixels = x.transpose(1, 2, 0, 3).reshape(-1, inputs)
    planes = jnp.einsum("dc,pc->dp", jnp.eye(inputs), pixels).reshape(inputs, height, width, count)
    return direct(planes, dy.transpose(1, 2, 0, 3), padding).transpose(1, 2, 0, 3)


def _input_gradient(dy: jax.Array, kernel: jax.Array, padding: int) -> jax.Array:
    return _on_cpu(dy, _mirror(kernel), len(kernel) - 1 - padding)


def _mirror(kernel: jax.Array) -> jax.Array:
    return kernel[::-1, ::-1].swapaxes(2, 3)


# The three functions are each other's derivatives, so the second derivative in a gradient
# penalty stays on the fast paths too.
_on_cpu.defvjp(
    lambda x, kernel, padding: (_on_cpu(x, kernel, padding), (x, kernel)),
    lambda padding, saved, dy: (
        _input_gradient(dy, saved[1], padding),
        _kernel_gradient(saved[0], dy, padding),
    ),
)
_kernel_gradient.defvjp(
    lambda x, dy, padding: (_kernel_gradient(x, dy, padding), (x, dy)),
    lambda padding, saved, kernel: (
        _input_gradient(saved[1], kernel, padding),
        _on_cpu(saved[0], kernel, padding),
    ),
)
