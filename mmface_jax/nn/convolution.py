"""Convolutions of [n, height, width, in] by kernels of [height, width, in, out]."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from mmface_jax.nn.cpu import convolution as cpu
from mmface_jax.nn.cpu import depthwise as cpu_depthwise
from mmface_jax.nn.cpu import winograd
from mmface_jax.nn.multilinear import Multilinear
from mmface_jax.nn.resampling import space_to_depth, upsample

# Which of a 3-tap kernel's taps fall on each of two source pixels, for odd and even outputs.
_PHASES = np.array([[[1, 1, 0], [0, 0, 1]], [[1, 0, 0], [0, 1, 1]]], np.float32)


def _plain(x: jax.Array, kernel: jax.Array, padding: tuple[int, int], stride: int) -> jax.Array:
    return jax.lax.conv_general_dilated(
        x, kernel, (stride, stride), [(side, side) for side in padding],
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=x.shape[-1] // kernel.shape[2],
    )  # fmt: skip


@functools.cache
def _convolution(padding: tuple[int, int], stride: int) -> Multilinear:
    forms = Multilinear(_plain, cpu.convolve)
    return forms.map(lambda form: functools.partial(form, padding=padding, stride=stride))


def convolve(
    x: jax.Array, kernel: jax.Array, padding: int | tuple[int, int] = 1, stride: int = 1
) -> jax.Array:
    """A convolution with zero padding, which is one number or one for each axis."""
    sides = padding if isinstance(padding, tuple) else (padding, padding)
    return _convolution(sides, stride)(x, kernel)


def depthwise(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """Convolves each channel on its own, by a frozen [3, 3, 1, channels] kernel."""
    return _depthwise(stride)(x, jax.lax.stop_gradient(kernel))


@functools.cache
def _depthwise(stride: int) -> Multilinear:
    return Multilinear(
        functools.partial(_plain, padding=(1, 1), stride=stride),
        lambda x, kernel: cpu_depthwise.depthwise(x, kernel[:, :, 0], stride),
    )


def _fused(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """A 3×3 window on repeated pixels covers only 2×2 distinct ones.

    So one 2×2 convolution at the small size yields all four output phases.
    """
    if x.shape[1] < 8:  # The border and the larger kernel would outweigh the saving.
        return convolve(upsample(x), kernel)
    both = np.einsum("aiu,bjv->ijabuv", _PHASES, _PHASES).reshape(16, 9).astype(kernel.dtype)
    merged = jnp.matmul(both, kernel.reshape(9, -1)).reshape(2, 2, 4, *kernel.shape[2:])
    return convolve_up(x, merged.swapaxes(2, 3).reshape(2, 2, x.shape[-1], -1))


def _fused_on_cpu(x: jax.Array, kernel: jax.Array) -> jax.Array:
    if cpu.suits_winograd(x, kernel, zoom=2):
        return winograd.convolve(x, kernel, enlarge=True)
    return _fused(x, kernel)


def upsample_and_convolve(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """`convolve(upsample(x), kernel)` for a 3×3 kernel, in fewer operations."""
    return Multilinear(_fused, _fused_on_cpu)(x, kernel)


def convolve_up(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """A 4×4 transposed convolution of stride 2, by a kernel laid out as [2, 2, in, 4 · out]."""
    count, height, width, _ = x.shape
    y = convolve(x, kernel).reshape(count, height + 1, width + 1, 2, 2, -1).swapaxes(2, 3)
    return y.reshape(count, 2 * height + 2, 2 * width + 2, -1)[:, 1:-1, 1:-1]


def convolve_down(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """A 2k×2k convolution of stride 2, by a space-to-depth kernel of [k, k, 4 · in, out]."""
    border = len(kernel) - 1
    x = jnp.pad(x, ((0, 0), (border, border), (border, border), (0, 0)))
    return convolve(space_to_depth(x), kernel, 0)


def _strided_on_cpu(x: jax.Array, kernel: jax.Array) -> jax.Array:
    even = jnp.pad(kernel, ((0, 1), (0, 1), (0, 0), (0, 0)))
    return convolve_down(x, jnp.moveaxis(space_to_depth(jnp.moveaxis(even, -1, 0)), 0, -1))


strided = Multilinear(lambda x, kernel: convolve(x, kernel, len(kernel) // 2, 2), _strided_on_cpu)
"""A convolution of stride 2 by an odd kernel, in the form whose gradient is fast on a CPU."""
