"""Ages and edits a real face: finds it, inverts it, changes its conditions and pastes it back."""

import contextlib
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypedDict, Unpack

import numpy as np

from mmface_jax.config.names import fold, listed
from mmface_jax.data.conditions import AGE, UNKNOWN
from mmface_jax.errors import BadPicture, UserError
from mmface_jax.faces.recognise import SAME_PERSON
from mmface_jax.inference import portrait as portraits
from mmface_jax.inference.codes import KEY
from mmface_jax.inference.generator import Attributes, TrainedGenerator
from mmface_jax.inference.portrait import Picture, Portrait
from mmface_jax.inference.presence import lacks_face
from mmface_jax.inference.projector import Inversion, Progress, Projector
from mmface_jax.io import images
from mmface_jax.io.weights import MissingWeights

log = logging.getLogger(__name__)

POOR = 0.6
"""The SFace similarity below which a result is unlikely to be taken for the person."""

CLOSE_UP = 256

Ages = str | float | Iterable[float | str]


class EditOptions(TypedDict, total=False):
    """The keywords that `Model.age` and `Model.edit` share.

    Attributes:
        current_age: By default, the encoder estimates it.
        face: Counted from 1 at the left. By default, the largest.
        aligned: The picture is cropped like the model's faces, so it is used as it is.
        modality: What the picture is. By default, the model's first modality.
        method: "tuned", or one of Age-cGAN's: "encoder", "pixel", "identity" or "combined".
        progress: Called with the share that is done and a description.
    """

    current_age: float | str | None
    face: int | None
    aligned: bool
    modality: str | None
    method: str
    progress: Progress


class Source(NamedTuple):
    """Which of a picture's `faces` was used, its age group, and its reconstruction."""

    face: int
    faces: int
    age: str | None
    estimated: bool
    close_up: np.ndarray
    reconstruction: np.ndarray


class Edited(dict[str, np.ndarray]):
    """Per modality, the generated face as uint8 [size, size, channels].

    Attributes:
        picture: The input at its full size, with the face changed.
        close_up: That face and its surroundings.
        similarity: SFace's cosine between that face and the original. For a picture in another
            modality than the first, such as a sketch, it is at most that of the generated photo.
    """

    def __init__(self, inverted: Inversion, labels: np.ndarray, source: Source) -> None:
        model = inverted.projector.model
        super().__init__(zip(model.modalities, inverted.faces(labels), strict=True))
        changed, self.similarity = inverted.changed(labels)
        self.picture, self.close_up = changed.image, changed.close_up(CLOSE_UP)
        self.source, self.conditions = source, model.schema.describe(labels)
        self.poor = self.similarity < POOR
        if inverted.projector.problem.modality:
            photo = Portrait.whole(self[model.modalities[0]], inverted.projector.template)
            across = float(inverted.projector.embed(photo) @ inverted.embedding)
            self.similarity = min(self.similarity, across)
            self.poor |= across < SAME_PERSON  # Across modalities, even a true pair scores low.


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
    model: TrainedGenerator, photo: Picture, to: Ages = (), attributes: Attributes = None,
    **options: Unpack[EditOptions],
) -> Aged:  # fmt: skip
    """`to` lists ages in years, or groups. By default it is all the groups."""
    return Aged(changes(model, photo, age_requests(model, to, attributes), **options))


def edit(
    model: TrainedGenerator, picture: Picture, attributes: Attributes, age: float | str | None,
    **options: Unpack[EditOptions],
) -> Edited:  # fmt: skip
    """What is not asked for stays as the picture has it."""
    return changes(model, picture, {"edited": model.request(attributes, age)}, **options)["edited"]


def age_requests(
    model: TrainedGenerator, to: Ages, attributes: Attributes = None
) -> dict[str, np.ndarray]:
    if not model.ages:
        raise UserError("This model has no age condition. Train one on faces with an age column.")
    ages = listed(to) if isinstance(to, str) else [*to] if isinstance(to, Iterable) else [to]
    rows = [model.request(attributes, age) for age in ages]
    if not ages:
        model.request(attributes, None)
        for group in model.ages:
            with contextlib.suppress(UserError):  # The attributes rule this age out.
                rows.append(model.request(attributes, group))
    return {AGE.values[row[model.schema.column(AGE.name)]]: row for row in rows}


def changes(
    model: TrainedGenerator,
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
    """Inverts the picture once, and makes one result for each row of wanted labels."""
    projector = Projector(model, _modality_index(model, modality))
    known = model.request(None, current_age)
    progress(0.0, "Finding the face")
    with naming(picture) as name:
        image = portraits.read(picture, projector.modality)
        if aligned or (isinstance(picture, (str, Path)) and images.has_mark(Path(picture), KEY)):
            if face not in (None, 1):
                raise UserError(f"it is one cropped face, and has no face {face}")
            portrait = Portrait.whole(image, projector.template)
            if aligned and lacks_face(model, portrait, projector.modality.name):
                raise UserError("it shows no face")
        else:
            portrait = Portrait.find(image, projector.template, face)
    if portrait.faces > 1 and face is None:
        log.info(
            "%s shows %d faces. The largest is used: %d from the left. --face picks another.",
            name, portrait.faces, portrait.number,
        )  # fmt: skip
    asked = next(iter(requests.values()))
    known = np.where(projector.lacking(portrait, asked), 1 - asked, known)
    (inverted,) = projector.invert([portrait], [known], method, progress)
    source = Source(
        portrait.number,
        portrait.faces,
        str(model.schema.describe(inverted.labels)[AGE.name]) if model.ages else None,
        current_age is None,
        portrait.close_up(CLOSE_UP),
        inverted.reconstruction,
    )
    edits = {}
    for done, (key, wanted) in enumerate(requests.items()):
        progress(0.7 + 0.3 * done / len(requests), f"Drawing {key}")
        edits[key] = Edited(inverted, np.where(wanted == UNKNOWN, inverted.labels, wanted), source)
    if (asked != UNKNOWN).any() and all(np.array_equal(e.picture, image) for e in edits.values()):
        log.warning(
            "%s seems to be as asked already, and is unchanged. If its age is misread, give "
            "--current-age.", name,
        )  # fmt: skip
    if poor := [key for key, edited in edits.items() if edited.poor]:
        log.warning("%s: the likeness is poor in: %s.", name, ", ".join(poor))
    return edits


def find_faces(picture: Picture) -> list[np.ndarray]:
    """A close-up of each face in a picture, in the order in which `face` counts them."""
    with naming(picture):
        return [portrait.close_up(CLOSE_UP) for portrait in Portrait.every(portraits.read(picture))]


def _modality_index(model: TrainedGenerator, name: str | None) -> int:
    names: Sequence[str] = [*map(fold, model.modalities)]
    if name and fold(name) not in names:
        raise UserError(
            f"The model has no '{name}' modality. It has: {', '.join(model.modalities)}."
        )
    return names.index(fold(name)) if name else 0


@contextlib.contextmanager
def naming(picture: Picture) -> Iterator[str]:
    name = str(picture) if isinstance(picture, (str, Path)) else "The picture"
    try:
        yield name
    except MissingWeights:
        raise
    except (UserError, OSError) as error:
        raise BadPicture(f"{name} cannot be used, because {error}.") from None
