"""A 3×3 convolution of each channel on its own, by a frozen kernel.

As shifted products it runs about twice as fast as XLA's grouped convolution. The gradient is
written the same way, since the derived one pads nine arrays and loses its vectors.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def depthwise(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """[n, size, size, channels] by [3, 3, channels]. The stride is 1, or 2 at an even size."""
    size = x.shape[1]
    x = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    taps = (
        x[:, i : i + size : stride, j : j + size : stride] * kernel[i, j]
        for i, j in np.ndindex(3, 3)
    )
    return functools.reduce(jnp.add, taps)


def _backward(stride: int, kernel: jax.Array, dy: jax.Array) -> tuple[jax.Array, None]:
    if stride == 1:
        return depthwise(dy, kernel[::-1, ::-1], 1), None
    count, size, _, channels = dy.shape
    dy = jnp.pad(dy, ((0, 0), (0, 1), (0, 1), (0, 0)))
    # An even input meets tap 1 of its own output; an odd one tap 2 of that, and tap 0 of the next.
    spread = np.array([[[0, 1, 0], [0, 0, 1]], [[0, 0, 0], [1, 0, 0]]], np.float32)
    phases = jnp.einsum("iau,jbv,uvc->ijabc", spread, spread, kernel, precision="highest")
    taps = (
        dy[:, i : i + size, None, j : j + size, None] * phases[i, j, :, None]
        for i, j in np.ndindex(2, 2)
    )
    return functools.reduce(jnp.add, taps).reshape(count, 2 * size, 2 * size, channels), None


depthwise.defvjp(lambda x, kernel, stride: (depthwise(x, kernel, stride), kernel), _backward)
