"""Deciding whether a modality needs aligning, and cutting each of its images to a square."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from mmface_jax.data import pixels, workers
from mmface_jax.data.catalogue import Entry
from mmface_jax.data.findings import Findings
from mmface_jax.data.sources.listing import Listing
from mmface_jax.errors import UserError
from mmface_jax.faces.align import TEMPLATE, align, centre_square, eyes_in
from mmface_jax.faces.detect import Detector
from mmface_jax.io.weights import MissingWeights

_SAMPLE = 48
# As fractions of the side: how far aligned eyes stray, and how far apart they are at least.
_STRAY, _EYE_DISTANCE = 0.07, 0.18


def _lies_in(image: np.ndarray, corners: np.ndarray) -> bool:
    """Whether two points are some pixels apart, and centred within the image."""
    points = corners.reshape(2, 2)
    centre = points.mean(0)
    return bool(
        np.ptp(points, axis=0).max() >= 2 and all(centre > 0) and all(centre < image.shape[1::-1])
    )


@dataclasses.dataclass(frozen=True)
class Framing:
    """How one modality's images are cut: by the table if it says, else by the detector if any.

    `crowded` collects the images in which there was more than one face to choose from.
    """

    template: np.ndarray
    detector: Detector | None = None
    use_table: bool = True
    crowded: set[str] = dataclasses.field(default_factory=set)

    def cut(self, image: np.ndarray, entry: Entry, size: int) -> np.ndarray:
        """A square: `size` px wide if aligned here, and otherwise at the image's own scale."""
        if not self.use_table:
            return centre_square(image)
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
            if face.others:
                self.crowded.add(entry.files[0])
        elif box is not None:
            points = eyes_in(box)
        elif self.detector:
            raise UserError("no face was found in it")
        else:
            return centre_square(image)
        return align(image, points, self.template, size)


class Framer:
    """Chooses each modality's framing. Without a template, the first modality sets it."""

    def __init__(self, listing: Listing, mode: str, template: Any, findings: Findings) -> None:
        self.listing, self.findings = listing, findings
        self.mode = "no" if mode == "auto" and listing.aligned else mode
        self.template: np.ndarray | None = None if template is None else np.array(template)

    def choose(self, name: str, entries: Sequence[Entry]) -> Framing:
        marked = [entry.eyes is not None or entry.box is not None for entry in entries]
        if self.mode != "no" and all(entry.eyes is not None for entry in entries):
            return self._aligning(None)
        if self.mode == "no" and self.template is not None:
            return Framing(TEMPLATE, use_table=False)
        detector = self._detector
        shapes, faces = self._survey(entries, None if isinstance(detector, UserError) else detector)
        detectable = len(faces) >= max(1, len(shapes) / 2)
        typical = np.median(faces, axis=0) if detectable else None
        if self.mode == "no":
            self.template = typical
            return Framing(TEMPLATE, use_table=False)
        if isinstance(detector, UserError):
            crops = len(set(shapes)) <= 1 and all(height == width for height, width in shapes)
            if not (all(marked) or (crops and self.mode == "auto")):
                raise MissingWeights(
                    f"The {name} images need the face detector. {detector} To take them as they "
                    "are instead, set --config.data.align=no (--align no)."
                )
        elif typical is not None:
            if self.mode == "yes" or any(marked) or not self._is_aligned(np.array(faces), typical):
                return self._aligning(detector)
            self.template = typical if self.template is None else self.template
            return Framing(TEMPLATE, use_table=False)
        if any(marked):
            return self._aligning(None)
        why = (
            "The face detector is missing"
            if isinstance(detector, UserError)
            else "Few faces were found"
        )
        self.findings.notes.append(f"{why}, so the {name} images are taken as they are.")
        return Framing(TEMPLATE, use_table=False)

    @functools.cached_property
    def _detector(self) -> Detector | MissingWeights:
        try:
            return Detector()
        except MissingWeights as error:
            return error

    def _aligning(self, detector: Detector | None) -> Framing:
        self.template = TEMPLATE if self.template is None else self.template
        return Framing(self.template, detector)

    def _is_aligned(self, faces: np.ndarray, typical: np.ndarray) -> bool:
        eyes = (typical if self.template is None else self.template)[:2]
        stray = np.linalg.norm(faces[:, :2] - eyes, axis=-1).max(-1)
        return bool(np.percentile(stray, 90) < _STRAY and eyes[1, 0] - eyes[0, 0] > _EYE_DISTANCE)

    def _survey(
        self, entries: Sequence[Entry], detector: Detector | None
    ) -> tuple[list[tuple[int, ...]], list[np.ndarray]]:
        """A sample's shapes, and its landmarks as fractions of the central square."""

        def look(entry: Entry) -> tuple[tuple[int, ...], np.ndarray | None]:
            image = pixels.viewable(pixels.load(self.listing.read, entry.files))
            face = detector.largest(image) if detector else None
            shape, side = image.shape[:2], min(image.shape[:2])
            corner = (np.array(shape[::-1]) - side) // 2
            return shape, None if face is None else (face.landmarks - corner) / side

        training = [entry for entry in entries if not entry.test]
        sample = training[:: max(1, len(training) // _SAMPLE)][:_SAMPLE]
        seen = [r for r in workers.each(look, sample) if not isinstance(r, UserError)]
        return [shape for shape, _ in seen], [face for _, face in seen if face is not None]
