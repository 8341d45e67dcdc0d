"""Looks at a user's picture before it is edited: its faces, and whether it is a sketch."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmface_jax.faces.align import TEMPLATE
from mmface_jax.inference import editing, portrait
from mmface_jax.inference.codes import KEY
from mmface_jax.inference.generator import TrainedGenerator
from mmface_jax.io import images

_PAPER, _TINT = 0.85, 20  # Paper's least brightness, and its most colour in grey levels.


class Survey(NamedTuple):
    """What a picture holds, in the terms of `Model.edit`'s options.

    Attributes:
        preview: The whole picture, made small.
        faces: A close-up of each face, in the order in which `face` counts them.
        largest: The face that is used by default, if any was found.
        modality: "sketch" if it looks like one and the model has them, or else the first modality.
        aligned: It is a generated PNG, which is always taken as cropped.
    """

    preview: np.ndarray
    faces: list[np.ndarray]
    largest: int | None
    modality: str
    aligned: bool


def survey(model: TrainedGenerator, picture: portrait.Picture) -> Survey:
    template = np.array(model.file.domain.template or TEMPLATE)
    with editing.naming(picture):
        image = portrait.read(picture)
        aligned = isinstance(picture, (str, Path)) and images.has_mark(Path(picture), KEY)
        found = [] if aligned else portrait.Portrait.every(image, template)
    largest = min(found, key=lambda face: np.hypot(*face.matrix[0, :2]), default=None)
    small = images.to_pil(image)
    small.thumbnail((2 * editing.CLOSE_UP, 2 * editing.CLOSE_UP))
    preview = np.atleast_3d(np.asarray(small))
    face = largest.crop(editing.CLOSE_UP) if largest else preview
    drawn = np.median(face) > 255 * _PAPER and np.ptp(face, axis=-1).mean() < _TINT
    modality = "sketch" if drawn and "sketch" in model.modalities else model.modalities[0]
    close_ups = [each.close_up(editing.CLOSE_UP) for each in found]
    return Survey(preview, close_ups, largest.number if largest else None, modality, aligned)
