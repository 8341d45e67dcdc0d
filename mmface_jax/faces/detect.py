"""Face detection with YuNet (Wu, Peng and Yu, 2023), through OpenCV."""

import threading
from typing import NamedTuple

import cv2
import numpy as np

from mmface_jax.errors import UserError
from mmface_jax.faces.align import TEMPLATE, align, similarity, turned
from mmface_jax.io.images import as_rgb
from mmface_jax.io.weights import Weights

YUNET = Weights(
    "opencv/face_detection_yunet",
    "face_detection_yunet_2023mar.onnx",
    ("face_detection_yunet_2023mar.onnx", "face_detection_yunet_2023mar_int8bq.onnx"),
    sha256="8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4",
)

# YuNet sees faces of 10 to 300 px, so the photo is searched at these sizes, largest faces first.
_SEARCH_SIZES = (256, 640, 1600)
_CLOSE_UP, _LOOSE = 192, 0.6 * TEMPLATE + 0.2
_MIDDLE = np.array([0.3, 0.3, 0.7, 0.7]) * _CLOSE_UP
_CONFIDENCE, _UPRIGHT_BONUS = 0.8, 0.01
# YuNet also finds faces that are sideways or upside down, but with less confidence.
_LIKELY_UPRIGHT, _SURELY_UPRIGHT = 0.89, 0.92
_QUICK_SIZE = 96
_MARGIN = 32


class Face(NamedTuple):
    """A detected face. Coordinates are in pixels from the image's top left corner.

    Attributes:
        box: Left, top, right and bottom.
        landmarks: [5, 2]: the eyes, the nose tip and the mouth's corners, the image's left first.
        others: How many smaller faces were seen with it.
    """

    box: np.ndarray
    landmarks: np.ndarray
    others: int = 0
    confidence: float = 0.0

    @property
    def size(self) -> float:
        return float(np.sqrt(np.prod(self.box[2:] - self.box[:2])))


def _holds(box: np.ndarray, point: np.ndarray) -> bool:
    return bool(((box[:2] <= point) & (point <= box[2:])).all())


