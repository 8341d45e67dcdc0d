"""Reads a user's picture, and locates one face in it."""

import dataclasses
import functools
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from mmface_jax.data import pixels
from mmface_jax.data.domain import Modality
from mmface_jax.errors import UserError
from mmface_jax.faces.align import TEMPLATE, align, similarity
from mmface_jax.faces.detect import Detector
from mmface_jax.io import images

Picture = str | Path | Image.Image | np.ndarray
MAX_BYTES = 500_000_000

_detector = functools.cache(Detector)


def read(picture: Picture, modality: Modality | None = None) -> np.ndarray:
    """The picture as a viewer shows it, as uint8 [height, width, 1 or 3]."""
    if isinstance(picture, np.ndarray):
        image = np.atleast_3d(picture)
        if image.dtype != np.uint8 or image.shape[2:] not in ((1,), (3,), (4,)) or not image.size:
            raise UserError(
                f"it is {image.dtype} {picture.shape}, not uint8 [height, width, channels]"
            )
        picture = images.to_pil(image)
    if isinstance(picture, Image.Image):
        image = images.upright(picture.copy())
    elif not isinstance(picture, (str, Path)):
        raise UserError("it is not one path, PIL image or NumPy array")
    elif not (path := Path(picture)).is_file():
        raise UserError("there is no such file")
    elif path.stat().st_size > MAX_BYTES:
        raise UserError(f"it is larger than {MAX_BYTES // 10**6} MB")
    else:
        image = images.decode(path.read_bytes())
    if image.dtype != np.uint8 and modality and modality.window:
        return pixels.apply_window(image, modality.window[:1])
    return pixels.viewable(image)


@dataclasses.dataclass(frozen=True)
class Portrait:
    """A picture, with the landmarks that a model's frame is to be fitted to.

    Attributes:
        number: Which of the picture's `faces` this is.
    """

    image: np.ndarray
    landmarks: np.ndarray
    template: np.ndarray
    number: int = 1
    faces: int = 1

    @classmethod
    def every(cls, image: np.ndarray, template: np.ndarray = TEMPLATE) -> list["Portrait"]:
        """All the faces in a picture, from left to right."""
        faces = _detector().every(image)
        return [cls(image, f.landmarks, template, n, len(faces)) for n, f in enumerate(faces, 1)]

    @classmethod
    def find(cls, image: np.ndarray, template: np.ndarray, number: int | None) -> "Portrait":
        """The face with that number, or else the largest."""
        faces = cls.every(image, template)
        if not faces:
            raise UserError(
                "no face was found in it. If it is cropped like the model's faces, add --aligned"
            )
        if number is None:
            return min(faces, key=lambda face: np.hypot(*face.matrix[0, :2]))
        if not 1 <= number <= len(faces):
            raise UserError(f"it has no face {number}. Faces count from 1, and it has {len(faces)}")
        return faces[number - 1]

    @classmethod
    def whole(cls, image: np.ndarray, template: np.ndarray) -> "Portrait":
        """The portrait of a picture whose central square is already the model's frame."""
        side = min(image.shape[:2])
        return cls(image, template * side + (np.array(image.shape[1::-1]) - side) / 2, template)

    @property
    def matrix(self) -> np.ndarray:
        """The similarity transform from the picture's pixels to fractions of the frame's side."""
        return similarity(self.landmarks, self.template)

    def crop(self, size: int, channels: int | None = None) -> np.ndarray:
        face = align(self.image, self.landmarks, self.template, size)
        if channels == 1 and face.shape[-1] == 3:
            return cv2.cvtColor(face, cv2.COLOR_RGB2GRAY)[..., None]
        return images.as_rgb(face) if channels == 3 else face

    def close_up(self, size: int) -> np.ndarray:
        """The face with some of its surroundings, if the picture has any."""
        frame = 1 / np.hypot(*self.matrix[0, :2])
        zoom = np.clip(frame / min(self.image.shape[:2]), 0.7, 1)
        return align(self.image, self.landmarks, zoom * (self.template - 0.5) + 0.5, size)

    def with_image(self, image: np.ndarray) -> "Portrait":
        return dataclasses.replace(self, image=image)
