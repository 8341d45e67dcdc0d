"""Checks that a picture which is said to be a cropped face shows a face at all."""

import cv2
import numpy as np

from mmface_jax.data.store import resize
from mmface_jax.inference.generator import TrainedGenerator
from mmface_jax.inference.portrait import Portrait
from mmface_jax.io.weights import MissingWeights

_SAMPLES, _SIZE = 8, 32
_LEAST_CORRELATION = 0.2  # The median is 0.34 for FairFace's faces, and 0.01 for other crops.


def lacks_face(model: TrainedGenerator, portrait: Portrait, modality: str) -> bool:
    """True if the detector finds none, and the picture is unlike the model's mean face.

    The detector's word counts only where it finds the model's own faces, which it may not do in
    thermal images or at small sizes.
    """
    try:
        if _is_detected(crop := portrait.crop(128)):
            return False
    except MissingWeights:  # A cropped face can be edited without the detector.
        return False
    rng = np.random.default_rng(0)
    latents = rng.standard_normal((_SAMPLES, model.latent_size))
    own = model.render(latents, model.schema.encode(model.file.pool.draw(rng, _SAMPLES)))[modality]
    mean, given = _shapes(own.mean(0).astype(np.uint8)), _shapes(crop)
    is_like = mean @ given > _LEAST_CORRELATION * np.linalg.norm(mean) * np.linalg.norm(given)
    return not is_like and 2 * sum(_is_detected(resize(face, 128)) for face in own) > _SAMPLES


def _is_detected(face: np.ndarray) -> bool:
    return bool(Portrait.every(face))


def _shapes(face: np.ndarray) -> np.ndarray:
    """The middle of a face without its lighting, as a vector with a mean of 0."""
    grey = resize(face, _SIZE).mean(-1)
    detail = (grey - cv2.GaussianBlur(grey, (0, 0), 3))[4:-4, 4:-4].ravel()
    return np.asarray((detail - detail.mean()).round(6))
