"""Bringing one modality's images to a common depth and number of channels."""

from collections.abc import Callable, Sequence

import numpy as np

from mmface_jax.data.domain import Window
from mmface_jax.errors import UserError
from mmface_jax.io import images

_TAILS = (0.1, 99.9)  # Percentiles, so that dead and hot pixels do not set the contrast.


def load(read: Callable[[str], bytes], files: tuple[str, ...]) -> np.ndarray:
    """One picture, or several grey ones as channels."""
    layers = [images.decode(read(name)) for name in files]
    if len(layers) == 1:
        return layers[0]
    if len({layer.shape[:2] for layer in layers}) > 1:
        raise UserError("the files to be stacked with it differ in size")
    return np.concatenate([layer[..., :1] for layer in layers], axis=-1)


def has_colour(image: np.ndarray) -> bool:
    """False for grey that was saved as RGB, even with a little compression noise."""
    return image.shape[-1] == 3 and bool(np.ptp(image[::3, ::3], axis=-1).max() > 2)


def value_range(image: np.ndarray) -> np.ndarray:
    """[2, channels]: a deep image's darkest and brightest values."""
    return np.nan_to_num(np.nanpercentile(image, _TAILS, axis=(0, 1)))


def window_spanning(ranges: Sequence[np.ndarray]) -> Window:
    """One window for many images' `value_range`s, little swayed by blank or wild frames."""
    varied = [found for found in ranges if (found[1] > found[0]).any()]
    lows, highs = np.swapaxes(varied or ranges, 0, 1)
    black = np.percentile(lows, 1, axis=0, method="lower")
    white = np.percentile(highs, 99, axis=0, method="higher")
    white = np.where(white > black, white, black + 1)
    return tuple(zip(black.tolist(), white.tolist(), strict=True))


def apply_window(image: np.ndarray, window: Window) -> np.ndarray:
    return images.to_uint8(image, *np.array(window, np.float32).T)


def viewable(image: np.ndarray) -> np.ndarray:
    """uint8 at the image's own contrast, which is enough to look for a face."""
    if image.dtype == np.uint8:
        return image
    return apply_window(image, window_spanning([value_range(image)]))
