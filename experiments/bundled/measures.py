"""What can be measured on a FairFace crop without a trained classifier."""

from typing import NamedTuple

import cv2
import numpy as np

from mmface_jax.faces.align import TEMPLATE, align, similarity
from mmface_jax.faces.detect import Detector

_SIZE = 128
_NOSE_DEPTH = 0.4  # How far the nose's tip stands before the eyes, in distances between the eyes.
_FACE, _EYES = np.s_[30:100, 30:98], (np.s_[33:44, 30:52], np.s_[33:44, 76:98])
_LIGHTEST, _DARKEST, _USUAL_WHITES = 85, 25, 75  # In lightness L*.


class Measures(NamedTuple):
    """A face's measures.

    Attributes:
        confidence: YuNet's, which is low for faces that are hidden or hardly faces.
        offset: How far the landmarks lie from the usual ones, as a share of the side.
        head_turn: In degrees, positive when the nose points to the picture's right.
        sharpness: The contrast of fine detail around the eyes and mouth, over that of broad shapes.
        colour: The mean chroma, in CIELAB.
        brightest: The lightness L* that 2% of the picture exceeds.
        skin_tone: From 0 (light) to 1 (dark). It is the face's median lightness, corrected halfway
            for the exposure that the whites of the eyes show.
    """

    confidence: float = 0.0
    offset: float = 1.0
    head_turn: float = 0.0
    sharpness: float = 0.0
    colour: float = 0.0
    brightest: float = 0.0
    skin_tone: float = 0.0


def measure(image: np.ndarray, detector: Detector) -> Measures:
    face, mirrored = (detector.glance(view) for view in (image, image[:, ::-1]))
    if not (face and mirrored):
        return Measures()
    # Averaging with the mirror image cancels YuNet's bias to one side.
    flipped = mirrored.landmarks[[1, 0, 2, 4, 3]] * [-1, 1] + [len(image), 0]
    points = (face.landmarks + flipped) / 2
    matrix = similarity(points[:2], np.array([[-0.5, 0], [0.5, 0]]))
    level = points @ matrix[:, :2].T + matrix[:, 2]
    sideways = level[2, 0] - level[[0, 1, 3, 4], 0].mean()

    small = cv2.resize(image, (_SIZE, _SIZE), interpolation=cv2.INTER_AREA)
    lab, aligned = (
        cv2.cvtColor(x.astype(np.float32) / 255, cv2.COLOR_RGB2Lab)
        for x in (small, align(image, points, TEMPLATE, _SIZE))
    )
    fine, middle, broad = (cv2.GaussianBlur(lab[..., 0], (0, 0), s) for s in (0.6, 1.2, 4))
    inner = np.s_[24:100, 28:100]
    whites = np.quantile([aligned[eye][..., 0] for eye in _EYES], 0.99)
    lightness = np.median(aligned[_FACE][..., 0]) * np.sqrt(_USUAL_WHITES / (whites + 1))
    return Measures(
        confidence=min(face.confidence, mirrored.confidence),
        offset=np.linalg.norm(points / len(image) - TEMPLATE, axis=1)[[0, 1, 3, 4]].mean(),
        head_turn=np.degrees(np.arctan(sideways / _NOSE_DEPTH)),
        sharpness=(fine - middle)[inner].std() / ((middle - broad)[inner].std() + 1),
        colour=np.linalg.norm(lab[..., 1:], axis=-1).mean(),
        brightest=np.quantile(lab[..., 0], 0.98),
        skin_tone=np.clip((_LIGHTEST - lightness) / (_LIGHTEST - _DARKEST), 0, 1),
    )
