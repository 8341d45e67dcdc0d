"""Convolution by a long one-dimensional kernel, through the Fourier transform as real matrices.

Seven taps on 17 pixels take 29 products in place of 119.
"""

import jax
import jax.numpy as jnp
import numpy as np


def _transforms(size: int, taps: int) -> list[np.ndarray]:
    """Matrices for the input, the kernel and the output, around an element-wise product."""
    length = size + taps // 2  # Long enough that only zeros wrap around.
    frequencies = np.arange(length // 2 + 1)
    is_complex = 2 * frequencies % length != 0

    def waves(positions: np.ndarray) -> np.ndarray:
        return np.exp(-2j * np.pi * np.outer(frequencies, positions) / length)

    def three(z: np.ndarray) -> np.ndarray:
        return np.vstack([z.real, z.imag[is_complex], (z.real + z.imag)[is_complex]])

    # Karatsuba: with p, q and r the products of `three`, the complex one is p − q + i(r − p − q).
    back = waves(-np.arange(size)) * (1 + is_complex[:, None]) / length
    output = np.vstack(
        [back.real + back.imag, (back.imag - back.real)[is_complex], -back.imag[is_complex]]
    )
    matrices = three(waves(np.arange(size))), three(waves(taps // 2 - np.arange(taps))), output.T
    return [matrix.astype(np.float32) for matrix in matrices]


def convolve(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """Same-size convolution of [n, h, w, in] by [taps, 1, in, out] or [1, taps, in, out]."""
    axis = 1 if kernel.shape[0] > 1 else 2
    x, taps = jnp.moveaxis(x, axis, 0), kernel.shape[axis - 1]
    inward, spectrum, outward = _transforms(len(x), taps)
    pixels = jnp.matmul(inward, x.reshape(len(x), -1)).reshape(len(inward), -1, x.shape[-1])
    weights = jnp.matmul(spectrum, kernel.reshape(taps, -1)).reshape(-1, *kernel.shape[2:])
    y = jnp.matmul(outward, (pixels @ weights).reshape(len(inward), -1))
    return jnp.moveaxis(y.reshape(*x.shape[:-1], -1), 0, axis)
