"""3×3 convolution by Winograd's F(4×4, 3×3) (Lavin and Gray, arXiv:1509.09308).

For a 6×6 tile d and a kernel g, the 4×4 output is Aᵀ[(G g Gᵀ) ⊙ (Bᵀ d B)]A: a quarter of the
multiplications. Every transform is written as a product with a constant matrix, because XLA's CPU
backend runs those far faster than gathers or chains of slices.
"""

import jax
import jax.numpy as jnp
import numpy as np

TILE = 4

_BT = np.array([
    [4, 0, -5, 0, 1, 0],
    [0, -4, -4, 1, 1, 0],
    [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0],
    [0, 2, -1, -2, 1, 0],
    [0, 4, 0, -5, 0, 1],
])  # fmt: skip
_G = np.array([
    [1 / 4, 0, 0],
    [-1 / 6, -1 / 6, -1 / 6],
    [-1 / 6, 1 / 6, -1 / 6],
    [1 / 24, 1 / 12, 1 / 6],
    [1 / 24, -1 / 12, 1 / 6],
    [0, 0, 1],
])  # fmt: skip
_AT = np.array([
    [1, 1, 1, 1, 1, 0],
    [0, 1, -1, 2, -2, 0],
    [0, 1, 1, 4, 4, 0],
    [0, 1, -1, 8, -8, 1],
])  # fmt: skip


def _two_sided(matrix: np.ndarray, x: jax.Array) -> jax.Array:
    """M x Mᵀ on the leading tile axes, as [positions, rest, channels]."""
    both = np.kron(matrix, matrix).astype(np.float32)
    return jnp.matmul(both, x.reshape(both.shape[1], -1)).reshape(len(both), -1, x.shape[-1])


def _tiling(size: int) -> np.ndarray:
    """Pads one axis, cuts it into overlapping tiles and applies Bᵀ, as [6, tiles, size]."""
    padded = np.eye(size + 2)[:, 1:-1]
    return np.tensordot(_BT, padded[np.arange(6)[:, None] + np.arange(0, size, TILE)], 1)


def _input_tiles(x: jax.Array) -> jax.Array:
    count, height, width, channels = x.shape
    down = _tiling(height).reshape(-1, height).astype(np.float32)
    rows = jnp.matmul(down, x.transpose(1, 2, 0, 3).reshape(height, -1))
    rows = rows.reshape(6, -1, count * channels)
    across = np.einsum("ts,buw->btusw", np.eye(height // TILE), _tiling(width))
    across = across.reshape(-1, rows.shape[1]).astype(np.float32)
    return (jnp.broadcast_to(across, (6, *across.shape)) @ rows).reshape(36, -1, channels)


def convolve(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """Same-size convolution of [n, h, w, in] by [3, 3, in, out]. `TILE` divides h and w."""
    count, height, width, _ = x.shape
    y = _two_sided(_AT, _input_tiles(x) @ _two_sided(_G, kernel))
    y = y.reshape(TILE, TILE, height // TILE, width // TILE, count, -1)
    return y.transpose(4, 2, 0, 3, 1, 5).reshape(count, height, width, -1)


def kernel_gradient(x: jax.Array, dy: jax.Array) -> jax.Array:
    """The gradient of `convolve` with respect to its kernel."""
    count, height, width, outputs = dy.shape
    dy = dy.reshape(count, height // TILE, TILE, width // TILE, TILE, outputs)
    dy = _two_sided(_AT.T, dy.transpose(2, 4, 1, 3, 0, 5))
    gradient = _two_sided(_G.T, jnp.einsum("tpi,tpo->tio", _input_tiles(x), dy))
    return gradient.reshape(3, 3, -1, outputs)
