"""3×3 convolution by Winograd's F(4×4, 3×3) (Lavin and Gray, arXiv:1509.09308).

For a 6×6 tile d and a kernel g, the 4×4 output is Aᵀ[(G g Gᵀ) ⊙ (Bᵀ d B)]A: a quarter of the
multiplications. Each side of a transform is one element-wise pass with the channels innermost.
Barriers keep XLA from merging the two, which would compute the first one six times over.
"""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

TILE = 4
# A batch of more elements than the first is taken in shares of the second.
_WHOLE, _SHARE = 2**23, 2**20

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
# Bᵀ's transpose, for a tile's own pixels: six terms of its own, and one from each neighbour.
_B = np.hstack([_BT.T[1:-1], [[0, _BT[5, 5]], [0, 0], [0, 0], [_BT[0, 0], 0]]])


def _mix(matrix: np.ndarray, parts: Sequence[jax.Array], axis: int) -> jax.Array:
    """Σⱼ matrix[i, j] · parts[j], with i as a new axis."""
    columns = matrix.T.astype(np.float32).reshape(*matrix.T.shape, *[1] * (parts[0].ndim - axis))
    terms = [jnp.expand_dims(x, axis) * column for x, column in zip(parts, columns, strict=True)]
    return jax.lax.optimization_barrier(sum(terms[1:], terms[0]))


def _shifted(x: jax.Array, axis: int, by: int) -> jax.Array:
    widths = [(by, -by, 0) if i == axis else (0, 0, 0) for i in range(x.ndim)]
    return jax.lax.pad(x, np.float32(0), widths)


def _tiles(matrix: np.ndarray, x: jax.Array) -> jax.Array:
    """M d Mᵀ for every tile d, as [36, tiles, channels]. A matrix of six columns overlaps them."""

    def window(x: jax.Array, axis: int) -> list[jax.Array]:
        own = list(jnp.unstack(x, axis=axis))
        if matrix.shape[1] == TILE:
            return own
        return [_shifted(own[-1], axis - 1, 1), *own, _shifted(own[0], axis - 1, -1)]

    count, _, width, channels = x.shape
    x = jax.lax.optimization_barrier(x)
    x = _mix(matrix, window(x.reshape(count, -1, TILE, width, channels), 2), 2)
    columns = window(x.reshape(-1, 6, width // TILE, TILE, channels), 3)
    return _mix(matrix, [x.swapaxes(0, 1) for x in columns], 1).reshape(36, -1, channels)


def _images(matrix: np.ndarray, tiles: jax.Array, height: int, width: int) -> jax.Array:
    """The transpose of `_tiles`. A matrix of eight columns adds up the overlaps."""

    def side(parts: Sequence[jax.Array], axis: int) -> jax.Array:
        if matrix.shape[1] > len(parts):
            parts = [*parts, _shifted(parts[0], axis - 1, -1), _shifted(parts[-1], axis - 1, 1)]
        return _mix(matrix, parts, axis)

    channels = tiles.shape[-1]
    x = side(jnp.unstack(tiles.reshape(6, 6, -1, width // TILE, channels), axis=1), 3)
    x = side(jnp.unstack(x.reshape(6, -1, height // TILE, width, channels)), 2)
    return x.reshape(-1, height, width, channels)


def _two_sided(matrix: np.ndarray, kernel: jax.Array) -> jax.Array:
    both = jnp.asarray(np.kron(matrix, matrix), jnp.float32)
    return (both @ kernel.reshape(both.shape[1], -1)).reshape(len(both), *kernel.shape[-2:])


def _in_shares(function: Callable[..., jax.Array], *batches: jax.Array) -> jax.Array:
    """The results for each share of a large batch, whose tiles then stay in the cache."""
    count, size = len(batches[0]), max(x[0].size for x in batches)
    if count * size <= _WHOLE:
        return function(*batches)[None]
    share = max(n for n in range(1, max(_SHARE // size, 1) + 1) if count % n == 0)
    shares = [x.reshape(-1, share, *x.shape[1:]) for x in batches]
    return jax.lax.map(lambda xs: function(*xs), shares)


def convolve(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """Same-size convolution of [n, h, w, in] by [3, 3, in, out]. `TILE` divides h and w."""
    spectrum, size = _two_sided(_G, kernel), x.shape[1:3]
    y = _in_shares(lambda x: _images(_AT, _tiles(_BT, x) @ spectrum, *size), x)
    return jax.lax.collapse(y, 0, 2)


def input_gradient(dy: jax.Array, kernel: jax.Array) -> jax.Array:
    """Its tiles and its kernel are those of the other two functions, so XLA makes them once."""
    spectrum, size = _two_sided(_G, kernel), dy.shape[1:3]

    def share(dy: jax.Array) -> jax.Array:
        return _images(_B, jnp.einsum("tpo,tio->tpi", _tiles(_AT.T, dy), spectrum), *size)

    return jax.lax.collapse(_in_shares(share, dy), 0, 2)


def kernel_gradient(x: jax.Array, dy: jax.Array) -> jax.Array:
    def share(x: jax.Array, dy: jax.Array) -> jax.Array:
        return jnp.einsum("tpi,tpo->tio", _tiles(_BT, x), _tiles(_AT.T, dy))

    gradient = _two_sided(_G.T, _in_shares(share, x, dy).sum(0))
    return gradient.reshape(3, 3, -1, dy.shape[-1])
