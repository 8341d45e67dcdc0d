"""Reads a folder of generated images, from any tool, on the terms of the real faces."""

import dataclasses
import logging
import posixpath
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmface_jax.config.data import Options
from mmface_jax.config.names import fold
from mmface_jax.data import pixels, store
from mmface_jax.data.catalogue import Entry, catalogue
from mmface_jax.data.columns import Column
from mmface_jax.data.conditions import AGE, Schema, spellings
from mmface_jax.data.conversion import Conversion
from mmface_jax.data.domain import Domain
from mmface_jax.data.findings import Findings
from mmface_jax.data.framing import Framer, Framing
from mmface_jax.data.sources import folder, matching, naming
from mmface_jax.data.sources.listing import FILE, IDENTITY, Listing, Request
from mmface_jax.data.tree import Tree, without_suffix
from mmface_jax.errors import UserError
from mmface_jax.faces.align import TEMPLATE, centre_square
from mmface_jax.inference.generator import Pictures
from mmface_jax.io import tables

log = logging.getLogger(__name__)

_SAMPLE = 16


class Images(NamedTuple):
    """What was read, in a random order.

    Attributes:
        schema: Those of the data's conditions that the table has.
        labels: Those of the first modality's pictures.
        aligned: The modalities that were not framed like the real faces, and now are.
    """

    pictures: Pictures
    schema: Schema
    labels: np.ndarray
    aligned: list[str]
    findings: Findings


class _Lenient(Framing):
    """Keeps an image that shows no face, because leaving failures out would flatter a generator."""

    def cut(self, image: np.ndarray, entry: Entry, size: int) -> np.ndarray:
        try:
            return super().cut(image, entry, size)
        except UserError:
            return centre_square(image)


