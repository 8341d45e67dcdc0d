"""Deciding whether a modality needs aligning, and cutting each of its images to a square."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from mmface_jax.data import pixels, workers
from mmface_jax.data.catalogue import Entry
from mmface_jax.data.findings import Findings
from mmface_jax.data.sources.listing import Listing
from mmface_jax.errors import UserError
from mmface_jax.faces.align import (
    TEMPLATE,
    align,
    centre_square,
    eyes_in,
    similarity,
    turned,
    turns_to_upright,
)
from mmface_jax.faces.detect import Detector, Face
from mmface_jax.io.weights import MissingWeights

NO_DETECTOR = "The face detector is missing"
_SAMPLE = 48
# As fractions of the side: how far aligned eyes stray, and how far apart they are at least.
_STRAY, _EYE_DISTANCE = 0.07, 0.18
# A face among aligned crops is realigned beyond this zoom, or this shift as a fraction of the side.
_ZOOM, _SHIFT = 1.6, 0.25
# The detector is trusted with a modality if it finds this share of faces, or is this confident.
_TRUSTED_SHARE, _TRUSTED_CONFIDENCE = 0.95, 0.91
_NOTES = {
    "crowded": "show several faces, such as {}. The largest is used; a box in the table selects "
    "another.",
    "turned": "were sideways or upside down, such as {}, and were turned upright.",
    "realigned": "were not framed like the rest, such as {}, and were aligned.",
}


def _lies_in(image: np.ndarray, corners: np.ndarray) -> bool:
    """Whether two points are some pixels apart, and centred within the image."""
    points = corners.reshape(2, 2)
    centre = points.mean(0)
    return bool(
        np.ptp(points, axis=0).max() >= 2 and all(centre > 0) and all(centre < image.shape[1::-1])
    )


def _in_square(face: Face, shape: tuple[int, ...], turns: int = 0) -> np.ndarray:
    """A face's landmarks as fractions of the central square, after turning that square."""
    side = min(shape[:2])
    corner = (np.array(shape[1::-1]) - side) // 2
    return turned((face.landmarks - corner) / side, turns, (1, 1))


@dataclasses.dataclass(frozen=True)
class Framing:
    """Cuts one modality's images to squares.

    Attributes:
        detector: Locates faces. It is None for images in which it rarely finds one.
        aligned: The images are aligned already, so the table's eyes and boxes are ignored, and
            the detector only checks each image.
        trusted: If the detector finds no face in a crop or a box, there is none.
    """

    template: np.ndarray
    detector: Detector | None = None
    aligned: bool = False
    trusted: bool = False
    _noticed: dict[str, set[str]] = dataclasses.field(
        default_factory=lambda: {key: set() for key in _NOTES}
    )

    def cut(self, image: np.ndarray, entry: Entry, size: int) -> np.ndarray:
        """Returns a square: `size` px wide if it is aligned here, or else at the image's scale."""
        if self.aligned:
            return self._checked(image, entry, size)
        box = entry.box if entry.box is not None and (entry.box[2:] > entry.box[:2]).all() else None
        if box is not None and not _lies_in(image, box):
            raise UserError("its box is not in pixels of this image")
        if entry.eyes is not None:
            points = entry.eyes.reshape(2, 2)
            points = points[points[:, 0].argsort()]  # Tables disagree on whose left is meant.
            if not _lies_in(image, entry.eyes):
                raise UserError("its eye positions are not in pixels of this image")
        elif self.detector and (face := self.detector.largest(image, box)):
            points = face.landmarks
            self._notice("crowded", entry, face.others > 0)
            self._notice("turned", entry, turns_to_upright(points) > 0)
        elif box is not None:
            if self.trusted:
                raise UserError("no face was found in its box")
            points = eyes_in(box)
        elif self.detector:
            raise UserError("no face was found in it")
        else:
            return centre_square(image)
        return align(image, points, self.template, size)

    def notes(self, modality: str) -> list[str]:
        """Describes what `cut` has had to choose or correct."""
        return [
            f"{len(names)} {modality} images {text.format(', '.join(names[:3]))}"
            for key, text in _NOTES.items()
            if (names := sorted(self._noticed[key]))
        ]

    def _notice(self, key: str, entry: Entry, happened: bool = True) -> None:
        if happened:
            self._noticed[key].add(entry.files[0])

    def _checked(self, image: np.ndarray, entry: Entry, size: int) -> np.ndarray:
        """Keeps an aligned crop's pixels, unless its face is turned, misplaced or missing."""
        if not (self.detector and self.trusted):
            return centre_square(image)
        face = self.detector.in_crop(image)
        if face is None:
            raise UserError("no face was found in it")
        turns = turns_to_upright(face.landmarks)
        self._notice("turned", entry, turns > 0)
        points = _in_square(face, image.shape, turns)
        zoom = np.hypot(*similarity(points, self.template)[0, :2])
        if 1 / _ZOOM < zoom < _ZOOM and np.hypot(*(points - self.template).mean(0)) < _SHIFT:
            return np.ascontiguousarray(np.rot90(centre_square(image), turns))
        self._notice("realigned", entry)
        return align(image, (self.detector.largest(image) or face).landmarks, self.template, size)


