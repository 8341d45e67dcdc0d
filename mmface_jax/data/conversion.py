"""Writing one modality, and the sketch derived from it, to the store."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from mmface_jax.data import pixels, store, workers
from mmface_jax.data.catalogue import Entry
from mmface_jax.data.domain import Modality, Window
from mmface_jax.data.findings import Findings
from mmface_jax.data.framing import Framing
from mmface_jax.data.sketch import sketch
from mmface_jax.data.sources.naming import SKETCH
from mmface_jax.errors import UserError
from mmface_jax.io import images

_SAMPLE = 48


class _HasColour(Exception):
    pass


class _IsDeep(Exception):
    pass


@dataclasses.dataclass
class Conversion:
    """Converts one modality's images and writes them to the store.

    It assumes 8-bit grey, and restarts when a training image has colour or more bits. That nearly
    always happens at the first image, and unlike a sample it cannot miss one. With `prefer_grey`,
    which is for a pretrained grey modality, only a majority of colour images makes it colour.
    """

    modality: Modality
    entries: Sequence[Entry]
    read: Callable[[str], bytes]
    framing: Framing
    resolution: int
    with_sketch: bool
    prefer_grey: bool = False

    def write(self, folder: Path, findings: Findings) -> dict[Modality, str]:
        """Returns the modalities that were written, each with the digest of its pixels."""
        self.prefer_grey = self.prefer_grey and self._is_mostly_monochrome()
        while True:
            try:
                return self._attempt(folder, findings)
            except _HasColour:
                self.modality = dataclasses.replace(self.modality, channels=3)
            except _IsDeep:
                self.modality = dataclasses.replace(self.modality, window=self._measure_window())

    def _attempt(self, folder: Path, findings: Findings) -> dict[Modality, str]:
        name = self.modality.name
        outputs = [self.modality, Modality(SKETCH, 1, derived_from=name)][: 1 + self.with_sketch]
        kept, skipped, enlarged = [], [], 0
        with contextlib.ExitStack() as stack:
            writers = [
                stack.enter_context(store.Writer(folder, m.name, self.resolution)) for m in outputs
            ]
            results = stack.enter_context(
                contextlib.closing(workers.each(self._convert, self.entries))
            )
            bar = tqdm(self.entries, f"Preparing {name}", unit=" images", disable=None, leave=False)
            for entry, result in zip(stack.enter_context(bar), results, strict=True):
                if isinstance(result, UserError):
                    skipped.append((entry.files[0], str(result)))
                    continue
                kept.append(entry)
                enlarged += result[0] < self.resolution
                for writer, levels in zip(writers, result[1], strict=True):
                    writer.append(levels, entry.test)
        if all(entry.test for entry in kept):
            example = (
                " For example, {} is skipped because {}.".format(*skipped[0]) if skipped else ""
            )
            raise UserError(f"No {name} image is left to train on.{example}")
        findings.skipped.extend(skipped)
        findings.bad_files += len(skipped)
        findings.notes.extend(self.framing.notes(name))
        if enlarged:
            findings.notes.append(
                f"{enlarged} {name} images were enlarged to {self.resolution} px."
            )
        index = store.Index(
            *(np.array([getattr(e, key) for e in kept]) for key in ("labels", "test", "subject"))
        )
        return {m: writer.finish(index) for m, writer in zip(outputs, writers, strict=True)}

    def _convert(self, entry: Entry) -> tuple[int, list[list[np.ndarray]]]:
        image = pixels.load(self.read, entry.files)
        if image.dtype != np.uint8:
            window = self.modality.window
            if window is None and not entry.test:
                raise _IsDeep
            image = pixels.apply_window(image, window) if window else pixels.viewable(image)
        decides = self.modality.channels == 1 and not (entry.test or self.prefer_grey)
        if decides and (len(entry.files) > 1 or pixels.has_colour(image)):
            raise _HasColour
        # The sketch is drawn before the last reduction, from up to twice as many pixels across.
        working = max(2 * self.resolution, 128)
        square = self.framing.cut(image, entry, working)
        native = len(square)
        square = store.resize(square, int(np.clip(native, self.resolution, working)))
        if self.modality.channels < square.shape[-1]:
            square = cv2.cvtColor(square, cv2.COLOR_RGB2GRAY)[..., None]
        elif self.modality.channels > square.shape[-1]:
            square = np.ascontiguousarray(images.as_rgb(square))
        views = [square, sketch(square)] if self.with_sketch else [square]
        return native, [store.pyramid(view, self.resolution) for view in views]

    @property
    def _training(self) -> list[Entry]:
        return [entry for entry in self.entries if not entry.test]

    def _is_mostly_monochrome(self) -> bool:
        def vote(entry: Entry) -> bool:
            return pixels.is_monochrome(pixels.viewable(pixels.load(self.read, entry.files)))

        training = self._training
        votes = list(workers.each(vote, training[:: len(training) // _SAMPLE + 1]))
        return votes.count(True) >= votes.count(False)

    def _measure_window(self) -> Window:
        def value_range(entry: Entry) -> np.ndarray | None:
            image = pixels.load(self.read, entry.files)
            stacked = len(entry.files) > 1
            return None if image.dtype == np.uint8 else pixels.value_range(image, stacked)

        ranges = workers.each(value_range, self._training)
        return pixels.window_spanning([found for found in ranges if isinstance(found, np.ndarray)])