def usual_side(tree: Tree) -> float:
    """The median shorter side of some of a tree's images, or infinity if none can be read."""
    sample = tree.images[:: len(tree.images) // _SAMPLE + 1]
    sides = [min(image.shape[:2]) for image in pixels.readable(tree.read, sample)]
    return float(np.median(sides or np.inf))


class ImageFolder:
    """A folder or an archive that has been listed but not yet read.

    Args:
        labels: Its table, if that is not found by itself, or "none" to ignore its tables.
    """

    def __init__(self, path: Path, labels: str, align: str) -> None:
        if not path.exists():
            raise UserError(f"{path} does not exist. --images takes a folder or a zip of images.")
        self.tree, self.align = Tree(path), align
        if not self.tree.images:
            raise UserError(f"There are no images in {path}. Check --images.")
        if labels.lower() == "none":
            self.tree.names, labels = self.tree.images, ""
        self._request = Request(self.tree, Options(str(path), labels, test_fraction=0), Findings())
        self._request.given_labels()  # It refuses a missing table, before any slow work.

    def read(self, like: Domain, resolution: int, count: int, seed: int) -> Images:
        """Up to `count` images in each of the modalities of `like` that the folder has."""
        findings = self._request.findings
        listing, given, entries = self._catalogue(like)
        mode = self.align if like.template else "no"
        framer = Framer(listing, mode, like.template or TEMPLATE.tolist(), findings)
        pictures, labels, aligned = {}, [], []
        for modality in (m for m in like.modalities if m.name in entries):
            order = np.random.default_rng(seed).permutation(len(entries[modality.name]))
            chosen = [entries[modality.name][i]._replace(test=False) for i in order[:count]]
            usual = framer.choose(modality.name, chosen)
            if usual.aligned:  # The rest follow, since the detector is less exact on sketches.
                framer.mode = "no"
            else:
                aligned.append(modality.name)
            framing = _Lenient(usual.template, usual.detector, usual.aligned)
            pictures[modality.name], index = _converted(
                Conversion(
                    modality, chosen, listing.read, framing, resolution,
                    with_sketch=False, prefer_grey=modality.channels == 1,
                ),
                findings,
            )  # fmt: skip
            labels.append(index.labels)
        for name, reason in findings.skipped:
            log.warning("%s is not scored, because %s.", name, reason)
        for note in findings.notes:
            log.info("%s", note)
        stated = {*map(fold, given.fields)}
        schema = like.schema.keeping([name for name in like.schema.fields if fold(name) in stated])
        return Images(pictures, schema, schema.converted(labels[0], given), aligned, findings)

    def _catalogue(self, like: Domain) -> tuple[Listing, Schema, dict[str, list[Entry]]]:
        request = self._request
        try:
            listing = _labelled(self._by_modality(like.names), request)
            if not listing.table.find("modality"):
                listing.table.columns["modality"] = [like.names[0]] * len(listing.files)
            shared = [name for name in like.schema.fields if listing.table.find(*spellings(name))]
            options = dataclasses.replace(
                request.options,
                attributes=like.schema.keeping(shared).option,
                age=AGE in like.schema.groups,
            )
            contents = catalogue(listing, options, request.findings)
        except UserError as error:
            cause = str(error).replace("--config.data.labels (--labels)", "--image-labels")
            raise UserError(
                f"In --images: {cause} To go without a table, pass --image-labels none."
            ) from None
        if not (others := contents.modalities.keys() - {*like.names}) < contents.modalities.keys():
            raise UserError(
                f"The images are {' and '.join(sorted(others))}, by their names, and the data's "
                f"modalities are: {', '.join(like.names)}. See --modalities."
            )
        for name in sorted(others):
            log.warning("The %s images are not scored, because the data has none.", name)
        return listing, contents.schema, contents.modalities

    def _by_modality(self, modalities: Sequence[str]) -> Listing:
        """The images, each with its modality if any of their paths states one."""
        root = self.tree.path.resolve().stem
        found = {name: _modality(f"{root}/{name}", modalities) for name in self.tree.images}
        if modalities[0] in found.values():  # The rest are then such things as a grid.
            outside = [name for name, modality in found.items() if not modality]
            self._request.findings.skip({*outside} - {"grid.png"}, "its path names no modality")
            found = {name: modality for name, modality in found.items() if modality}
        listing = folder.unlabelled("a folder", [*found], self.tree.read)
        if any(found.values()):
            listing.table.columns["modality"] = [name or modalities[0] for name in found.values()]
        return listing


def _modality(path: str, modalities: Sequence[str]) -> str:
    """The modality that ends a file's name, as in 0001_sketch.png, or that names its folder."""
    *folders, stem = without_suffix(path).split("/")
    endings = [stem[place + 1 :] for place, letter in enumerate(stem) if letter == "_"]
    for word in (*endings, *reversed(folders)):
        own = (name for name in modalities if naming.is_named_after(word, name))
        if modality := next(own, naming.folder_modality(word)):
            return modality
    return ""


def _labelled(listing: Listing, request: Request) -> Listing:
    """Adds the table's columns. That of `mmface generate` has a row per face, not per file."""
    if not (found := request.labels_named("faces.csv")):
        return folder.with_labels(listing, request)
    table = tables.read_table(*found, (*FILE, *IDENTITY, "face"))
    if (face := table.find("face")) and not table.find(*FILE):
        numbers, beside = Column(table, face), posixpath.dirname(found[0])
        table.columns["identity"] = [numbers.values[code] for code in numbers.codes]
        names = (files[0].removeprefix(f"{beside}/") for files in listing.files)
        listing.table.columns["identity"] = [name.partition("_")[0] for name in names]
    return matching.join(listing, table, request.findings)


def _converted(conversion: Conversion, findings: Findings) -> tuple[np.ndarray, store.Index]:
    """The pixels, by the same steps that real faces go through."""
    name, size, channels = (
        conversion.modality.name,
        conversion.resolution,
        conversion.modality.channels,
    )
    with tempfile.TemporaryDirectory() as scratch:
        try:
            (written,) = conversion.write(Path(scratch), findings)
        except UserError as error:
            raise UserError(f"In --images: {error}".replace("train on", "score")) from None
        if written.channels != channels:
            raise UserError(
                f"The {name} images are in colour, and the data's are grey. If they are of "
                "another modality, put them in a folder of its name."
            )
        index = store.read_index(Path(scratch), name)
        rows = np.arange(len(index.labels))
        part = store.Part(Path(scratch), written, len(rows), rows, index.labels, index.subjects)
        pictures = part.images(size)
        part.maps.clear()  # Windows cannot delete a mapped file.
    return pictures, index
