"""Prepared data on disk: raw pixels at every stage's size, read without loading them all."""

import contextlib
import dataclasses
import functools
import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from mmface_jax.config.names import fold
from mmface_jax.data.conditions import LabelPool, Schema
from mmface_jax.data.domain import RESOLUTIONS, Domain, Modality
from mmface_jax.errors import UserError
from mmface_jax.io import files

MANIFEST = "prepared.json"
_OWN_FILES = re.compile(
    r"prepared\.json|summary\.json|contact_sheet\.png|skipped\.csv|.*\.u8|\.DS_Store"
)


def owns(folder: Path) -> bool:
    """Whether the folder is empty, or prepared data to which the user has added nothing."""
    names = {path.name for path in folder.iterdir()}
    if MANIFEST not in names:
        return not names
    names -= {f"{name}.npz" for name in Dataset(folder).domain.names}
    return all(map(_OWN_FILES.fullmatch, names))


def resize(image: np.ndarray, size: int) -> np.ndarray:
    """A square image at another size: averaged when shrinking, cubic when growing."""
    if len(image) == size:
        return image
    filter_ = cv2.INTER_AREA if len(image) > size else cv2.INTER_CUBIC
    return np.atleast_3d(cv2.resize(image, (size, size), interpolation=filter_))


def _sizes(resolution: int) -> list[int]:
    return [size for size in reversed(RESOLUTIONS) if size <= resolution]


def pyramid(image: np.ndarray, resolution: int) -> list[np.ndarray]:
    """A square image at `resolution`, at half of that, and so on down to 4 px."""
    levels = [resize(image, resolution)]
    for size in _sizes(resolution)[1:]:
        levels.append(resize(levels[-1], size))
    return levels


class Writer(contextlib.ExitStack):
    """Appends one modality's images to its files."""

    def __init__(self, folder: Path, name: str, resolution: int) -> None:
        super().__init__()
        self._index = folder / f"{name}.npz"
        paths = (folder / f"{name}_{size}.u8" for size in _sizes(resolution))
        self._files = [self.enter_context(path.open("wb")) for path in paths]
        self._digest = hashlib.sha256()

    def append(self, levels: list[np.ndarray], test: bool) -> None:
        for file, level in zip(self._files, levels, strict=True):
            file.write(level.tobytes())
        if not test:
            self._digest.update(levels[0].tobytes())

    def finish(self, labels: np.ndarray, test: np.ndarray, subjects: np.ndarray) -> str:
        """Stores what is known about each image, and returns a digest of the training pixels."""
        np.savez(self._index, labels=labels, test=test, subjects=subjects)
        return self._digest.hexdigest()


@dataclasses.dataclass(frozen=True)
class Part:
    """One modality's training or test images.

    Attributes:
        subjects: Equal numbers, within or across modalities, mean the same person.
    """

    folder: Path
    modality: Modality
    total: int
    rows: np.ndarray
    labels: np.ndarray
    subjects: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def images(self, resolution: int, which: Any = slice(None)) -> np.ndarray:
        """A uint8 copy of some of the images."""
        path = self.folder / f"{self.modality.name}_{resolution}.u8"
        shape = (self.total, resolution, resolution, self.modality.channels)
        if path not in self._maps:
            if path.stat().st_size != np.prod(shape):
                raise UserError(f"{path} is incomplete. Copy or prepare the data again.")
            self._maps[path] = np.asarray(np.memmap(path, np.uint8, "r", shape=shape))
        return self._maps[path][self.rows[which]]

    @functools.cached_property
    def _maps(self) -> dict[Path, np.ndarray]:
        return {}


class Dataset:
    """A prepared folder, optionally narrowed to some of its conditions and modalities."""

    def __init__(
        self, folder: Path, schema: Schema | None = None, modalities: Sequence[str] = ()
    ) -> None:
        self.folder = folder
        self.manifest = files.read_manifest(folder / MANIFEST)
        self.resolution: int = self.manifest["resolution"]
        stored = Domain.from_json(self.manifest["domain"])
        usable = self.manifest.get("conditions")
        schema = schema or (Schema.from_json(usable) if usable else stored.schema)
        by_name = {fold(modality.name): modality for modality in stored.modalities}
        if unknown := [name for name in modalities if fold(name) not in by_name]:
            raise UserError(
                f"{folder} has no '{unknown[0]}' modality. It has: {', '.join(stored.names)}."
            )
        chosen = tuple(by_name[fold(name)] for name in modalities or by_name)
        self.domain = Domain(schema, chosen, stored.template)
        self._columns = [stored.schema.column(field) for field in self.domain.schema.fields]

    @functools.cached_property
    def train(self) -> Sequence[Part]:
        return [self._part(modality, test=False) for modality in self.domain.modalities]

    @functools.cached_property
    def test(self) -> Sequence[Part]:
        return [self._part(modality, test=True) for modality in self.domain.modalities]

    @functools.cached_property
    def pool(self) -> LabelPool:
        """The training labels of all modalities."""
        return LabelPool.of(np.concatenate([part.labels for part in self.train]))

    def fingerprint(self) -> dict[str, str]:
        """The training data's content, in named pieces so that a difference can be named."""
        pieces = {
            "the list of modalities": ", ".join(self.domain.names),
            "the list of conditions": ", ".join(self.domain.schema.fields),
        }
        for part in self.train:
            name = part.modality.name
            pieces[f"the number of {name} images"] = str(len(part))
            pieces[f"the digest of the {name} images"] = self.manifest["digests"][name][:12]
            pieces[f"the digest of the {name} labels"] = hashlib.sha256(
                part.labels.tobytes()
            ).hexdigest()[:12]
        return pieces

    def _part(self, modality: Modality, test: bool) -> Part:
        with np.load(self.folder / f"{modality.name}.npz") as index:
            labels, rows = index["labels"], np.flatnonzero(index["test"] == test)
            chosen = np.ascontiguousarray(labels[rows][:, self._columns])
            return Part(self.folder, modality, len(labels), rows, chosen, index["subjects"][rows])
