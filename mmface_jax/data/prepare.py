"""Converting a source of images and labels to the prepared store."""

import contextlib
import dataclasses
import hashlib
from pathlib import Path

import numpy as np

from mmface_jax.config.data import Options
from mmface_jax.config.schema import RESOLUTIONS
from mmface_jax.data import store, summary
from mmface_jax.data.catalogue import catalogue
from mmface_jax.data.conversion import Conversion
from mmface_jax.data.domain import Domain, Modality
from mmface_jax.data.findings import Findings
from mmface_jax.data.framing import NO_DETECTOR, Framer
from mmface_jax.data.labels import varying
from mmface_jax.data.sources import read_source
from mmface_jax.data.sources.folder import with_its_splits
from mmface_jax.data.sources.listing import Request
from mmface_jax.data.sources.naming import SKETCH
from mmface_jax.data.tree import Tree
from mmface_jax.errors import UserError
from mmface_jax.faces.detect import YUNET
from mmface_jax.io import files
from mmface_jax.io.weights import MissingWeights


def is_prepared(path: Path) -> bool:
    return (path / store.MANIFEST).is_file()


class Source:
    """A source that has been listed but not yet read."""

    def __init__(self, options: Options) -> None:
        path = Path(options.path).expanduser()
        if not options.path or not path.exists():
            raise UserError(f"The data path '{options.path}' does not exist. Check it.")
        if is_prepared(path):
            raise UserError(f"{path} is prepared already. Give it to `mmface train`.")
        if not Path(options.labels).is_file():  # It may be a Windows path on another system.
            options = dataclasses.replace(options, labels=options.labels.replace("\\", "/"))
        self.options, self.tree = options, Tree(path)

    def signature(self, resolution: int) -> str:
        """A digest of the settings, the label files, and every file's size and date."""
        settings = dataclasses.replace(self.options, path="", labels=Path(self.options.labels).name)
        digest = hashlib.sha256(ascii((settings, resolution)).encode())
        for item in self.tree.stamps.items():
            digest.update(ascii(item).encode())
        for table in with_its_splits(Path(self.options.labels)):
            digest.update(table.read_bytes())
        return digest.hexdigest()

    def is_prepared_in(self, folder: Path, resolution: int) -> bool:
        """Whether `folder` holds this source, unchanged and undamaged."""
        try:
            dataset = store.Dataset(folder)
            dataset.verify()
        except UserError:
            return False
        return bool(dataset.manifest["signature"] == self.signature(resolution))

    def write(self, folder: Path, resolution: int, like: Domain | None = None) -> store.Dataset:
        """Fills an empty folder. With `like`, faces get that domain's framing and contrast."""
        findings = Findings()
        listing = read_source(Request(self.tree, self.options, findings))
        contents = catalogue(listing, self.options, findings)
        framer = Framer(listing, self.options.align, like.template if like else None, findings)
        known = {modality.name: modality for modality in like.modalities} if like else {}
        alone = len(contents.modalities) == 1 and SKETCH not in contents.modalities
        digests: dict[Modality, str] = {}
        for name, entries in contents.modalities.items():
            framing = framer.choose(name, entries)
            modality = dataclasses.replace(known.get(name, Modality(name, 1)), derived_from=None)
            conversion = Conversion(
                modality, entries, listing.read, framing, resolution,
                with_sketch=alone and self.options.sketch,
                prefer_grey=name in known and modality.channels == 1,
            )  # fmt: skip
            digests.update(conversion.write(folder, findings))

        template = None if framer.template is None else framer.template.round(4).tolist()
        labels = Path(self.options.labels)
        indices = [store.read_index(folder, modality.name) for modality in digests]
        training = np.concatenate([index.labels[~index.test] for index in indices])
        manifest = {
            "layout": listing.layout,
            "resolution": resolution,
            "domain": Domain(contents.schema, tuple(digests), template),
            "conditions": varying(contents.schema, training, findings),
            "digests": {modality.name: digest for modality, digest in digests.items()},
            "signature": self.signature(resolution),
            "source": dataclasses.replace(
                self.options,
                path=str(self.tree.path.resolve()),
                labels=str(labels.resolve()) if labels.is_file() else self.options.labels,
            ),
        }
        files.write_manifest(folder / store.MANIFEST, manifest)
        # The caller renames or deletes the folder next, so no pixel file may stay mapped.
        with contextlib.closing(store.Dataset(folder)) as dataset:
            summary.write(dataset, findings)
        return dataset


def needs_detector(dataset: store.Dataset) -> bool:
    """Whether the data was prepared without the face detector, and should be prepared again."""
    notes = [note for note in summary.read(dataset)["notes"] if note.startswith(NO_DETECTOR)]
    if any(note.endswith("taken as they are.") for note in notes):  # Version 0.1.0 allowed this.
        return True
    try:
        return bool(notes and YUNET.path())
    except MissingWeights:
        return False


def _is_ready(source: Source, resolution: int, out: Path) -> bool:
    """Whether `out` holds the source already. Other prepared data there is refused."""
    if not is_prepared(out):
        return False
    dataset = store.Dataset(out)
    if dataset.manifest["signature"] != source.signature(resolution):
        raise UserError(
            f"{out} was prepared from other files or with other settings. "
            "Add --force to replace it, or choose another --out."
        )
    dataset.verify()
    if needs_detector(dataset):
        raise UserError(
            f"{out} was prepared without the face detector, so its faces may not be aligned. "
            "Add --force to prepare it again."
        )
    return True


def prepare(options: Options, resolution: int, out: Path, force: bool = False) -> store.Dataset:
    """Prepares a source in `out`, unless it is there already and has not changed."""
    if resolution not in RESOLUTIONS:
        raise UserError(f"The resolution must be one of {', '.join(map(str, RESOLUTIONS))}.")
    source = Source(options)
    # Ready data needs no lock, so it may be on a read-only disk. A refusal waits for the lock,
    # because another process may be replacing the data.
    with contextlib.suppress(UserError):
        if not force and _is_ready(source, resolution, out):
            return store.Dataset(out)
    with files.building(out) as partial:
        if force or not _is_ready(source, resolution, out):
            if out.exists() and not (out.is_dir() and store.owns(out)):
                raise UserError(
                    f"{out} holds files that are not prepared data. Choose another --out."
                )
            source.write(partial, resolution)
    return store.Dataset(out)


def has_changed(dataset: store.Dataset) -> bool:
    """Whether prepared data's source still exists and has changed since it was prepared."""
    options = Options(**dataset.manifest["source"])
    if not Path(options.path).exists():
        return False
    return bool(Source(options).signature(dataset.resolution) != dataset.manifest["signature"])