class Framer:
    """Chooses each modality's framing. Without a template, the first modality sets it."""

    def __init__(
        self,
        listing: Listing,
        mode: str,
        template: Sequence[Sequence[float]] | None,
        findings: Findings,
    ) -> None:
        self.listing, self.findings = listing, findings
        self.mode = "no" if mode == "auto" and listing.aligned else mode
        self.template: np.ndarray | None = None if template is None else np.array(template)

    def choose(self, name: str, entries: Sequence[Entry]) -> Framing:
        as_they_are = Framing(TEMPLATE, aligned=True)
        if self.mode != "no" and all(entry.eyes is not None for entry in entries):
            return self._aligning(None)
        if self.mode == "no" and self.template is not None:
            return as_they_are
        training = [entry for entry in entries if not entry.test]
        marked = [entry.eyes is not None or entry.box is not None for entry in training]
        detector = self._detector
        if isinstance(detector, MissingWeights):
            if self.mode == "no":
                return as_they_are
            if not all(marked):
                raise MissingWeights(
                    f"The {name} images need the face detector. {detector} If they are aligned "
                    "crops already, set --config.data.align=no (--align no) instead."
                )
            self.findings.notes.append(f"{NO_DETECTOR}, so the {name} boxes are not checked.")
            return self._aligning(None)

        faces, trusted = self._survey(training, detector)
        if self.mode == "no":
            self.template = np.median(faces, axis=0) if faces else None
            return as_they_are
        if not faces:
            if any(marked):
                return self._aligning(None)
            self.findings.notes.append(
                f"Few faces were found, so the {name} images are taken as they are."
            )
            return as_they_are
        template = np.median(faces, axis=0) if self.template is None else self.template
        if self.mode == "yes" or any(marked) or not _are_aligned(faces, template, trusted):
            return self._aligning(detector, trusted)
        self.template = template
        return Framing(template, detector, aligned=True, trusted=trusted)

    @functools.cached_property
    def _detector(self) -> Detector | MissingWeights:
        try:
            return Detector()
        except MissingWeights as error:
            return error

    def _aligning(self, detector: Detector | None, trusted: bool = False) -> Framing:
        self.template = TEMPLATE if self.template is None else self.template
        return Framing(self.template, detector, trusted=trusted)

    def _survey(
        self, entries: Sequence[Entry], detector: Detector
    ) -> tuple[list[np.ndarray], bool]:
        """Returns a sample's landmarks, and whether the detector can be trusted with such images.

        The list is empty if fewer than half of the images show a face.
        """

        def look(entry: Entry) -> tuple[Face | None, tuple[int, ...]]:
            image = pixels.viewable(pixels.load(self.listing.read, entry.files))
            return detector.largest(image), image.shape

        sample = entries[:: max(1, len(entries) // _SAMPLE)][:_SAMPLE]
        seen = [r for r in workers.each(look, sample) if not isinstance(r, UserError)]
        found = [(face, shape) for face, shape in seen if face]
        if len(found) < max(1, len(seen) / 2):
            return [], False
        confidence = float(np.median([face.confidence for face, _ in found]))
        trusted = len(found) >= _TRUSTED_SHARE * len(seen) or confidence >= _TRUSTED_CONFIDENCE
        will_turn = trusted and self.mode != "no"
        return [
            _in_square(face, shape, turns_to_upright(face.landmarks) if will_turn else 0)
            for face, shape in found
        ], trusted


def _are_aligned(faces: list[np.ndarray], template: np.ndarray, trusted: bool) -> bool:
    """Whether faces fill the frame in one place. A doubtful detector's outliers are ignored."""
    eyes = template[:2]
    stray = np.linalg.norm(np.array(faces)[:, :2] - eyes, axis=-1).max(-1)
    typical = np.percentile(stray, 90 if trusted else 50)
    return bool(typical < _STRAY and eyes[1, 0] - eyes[0, 0] > _EYE_DISTANCE)
