"""Recognises black-and-white and sepia pictures, whose colour depends only on their brightness."""

import numpy as np
from numpy.polynomial import polynomial

_DEGREE = 3
_MOST_COLOUR = 2.5  # In grey levels. A sepia JPEG has up to 2.2, and a face in colour about 8.


def palette(image: np.ndarray) -> np.ndarray | None:
    """A monochrome image's colour at each of the 256 grey levels. None if it is in colour."""
    pixels = image.reshape(-1, image.shape[-1]).astype(float)
    grey, levels = pixels.mean(1), np.arange(256.0)
    basis = polynomial.polyvander(grey / 255, _DEGREE)
    tint = np.linalg.lstsq(basis, pixels - grey[:, None])[0]
    if (pixels - grey[:, None] - basis @ tint).std() > _MOST_COLOUR:
        return None
    seen = levels.clip(grey.min(), grey.max())  # A polynomial is wild beyond its data.
    return np.asarray(levels[:, None] + polynomial.polyvander(seen / 255, _DEGREE) @ tint)


def brightened(pixels: np.ndarray, change: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """Moves pixels along a `palette` by the brightness of `change`."""
    grey = pixels.mean(-1)
    before, after = (np.rint(x).clip(0, 255).astype(int) for x in (grey, grey + change.mean(-1)))
    return np.asarray(pixels + colours[after] - colours[before])