class Detector:
    """Finds faces of any size. Threads may share one."""

    def __init__(self) -> None:
        self._path = YUNET.path()
        cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)  # It warns on each load.
        self._local = threading.local()

    def largest(self, image: np.ndarray, within: np.ndarray | None = None) -> Face | None:
        """The largest face in a uint8 image, or the largest whose nose is in the box `within`.

        The face may be sideways or upside down, and its landmarks then are too.
        """
        for size in _SEARCH_SIZES:
            if faces := self._search(image, size, within):
                face = faces[0]
                if face.confidence < _SURELY_UPRIGHT:
                    face = self._righted(image, face)
                return self._refined(image, face)._replace(others=len(faces) - 1)
            # A face that YuNet misses as it lies may be found once the image is turned.
            found = [f for turns in (1, 2, 3) for f in self._search(image, size, within, turns)[:1]]
            if sure := [face for face in found if face.confidence >= _LIKELY_UPRIGHT]:
                return self._refined(image, max(sure, key=lambda face: face.confidence))
            if within is not None or size >= max(image.shape):
                break
        return None

    def glance(self, image: np.ndarray) -> Face | None:
        """One quick look for an upright face that fills the image. Its landmarks may be rough."""
        return next(iter(self._search(image, _QUICK_SIZE, None)), None)

    def in_crop(self, image: np.ndarray) -> Face | None:
        """A quicker `largest` for a face that fills the image. Its landmarks may be rough."""
        if face := self.glance(image):
            flipped = self._search(image, _QUICK_SIZE, None, turns=2)
            if face.confidence > max([_LIKELY_UPRIGHT, *(f.confidence for f in flipped)]):
                return face
        return self.largest(image)

    def every(self, image: np.ndarray) -> list[Face]:
        """All the faces, from left to right."""
        faces: list[Face] = []
        for size in _SEARCH_SIZES:
            for face in self._search(image, size, None):
                if not any(_holds(known.box, face.landmarks[2]) for known in faces):
                    faces.append(face)
            if size >= max(image.shape):
                break
        if not faces:  # The picture may be sideways or upside down.
            return [*filter(None, [self.largest(image)])]
        faces.sort(key=lambda face: face.landmarks[2, 0])
        return [self._refined(image, self._righted(image, face)) for face in faces]

    def _righted(self, image: np.ndarray, face: Face) -> Face:
        """Tries a face at four rotations, and takes the landmarks from the most confident.

        YuNet puts upright landmarks on a sideways or upside-down face, with a lower confidence.
        """
        centre, best, surest = (face.box[:2] + face.box[2:]) / 2, face, 0.0
        for turn in (1, 1j, -1, -1j):
            corners = np.array([-1, 1]) * turn * face.size * 1.1
            points = centre + np.stack([corners.real, corners.imag], 1)
            across = np.array([[0, 0.5], [1, 0.5]])
            view = align(image, points, across, _CLOSE_UP)
            for found in self._search(view, _CLOSE_UP, _MIDDLE)[:1]:
                if (sureness := found.confidence + _UPRIGHT_BONUS * (turn == 1)) > surest:
                    back = similarity(across * _CLOSE_UP, points)
                    landmarks = found.landmarks @ back[:, :2].T + back[:, 2]
                    righted = face._replace(landmarks=landmarks, confidence=found.confidence)
                    best, surest = face if turn == 1 else righted, sureness
        return best

    def _refined(self, image: np.ndarray, face: Face) -> Face:
        """Detects the landmarks again on a straightened close-up and its mirror image.

        YuNet's landmarks are noisy and biased towards an upright face, so this is repeated until
        the face's angle settles, at most three times.
        """
        for _ in range(3):
            close_up = align(image, face.landmarks, _LOOSE, _CLOSE_UP)
            looks = [found.landmarks for found in self._search(close_up, _CLOSE_UP, _MIDDLE)[:1]]
            for found in self._search(close_up[:, ::-1], _CLOSE_UP, _MIDDLE)[:1]:
                looks.append(found.landmarks[[1, 0, 2, 4, 3]] * [-1, 1] + [_CLOSE_UP, 0])
            if not looks:
                break
            seen, matrix = np.mean(looks, axis=0), similarity(face.landmarks, _LOOSE * _CLOSE_UP)
            face = face._replace(
                landmarks=np.linalg.solve(matrix[:, :2], (seen - matrix[:, 2]).T).T
            )
            if abs(similarity(seen, _LOOSE * _CLOSE_UP)[1, 0]) < 0.04:
                break
        return face

    def _search(
        self, image: np.ndarray, size: int, box: np.ndarray | None, turns: int = 0
    ) -> list[Face]:
        corner = np.zeros(2, int)
        if box is not None:
            reach = (box[2:] - box[:2]).max() / 2
            corner = (box[:2] - reach).clip(0).astype(int)
            right, bottom = (box[2:] + reach).clip(0).astype(int)
            image = image[corner[1] : bottom, corner[0] : right]
        scale = min(size / max(*image.shape, 1), 2.0)
        if min(image.shape[:2]) * scale < 10:
            return []
        filter_ = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
        small = np.atleast_3d(cv2.resize(image, None, fx=scale, fy=scale, interpolation=filter_))
        small = np.rot90(small, turns)
        # The margin lets it find a face that fills the frame.
        padded = np.pad(as_rgb(small)[..., ::-1], ((_MARGIN,) * 2, (_MARGIN,) * 2, (0, 0)))
        network = self._network()
        network.setInputSize(padded.shape[1::-1])
        rows = network.detect(padded)[1]
        faces = []
        for row in () if rows is None else rows:
            points = np.vstack([row[:2], row[:2] + row[2:4], row[4:14].reshape(5, 2)])
            points = turned(points - _MARGIN, -turns, small.shape) / scale + corner
            if box is None or _holds(box, points[4]):
                faces.append(Face(np.sort(points[:2], 0).ravel(), points[2:], confidence=row[14]))
        return sorted(faces, key=lambda face: -face.size)

    def _network(self) -> cv2.FaceDetectorYN:
        if not hasattr(self._local, "network"):
            try:
                self._local.network = cv2.FaceDetectorYN.create(
                    str(self._path), "", (320, 320), _CONFIDENCE
                )
            except cv2.error:
                raise UserError(f"{self._path} is not a YuNet model. Download it again.") from None
        network: cv2.FaceDetectorYN = self._local.network
        return network
