"""The recogniser that no search and no training has seen: dlib's ResNet."""

import importlib.util
from collections.abc import Iterable
from pathlib import Path

import cv2
import dlib
import numpy as np
from scipy.spatial.distance import pdist

STOCK = 0.6
"""The distance below which dlib's authors call two faces one person."""

_SIZE = 128
_BOX = dlib.rectangle(8, 8, 120, 120)


class Dlib:
    def __init__(self) -> None:
        # Importing the package would need setuptools' pkg_resources, which is gone.
        folder = Path(importlib.util.find_spec("face_recognition_models").origin).parent / "models"
        self._landmarks = dlib.shape_predictor(str(folder / "shape_predictor_5_face_landmarks.dat"))
        self._network = dlib.face_recognition_model_v1(
            str(folder / "dlib_face_recognition_resnet_model_v1.dat")
        )

    def __call__(self, faces: Iterable[np.ndarray]) -> np.ndarray:
        """Embeddings of tightly framed uint8 RGB faces, which it aligns in its own way."""
        sized = (cv2.resize(face, (_SIZE, _SIZE), interpolation=cv2.INTER_CUBIC) for face in faces)
        chips = (dlib.get_face_chip(face, self._landmarks(face, _BOX)) for face in sized)
        return np.array([self._network.compute_face_descriptor(chip) for chip in chips])


def strict_threshold(strangers: np.ndarray) -> float:
    """The distance that one pair in 1,000 of these different people is within."""
    return float(np.quantile(pdist(strangers), 1e-3))


def apart(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.linalg.norm(first - second, axis=-1)
