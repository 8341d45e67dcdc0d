"""Aging and editing a real face: find it, invert it, switch its conditions, and put it back."""

import contextlib
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mmface_jax.config.names import fold, listed
from mmface_jax.data.conditions import AGE, UNKNOWN
from mmface_jax.errors import BadPicture, UserError
from mmface_jax.inference import portrait as portraits
from mmface_jax.inference.codes import KEY
from mmface_jax.inference.model import Attributes, Model
from mmface_jax.inference.portrait import Picture, Portrait
from mmface_jax.inference.projector import Likeness, Mirror, Progress
from mmface_jax.io import images
from mmface_jax.io.weights import MissingWeights

log = logging.getLogger(__name__)

POOR = 0.6
"""The SFace similarity below which a result is unlikely to be taken for the person."""

_CLOSE_UP = 256


class Source(NamedTuple):
    """Which of a picture's `faces` was used, its age group, and the generator's copy of it."""

    face: int
    faces: int
    age: str | None
    estimated: bool
    close_up: np.ndarray
    reconstruction: np.ndarray


class Edited(dict[str, np.ndarray]):
    """Per modality, the generator's own uint8 [size, size, channels].

    Attributes:
        picture: The input at its full size, with the face changed.
        close_up: That face and its surroundings.
        similarity: SFace's cosine between that face and the original.
    """

    def __init__(self, likeness: Likeness, labels: np.ndarray, source: Source) -> None:
        model = likeness.mirror.model
        super().__init__(zip(model.modalities, likeness.faces(labels), strict=True))
        changed, self.similarity = likeness.changed(labels)
        self.picture, self.close_up = changed.image, changed.close_up(_CLOSE_UP)
        self.source, self.conditions = source, model.schema.describe(labels)
        self.poor = self.similarity < POOR


class Aged(dict[str, np.ndarray]):
    """Per age group, the picture at its full size. `edits` has the rest of each result."""

    def __init__(self, edits: dict[str, Edited]) -> None:
        super().__init__({group: edit.picture for group, edit in edits.items()})
        self.edits, self.source = edits, next(iter(edits.values())).source
        self.similarity = {group: edit.similarity for group, edit in edits.items()}

    @property
    def strip(self) -> np.ndarray:
        """The original face, then each age."""
        faces = [self.source.close_up, *(edit.close_up for edit in self.edits.values())]
        return images.grid([np.stack(faces)], columns=len(faces))


def age(
    model: Model, photo: Picture, to: Any = (), attributes: Attributes = None, **options: Any
) -> Aged:
    """`to` lists ages in years, or groups; by default, all. The options are those of `changes`."""
    return Aged(changes(model, photo, age_requests(model, to, attributes), **options))


def edit(
    model: Model, picture: Picture, attributes: Attributes, age: float | str | None, **options: Any
) -> Edited:
    """What is not asked for stays as the picture has it. The options are those of `changes`."""
    return changes(model, picture, {"edited": model.request(attributes, age)}, **options)["edited"]


def age_requests(model: Model, to: Any, attributes: Attributes = None) -> dict[str, np.ndarray]:
    if not model.ages:
        raise UserError("This model has no age condition. Train one on faces with an age column.")
    if isinstance(to, str):
        to = listed(to)
    rows = [
        model.request(attributes, age)
        for age in list(to if isinstance(to, Iterable) else [to]) or model.ages
    ]
    return {AGE.values[row[model.schema.column(AGE.name)]]: row for row in rows}


def changes(
    model: Model,
    picture: Picture,
    requests: Mapping[str, np.ndarray],
    *,
    current_age: float | str | None = None,
    face: int | None = None,
    aligned: bool = False,
    modality: str | None = None,
    method: str = "tuned",
    progress: Progress = lambda *_: None,
) -> dict[str, Edited]:
    """One result for each row of wanted labels.

    Args:
        current_age: By default, the encoder estimates it.
        face: Counted from 1 at the left. By default, the largest.
        aligned: The picture is cropped like the model's faces, so none is looked for.
        modality: What the picture is. By default, the model's first modality.
        method: "tuned", or one of Age-cGAN's: "encoder", "pixel", "identity" or "combined".
    """
    mirror = Mirror(model, _modality_index(model, modality))
    known = model.request(None, current_age)
    progress(0.0, "Finding the face")
    with _naming(picture) as name:
        image = portraits.read(picture, mirror.modality)
        if aligned or (isinstance(picture, (str, Path)) and images.has_mark(Path(picture), KEY)):
            if face not in (None, 1):
                raise UserError(f"it is one cropped face, and has no face {face}")
            portrait = Portrait.whole(image, mirror.template)
        else:
            portrait = Portrait.find(image, mirror.template, face)
    if portrait.faces > 1 and face is None:
        log.info(
            "%s shows %d faces. The largest is used: %d from the left. --face picks another.",
            name, portrait.faces, portrait.number,
        )  # fmt: skip
    asked = next(iter(requests.values()))
    known = np.where(mirror.lacking(portrait, asked), 1 - asked, known)
    (likeness,) = mirror.likenesses([portrait], [known], method, progress)
    source = Source(
        portrait.number,
        portrait.faces,
        model.schema.describe(likeness.labels).get(AGE.name),  # type: ignore[arg-type]
        current_age is None,
        portrait.close_up(_CLOSE_UP),
        likeness.reconstruction,
    )
    edits = {}
    for done, (key, wanted) in enumerate(requests.items()):
        progress(0.7 + 0.3 * done / len(requests), f"Drawing {key}")
        edits[key] = Edited(likeness, np.where(wanted == UNKNOWN, likeness.labels, wanted), source)
    if (asked != UNKNOWN).any() and all(e.similarity == 1 for e in edits.values()):
        log.warning(
            "%s seems to be as asked already, and is unchanged. If its age is misread, give "
            "--current-age.", name,
        )  # fmt: skip
    if poor := [key for key, edited in edits.items() if edited.poor]:
        log.warning("%s: the likeness is poor in: %s.", name, ", ".join(poor))
    return edits


def find_faces(picture: Picture) -> list[np.ndarray]:
    """A close-up of each face in a picture, in the order in which `face` counts them."""
    with _naming(picture):
        return [
            portrait.close_up(_CLOSE_UP) for portrait in Portrait.every(portraits.read(picture))
        ]


def _modality_index(model: Model, name: str | None) -> int:
    names: Sequence[str] = [*map(fold, model.modalities)]
    if name and fold(name) not in names:
        raise UserError(
            f"The model has no '{name}' modality. It has: {', '.join(model.modalities)}."
        )
    return names.index(fold(name)) if name else 0


@contextlib.contextmanager
def _naming(picture: Picture) -> Iterator[str]:
    name = str(picture) if isinstance(picture, (str, Path)) else "The picture"
    try:
        yield name
    except MissingWeights:
        raise
    except (UserError, OSError) as error:
        raise BadPicture(f"{name} cannot be used, because {error}.") from None
