"""Bringing one modality's images to a common depth and number of channels."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from mmface_jax.data.domain import Window
from mmface_jax.errors import UserError
from mmface_jax.io import images

_TAILS = (0.1, 99.9)  # Percentiles, so that dead and hot pixels do not set the contrast.
# In 8-bit levels. Chroma is the difference between a pixel's largest and smallest channel.
_FAINT_CHROMA, _TINT_CHROMA, _TINT_RESIDUAL = 20, 64, 6
_PAPER = 190


def load(read: Callable[[str], bytes], files: tuple[str, ...]) -> np.ndarray:
    """Decodes one image, or stacks several grey ones as channels."""
    layers = [images.decode(read(name)) for name in files]
    if len(layers) == 1:
        return layers[0]
    if len({layer.shape[:2] for layer in layers}) > 1:
        raise UserError("the files to be stacked with it differ in size")
    return np.concatenate([layer[..., :1] for layer in layers], axis=-1)


def readable(read: Callable[[str], bytes], names: Sequence[str]) -> Iterator[np.ndarray]:
    """Decodes a sample of images. Broken ones are passed over here, and reported on conversion."""
    for name in names:
        with contextlib.suppress(UserError):
            yield images.decode(read(name))


def _thinned(image: np.ndarray) -> np.ndarray:
    """A few thousand of an image's pixels, as [count, channels]."""
    step = max(1, min(image.shape[:2]) // 48)
    return image[::step, ::step].reshape(-1, image.shape[-1])


def has_colour(image: np.ndarray, limit: int = _FAINT_CHROMA) -> bool:
    """Whether over 5% of the pixels exceed a chroma. Noise, a faint tint or a stamp do not."""
    return image.shape[-1] == 3 and bool((np.ptp(_thinned(image), axis=-1) > limit).mean() > 0.05)


def is_monochrome(image: np.ndarray) -> bool:
    """Whether an image is grey or tinted, like yellowed paper: its colour follows its lightness."""
    if not has_colour(image):
        return True
    colours = _thinned(image).astype(np.float64)
    powers = np.vander(colours.mean(-1) / 255, 3)
    residual = colours - powers @ np.linalg.lstsq(powers, colours)[0]
    return bool(np.percentile(abs(residual), 98) < _TINT_RESIDUAL) and not has_colour(
        image, _TINT_CHROMA
    )


def kind(image: np.ndarray) -> str:
    """A coarse class of picture, in the words of a message."""
    if image.dtype != np.uint8:
        return "16-bit images"
    if has_colour(image):
        return "colour images"
    return "drawings" if _thinned(image).mean() > _PAPER else "grey images"


def value_range(image: np.ndarray, per_channel: bool = False) -> np.ndarray:
    """Returns the darkest and brightest values, as [2, 1] or [2, channels].

    Colour channels share one range, because separate ones would change the hues.
    """
    found = np.nanpercentile(image, _TAILS, axis=(0, 1) if per_channel else None)
    return np.asarray(np.nan_to_num(found)).reshape(2, -1)


def window_spanning(ranges: Sequence[np.ndarray]) -> Window:
    """Returns one window for many `value_range`s, ignoring blank images and outliers."""
    varied = [found for found in ranges if (found[1] > found[0]).any()]
    lows, highs = np.swapaxes(varied or ranges, 0, 1)
    black = np.percentile(lows, 1, axis=0, method="lower")
    white = np.percentile(highs, 99, axis=0, method="higher")
    white = np.where(white > black, white, black + 1)
    return tuple(zip(black.tolist(), white.tolist(), strict=True))


def apply_window(image: np.ndarray, window: Window) -> np.ndarray:
    return images.to_uint8(image, *np.array(window, np.float32).T)


def viewable(image: np.ndarray) -> np.ndarray:
    """Converts to uint8 by the image's own range, which is enough for face detection."""
    if image.dtype == np.uint8:
        return image
    return apply_window(image, window_spanning([value_range(image)]))
