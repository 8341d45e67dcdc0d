"""Prepared data on disk: raw pixels at every stage's size, read without loading them all."""

import contextlib
import dataclasses
import functools
import hashlib
import io
import json
import math
import re
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

import cv2
import numpy as np

from mmface_jax.config.data import Options
from mmface_jax.config.names import fold, listed
from mmface_jax.config.schema import RESOLUTIONS
from mmface_jax.data.conditions import AGE, Schema
from mmface_jax.data.domain import Domain, Modality
from mmface_jax.data.pool import LabelPool
from mmface_jax.errors import UserError
from mmface_jax.io import files

MANIFEST = "prepared.json"
CURE = "Copy the data again, or repeat `mmface prepare` with --force."
_MAPPING = threading.Lock()  # Training and scoring read on different threads.
_OWN_FILES = re.compile(
    r"prepared\.json|summary\.json|contact_sheet\.png|skipped\.csv|.*\.u8|\.DS_Store"
)


def owns(folder: Path) -> bool:
    """Whether the folder is empty, or prepared data to which the user has added nothing."""
    names = {path.name for path in folder.iterdir()}
    if MANIFEST not in names:
        return not names
    try:
        modalities = {*Dataset(folder).domain.names}
    except UserError:  # The manifest is damaged, so the pixel files must name the modalities.
        modalities = {name.rpartition("_")[0] for name in names if name.endswith(".u8")}
    names -= {f"{name}.npz" for name in modalities}
    return bool(modalities) and all(map(_OWN_FILES.fullmatch, names))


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


class Index(NamedTuple):
    """The labels, split and subject of each of a modality's images, in the pixel files' order."""

    labels: np.ndarray
    test: np.ndarray
    subjects: np.ndarray


def read_index(folder: Path, modality: str) -> Index:
    path = folder / f"{modality}.npz"
    with files.reading(path, CURE), np.load(io.BytesIO(path.read_bytes())) as stored:
        return Index(*(stored[field] for field in Index._fields))


def _close(file: BinaryIO) -> None:
    with files.writing(Path(file.name)):  # Closing writes the last of the buffer.
        file.close()


class Writer(contextlib.ExitStack):
    """Appends one modality's images to its files."""

    def __init__(self, folder: Path, name: str, resolution: int) -> None:
        super().__init__()
        self._index = folder / f"{name}.npz"
        self._files: dict[Path, BinaryIO] = {}
        with contextlib.ExitStack() as opened:
            for path in (folder / f"{name}_{size}.u8" for size in _sizes(resolution)):
                with files.writing(path):
                    self._files[path] = path.open("wb")
                opened.callback(_close, self._files[path])
            self.push(opened.pop_all())
        self._digest = hashlib.sha256()

    def append(self, levels: list[np.ndarray], test: bool) -> None:
        for (path, file), level in zip(self._files.items(), levels, strict=True):
            with files.writing(path):
                file.write(level.tobytes())
        if not test:
            self._digest.update(levels[0].tobytes())

    def finish(self, index: Index) -> str:
        """Stores the index, and returns a digest of the training pixels."""
        np.savez(buffer := io.BytesIO(), **index._asdict())
        files.write_bytes(self._index, buffer.getvalue())
        return self._digest.hexdigest()


