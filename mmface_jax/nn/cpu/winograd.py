"""3×3 convolution by Winograd's F(4×4, 3×3) (Lavin and Gray, arXiv:1509.09308).

For a 6×6 tile d and a kernel g, the 4×4 output is Aᵀ[(G g Gᵀ) ⊙ (Bᵀ d B)]A: a quarter of the
multiplications. Each side of a transform is one element-wise pass with the channels innermost.
Barriers keep XLA from merging the two, which would compute the first one six times over.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

TILE = 4
# A batch with more than `_WHOLE` elements is processed in chunks of about `_CHUNK` elements.
_WHOLE, _CHUNK = 2**23, 2**20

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
# An enlarged image's tile has four distinct pixels a side, for which Bᵀ's third row gives zero.
_REPEATED, _NONZERO = np.eye(4)[[0, 1, 1, 2, 2, 3]], [0, 1, 3, 4, 5]


@dataclasses.dataclass(frozen=True, eq=False)
class _Transform:
    """A transform along one axis of tiles that lie `step` pixels apart, and which may overlap."""

    matrix: np.ndarray
    step: int

    @property
    def overlaps(self) -> bool:
        return bool(self.matrix.shape[1] > self.step)


# The transforms of the input, the kernel and the output, without and with an upsample first.
_SCHEMES = {
    False: (_Transform(_BT, TILE), _G, _Transform(_AT.T, TILE)),
    True: (
        _Transform((_BT @ _REPEATED)[_NONZERO], TILE // 2),
        _G[_NONZERO],
        _Transform(_AT.T[_NONZERO], TILE),
    ),
}


def convolve(x: jax.Array, kernel: jax.Array, enlarge: bool = False) -> jax.Array:
    """Same-size convolution by [3, 3, in, out], of [n, h, w, in] or of that at twice its size.

    `TILE` divides the result's sides.
    """
    inward, matrix, outward = _SCHEMES[enlarge]
    both = jnp.asarray(np.kron(matrix, matrix), jnp.float32)
    spectrum = (both @ kernel.reshape(9, -1)).reshape(-1, *kernel.shape[2:])
    count, height, width, _ = x.shape
    grid = height // inward.step, width // inward.step

    def some(x: jax.Array) -> jax.Array:
        return _images(outward, grid, _tiles(inward, grid, x) @ spectrum)

    each = math.prod(grid) * TILE**2 * max(kernel.shape[2:])
    if count * each <= _WHOLE:
        return some(x)
    # A chunk's tiles stay in the cache, and the gradient recomputes them instead of storing them.
    chunk = max(n for n in range(1, max(_CHUNK // each, 1) + 1) if count % n == 0)
    y = jax.lax.map(jax.checkpoint(some, prevent_cse=False), x.reshape(-1, chunk, *x.shape[1:]))
    return jax.lax.collapse(y, 0, 2)


def _mix(matrix: np.ndarray, parts: Sequence[jax.Array], axis: int) -> jax.Array:
    """Σⱼ matrix[i, j] · parts[j], with i as a new axis."""
    columns = matrix.T.astype(np.float32).reshape(*matrix.T.shape, *[1] * (parts[0].ndim - axis))
    terms = [jnp.expand_dims(x, axis) * column for x, column in zip(parts, columns, strict=True)]
    return jnp.asarray(jax.lax.optimization_barrier(sum(terms[1:], terms[0])))


def _shifted(x: jax.Array, axis: int, by: int) -> jax.Array:
    widths = [(by, -by, 0) if i == axis else (0, 0, 0) for i in range(x.ndim)]
    return jax.lax.pad(x, np.float32(0), widths)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _tiles(transform: _Transform, grid: tuple[int, int], x: jax.Array) -> jax.Array:
    """M d Mᵀ for each tile d of the grid, as [positions, tiles, channels]."""

    def window(x: jax.Array, axis: int) -> list[jax.Array]:
        own = list(jnp.unstack(x, axis=axis))
        if not transform.overlaps:
            return own
        return [_shifted(own[-1], axis - 1, 1), *own, _shifted(own[0], axis - 1, -1)]

    matrix, step, (width, channels) = transform.matrix, transform.step, x.shape[2:]
    x = jax.lax.optimization_barrier(x).reshape(-1, grid[0], step, width, channels)
    x = _mix(matrix, window(x, 2), 2).reshape(-1, len(matrix), grid[1], step, channels)
    x = _mix(matrix, [column.swapaxes(0, 1) for column in window(x, 3)], 1)
    return x.reshape(len(matrix) ** 2, -1, channels)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _images(transform: _Transform, grid: tuple[int, int], tiles: jax.Array) -> jax.Array:
    """The transpose of `_tiles`, in which overlaps add up."""

    def side(parts: Sequence[jax.Array], axis: int) -> jax.Array:
        if not transform.overlaps:
            return _mix(matrix.T, parts, axis)
        # Only the first and the last position reach into a neighbouring tile.
        edges = np.eye(step)[:, [-1, 0]] * [matrix[0, 0], matrix[-1, -1]]
        neighbours = _shifted(parts[0], axis - 1, -1), _shifted(parts[-1], axis - 1, 1)
        return _mix(np.hstack([matrix.T[1:-1], edges]), [*parts, *neighbours], axis)

    matrix, step, channels = transform.matrix, transform.step, tiles.shape[-1]
    size, width = len(matrix), grid[1] * step
    x = side(jnp.unstack(tiles.reshape(size, size, -1, grid[1], channels), axis=1), 3)
    x = side(jnp.unstack(x.reshape(size, -1, grid[0], width, channels)), 2)
    return x.reshape(-1, grid[0] * step, width, channels)


_tiles.defvjp(lambda *a: (_tiles(*a), None), lambda t, grid, _, dy: (_images(t, grid, dy),))
_images.defvjp(lambda *a: (_images(*a), None), lambda t, grid, _, dy: (_tiles(t, grid, dy),))
