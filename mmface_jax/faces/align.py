"""Cutting a square out of a photo so that the face lands on a template."""

import cv2
import numpy as np

TEMPLATE = np.array([[0.318, 0.295], [0.682, 0.295], [0.5, 0.5], [0.344, 0.66], [0.656, 0.66]])
"""Where unaligned photos get their five landmarks, as fractions of the side: FairFace's framing."""


def similarity(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The 2×3 similarity transform that maps `source` points to `target` by least squares."""
    a, b = source @ [1, 1j], target @ [1, 1j]
    turn = np.vdot(a - a.mean(), b - b.mean()) / np.vdot(a - a.mean(), a - a.mean())
    shift = b.mean() - turn * a.mean()
    return np.array([[turn.real, -turn.imag, shift.real], [turn.imag, turn.real, shift.imag]])


def eyes_in(box: np.ndarray) -> np.ndarray:
    """Where the eyes of an upright face usually are, given a box around it."""
    centre, size = (box[:2] + box[2:]) / 2, np.sqrt(np.prod(box[2:] - box[:2]))
    return np.asarray(centre + size * np.array([[-0.2, -0.12], [0.2, -0.12]]))


def turned(points: np.ndarray, turns: int, shape: tuple[int, ...]) -> np.ndarray:
    """Where (x, y) points of an image of this shape lie after `np.rot90(image, turns)`."""
    height, width = shape[:2]
    for _ in range(turns % 4):
        points = np.stack([points[:, 1], width - points[:, 0]], axis=1)
        height, width = width, height
    return points


def turns_to_upright(landmarks: np.ndarray) -> int:
    """The number of `np.rot90` turns, from 0 to 3, that brings a face nearest to upright."""
    cosine, sine = similarity(TEMPLATE, landmarks)[:, 0]
    return round(float(np.arctan2(sine, cosine)) / (np.pi / 2)) % 4


def centre_square(image: np.ndarray) -> np.ndarray:
    side = min(image.shape[:2])
    top, left = (image.shape[0] - side) // 2, (image.shape[1] - side) // 2
    return image[top : top + side, left : left + side]


def align(image: np.ndarray, points: np.ndarray, template: np.ndarray, size: int) -> np.ndarray:
    """The square of `size` px in which `points` lie on the template's first landmarks."""
    matrix = similarity(points, template[: len(points)] * size)
    scale = np.hypot(*matrix[0, :2])
    if scale < 1:  # A warp only samples, so shrink first to avoid aliasing.
        shape = np.maximum(1, np.rint(scale * np.array(image.shape[1::-1]))).astype(int)
        matrix[:, :2] *= image.shape[1::-1] / shape
        image = cv2.resize(image, shape.tolist(), interpolation=cv2.INTER_AREA)
    matrix[:, 2] += matrix[:, :2].sum(1) / 2 - 0.5  # OpenCV measures from pixels' centres.
    square = cv2.warpAffine(
        image, matrix, (size, size), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
    )
    return np.atleast_3d(square)