@dataclasses.dataclass(frozen=True)
class Part:
    """One modality's training or test images.

    Attributes:
        subjects: Equal numbers, within or across modalities, mean the same person.
        fetch: See `Dataset`.
        maps: The memory-mapped pixel files, which all parts of a `Dataset` share.
    """

    folder: Path
    modality: Modality
    total: int
    rows: np.ndarray
    labels: np.ndarray
    subjects: np.ndarray
    fetch: Callable[[Path], None] | None = None
    maps: dict[Path, np.ndarray] = dataclasses.field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return len(self.rows)

    def images(
        self, resolution: int, which: int | slice | Sequence[int] | np.ndarray = slice(None)
    ) -> np.ndarray:
        """Returns a uint8 copy of some of the images."""
        path, shape = self._file(resolution)
        if path not in self.maps:
            with _MAPPING:
                if path not in self.maps:
                    if self.fetch:
                        self.fetch(path)
                    self.verify(resolution)
                    self.maps[path] = np.asarray(np.memmap(path, np.uint8, "r", shape=shape))
        return self.maps[path].take(self.rows[which], axis=0)

    def verify(self, resolution: int) -> None:
        """Refuses a pixel file that is missing or has the wrong size."""
        path, shape = self._file(resolution)
        if not path.is_file() or path.stat().st_size != math.prod(shape):
            raise UserError(f"{path} is incomplete or missing. {CURE}")

    def _file(self, resolution: int) -> tuple[Path, tuple[int, ...]]:
        shape = (self.total, resolution, resolution, self.modality.channels)
        return self.folder / f"{self.modality.name}_{resolution}.u8", shape


class Dataset:
    """A prepared folder, optionally narrowed to some of its conditions and modalities.

    Args:
        schema: The conditions to use. Its fields may be synonyms of the stored ones.
        fetch: Called with a pixel file's path before that file is first mapped, so that it can be
            downloaded. Nothing but `Part.images` and `verify` needs the pixel files.
    """

    def __init__(
        self,
        folder: Path,
        schema: Schema | None = None,
        modalities: Sequence[str] = (),
        *,
        fetch: Callable[[Path], None] | None = None,
    ) -> None:
        self.folder, self.fetch = folder, fetch
        self._maps: dict[Path, np.ndarray] = {}
        with files.reading(folder / MANIFEST, CURE):
            json.loads((folder / MANIFEST).read_bytes())  # Prepared data has its own cure.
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
        self._stored = stored.schema
        for field in schema.fields:
            stored.schema.column(field)  # It refuses a field that the data lacks.

    def select(self, options: Options) -> "Dataset":
        """Narrows the data by the options `attributes`, `age`, `modalities` and `sketch`."""
        schema, wanted = self.domain.schema, options.chosen_attributes
        attributes, kept = [], {AGE.name}
        for name in schema.fields if wanted is None else wanted:
            kept.add(stored := schema.fields[schema.column(name)])
            if stored in schema.attributes:
                attributes.append(stored if fold(stored) == fold(name) else name)
        others = schema.keeping(kept if options.age else kept - {AGE.name})
        narrow = Schema(tuple(attributes), others.groups, others.scales)
        names = listed(options.modalities) or [
            m.name for m in self.domain.modalities if options.sketch or not m.derived_from
        ]
        return Dataset(self.folder, narrow, names, fetch=self.fetch)

    def verify(self) -> None:
        """Refuses the data if an index or a local pixel file is damaged."""
        for part in self.train:
            for size in _sizes(self.resolution):
                part.verify(size)

    def close(self) -> None:
        """Unmaps the pixel files, because Windows cannot rename or delete a mapped file."""
        self._maps.clear()

    @functools.cached_property
    def train(self) -> Sequence[Part]:
        return [self._part(modality, test=False) for modality in self.domain.modalities]

    @functools.cached_property
    def test(self) -> Sequence[Part]:
        return [self._part(modality, test=True) for modality in self.domain.modalities]

    @functools.cached_property
    def pool(self) -> LabelPool:
        """The training labels of all modalities."""
        return LabelPool.of(
            self.domain.schema, np.concatenate([part.labels for part in self.train])
        )

    def fingerprint(self) -> dict[str, str]:
        """Summarises the training data, keyed by phrases that a message can quote."""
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
        index = read_index(self.folder, modality.name)
        rows = np.flatnonzero(index.test == test)
        labels = self.domain.schema.converted(index.labels[rows], self._stored)
        total, subjects = len(index.labels), index.subjects[rows]
        return Part(self.folder, modality, total, rows, labels, subjects, self.fetch, self._maps)
