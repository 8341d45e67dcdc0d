"""Transfers the change between two small generated faces to the full-size picture.

Adding their plain difference would leave ghosts wherever a feature moved. So the change is split
into optical flow, which moves the picture's own pixels, and a residual of tone, which is added.
"""

from typing import NamedTuple

import cv2
import numpy as np

from mmface_jax.inference import monochrome
from mmface_jax.inference.portrait import Portrait

# Lengths are fractions of the frame's side.
_FLOW_SIZE = 128
_LIGHTING = 0.2
_MISFIT = 40.0  # The gap in grey levels at which half of a change is trusted.
_EYE, _MOUTH = (0.075, 0.04), (0.17, 0.075)
_ROWS = 512


class Change(NamedTuple):
    """A flow field and an additive residual, both at the model's resolution."""

    motion: np.ndarray
    tone: np.ndarray


def _blur(image: np.ndarray, share: float) -> np.ndarray:
    return np.atleast_3d(cv2.GaussianBlur(image, (0, 0), share * len(image)))


def _grid(height: int, width: int) -> np.ndarray:
    return np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1).astype(np.float32)


def _sample(image: np.ndarray, at: np.ndarray, filter_: int = cv2.INTER_CUBIC) -> np.ndarray:
    at = at.astype(np.float32)
    return np.atleast_3d(cv2.remap(image, at, None, filter_, borderMode=cv2.BORDER_REPLICATE))


def _warp(image: np.ndarray, flow: np.ndarray) -> np.ndarray:
    return _sample(image, _grid(*flow.shape[:2]) + flow)


def _flow(before: np.ndarray, after: np.ndarray, smoothing: float) -> np.ndarray:
    """The optical flow from each pixel of `after` to its place in `before`."""
    grey = (x.mean(-1).clip(0, 255).astype(np.uint8) for x in (after, before))
    new, old = (cv2.resize(x, (_FLOW_SIZE,) * 2, interpolation=cv2.INTER_CUBIC) for x in grey)
    flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM).calc(new, old, None)  # type: ignore[call-overload]
    flow = cv2.resize(_blur(flow, smoothing), before.shape[:2], interpolation=cv2.INTER_AREA)
    return flow * len(before) / _FLOW_SIZE


def _face(places: np.ndarray) -> np.ndarray:
    """A mask that is 1 over the face, and falls smoothly to 0 before the frame's edge."""
    radius = (np.abs(2 * places - 1) ** 2.5).sum(-1, keepdims=True) ** 0.4
    inside = ((0.99 - radius) / 0.22).clip(0, 1)
    return np.asarray(inside * inside * (3 - 2 * inside))


def _skin(places: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    """A mask without the outline, the eyes and the teeth, where real pixels look better."""
    mouth = landmarks[3:].mean(0) + np.array([0, 0.02])
    spots = (landmarks[0], _EYE), (landmarks[1], _EYE), (mouth, _MOUTH)
    gaps = [np.square((places - centre) / radii).sum(-1, keepdims=True) for centre, radii in spots]
    features = 0.85 * np.exp(-np.square(np.min(gaps, axis=0)))
    return np.asarray((_face(0.5 + (places - 0.5) * [1.15, 1]) * (1 - features)).astype(np.float32))


def _without_lighting(tone: np.ndarray, face: np.ndarray) -> np.ndarray:
    return np.asarray(face * (tone - _blur(tone * face, _LIGHTING) / _blur(face, _LIGHTING)))


def _places(size: int) -> np.ndarray:
    return np.asarray((_grid(size, size) + 0.5) / size)


def replacement(real: np.ndarray, after: np.ndarray) -> Change:
    """Puts `after` in the real face's place, under the same light. Images are 0 to 255."""
    motion = np.zeros((*real.shape[:2], 2), np.float32)
    return Change(motion, _without_lighting(after - real, _face(_places(len(real)))))


def between(
    real: np.ndarray, before: np.ndarray, after: np.ndarray, spared: np.ndarray | None
) -> Change:
    """The change from `before` to `after`, registered to the `real` face that `before` resembles.

    With the landmarks `spared`, the eyes and the teeth move but keep their tone.
    """
    places, motion = _places(len(real)), _flow(before, after, 0.03)
    tone = _warp(after, -motion) - before
    fit = _flow(before, real, 0.05)
    motion, tone, misfit = _warp(motion, fit), _warp(tone, fit), _warp(before, fit) - real
    misfit = _blur(np.abs(misfit - _blur(misfit, _LIGHTING)).mean(-1), 0.03)
    tone = _without_lighting(tone, _face(places)) / (1 + np.square(misfit / _MISFIT))
    return Change(motion * _face(places), tone if spared is None else tone * _skin(places, spared))


def apply(change: Change, portrait: Portrait) -> Portrait:
    """Applies a change at the picture's own size. Pixels outside the face stay as they are."""
    image, size = portrait.image, len(change.tone)
    colours = monochrome.palette(portrait.crop(32))
    turn, shift = np.split(portrait.matrix * size, [2], axis=1)
    corners = np.linalg.solve(turn, size * np.array([[0, 0, 1, 1], [0, 1, 0, 1]]) - shift)
    edges = np.array([corners.min(1), corners.max(1) + 1]).astype(int).clip(0, image.shape[1::-1])
    (left, top), (right, bottom) = edges
    region, result = image[top:bottom, left:right], image.copy()
    for row in range(0, len(region), _ROWS):  # In bands, since a face may have 50 megapixels.
        here = _grid(min(_ROWS, len(region) - row), right - left) + np.array([0, row])
        in_frame = (here + edges[0] + 0.5) @ turn.T + shift.ravel()
        inside = _face(in_frame / size) > 0
        motion = _sample(change.motion, in_frame - 0.5, cv2.INTER_LINEAR) @ np.linalg.inv(turn).T
        moved = _sample(region, here + motion, cv2.INTER_LANCZOS4)
        tone = _sample(change.tone, in_frame - 0.5)
        toned = moved + tone if colours is None else monochrome.brightened(moved, tone, colours)
        changed = np.rint(toned).clip(0, 255).astype(np.uint8)
        np.copyto(result[top + row : top + row + len(here), left:right], changed, where=inside)
    return portrait.with_image(result)
