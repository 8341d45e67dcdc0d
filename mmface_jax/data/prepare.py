"""From a source, as the user has it, to the prepared store."""

import dataclasses
import hashlib
from pathlib import Path

from mmface_jax.config.data import Options
from mmface_jax.data import store, summary
from mmface_jax.data.catalogue import catalogue
from mmface_jax.data.conversion import SKETCH, Conversion
from mmface_jax.data.domain import RESOLUTIONS, Domain, Modality
from mmface_jax.data.findings import Findings
from mmface_jax.data.framing import Framer
from mmface_jax.data.labels import varying
from mmface_jax.data.sources import read_source
from mmface_jax.data.sources.folder import with_its_splits
from mmface_jax.data.sources.listing import Request
from mmface_jax.data.tree import Tree
from mmface_jax.errors import UserError
from mmface_jax.io import files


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
        self.options, self.tree = options, Tree(path)

    def signature(self, resolution: int) -> str:
        """Changes whenever preparing again could give another result. It opens no image."""
        settings = dataclasses.replace(self.options, path="", labels=Path(self.options.labels).name)
        digest = hashlib.sha256(ascii((settings, resolution)).encode())
        for item in self.tree.stamps.items():
            digest.update(ascii(item).encode())
        for table in with_its_splits(Path(self.options.labels)):
            digest.update(table.read_bytes())
        return digest.hexdigest()

    def is_prepared_in(self, folder: Path, resolution: int) -> bool:
        return is_prepared(folder) and (
            store.Dataset(folder).manifest["signature"] == self.signature(resolution)
        )

    def write(self, folder: Path, resolution: int, like: Domain | None = None) -> store.Dataset:
        """Fills an empty folder. With `like`, faces get that domain's framing and contrast."""
        findings = Findings()
        listing = read_source(Request(self.tree, self.options, findings))
        contents = catalogue(listing, self.options, findings)
        framer = Framer(listing, self.options.align, like and like.template, findings)
        known = {modality.name: modality for modality in like.modalities} if like else {}
        alone = len(contents.modalities) == 1 and SKETCH not in contents.modalities
        digests: dict[Modality, str] = {}
        for name, entries in contents.modalities.items():
            framing = framer.choose(name, entries)
            conversion = Conversion(
                known.get(name, Modality(name, 1)), entries, listing.read, framing, resolution,
                with_sketch=alone and self.options.sketch,
            )  # fmt: skip
            digests.update(conversion.write(folder, findings))

        template = None if framer.template is None else framer.template.round(4).tolist()
        labels = Path(self.options.labels)
        manifest = {
            "layout": listing.layout,
            "resolution": resolution,
            "domain": Domain(contents.schema, tuple(digests), template),
            "digests": {modality.name: digest for modality, digest in digests.items()},
            "signature": self.signature(resolution),
            "source": dataclasses.replace(
                self.options,
                path=str(self.tree.path.resolve()),
                labels=str(labels.resolve()) if labels.is_file() else self.options.labels,
            ),
        }
        files.write_manifest(folder / store.MANIFEST, manifest)
        training = store.Dataset(folder).pool.rows
        manifest["conditions"] = varying(contents.schema, training, findings)
        files.write_manifest(folder / store.MANIFEST, manifest)
        dataset = store.Dataset(folder)
        summary.write(dataset, findings)
        return dataset


def prepare(options: Options, resolution: int, out: Path, force: bool = False) -> store.Dataset:
    """Prepares a source in `out`, unless it is there already and has not changed."""
    if resolution not in RESOLUTIONS:
        raise UserError(f"The resolution must be one of {', '.join(map(str, RESOLUTIONS))}.")
    source = Source(options)
    if is_prepared(out) and not force:
        if source.is_prepared_in(out, resolution):
            return store.Dataset(out)
        raise UserError(
            f"{out} was prepared from other files or with other settings. "
            "Add --force to replace it, or choose another --out."
        )
    if out.exists() and not (out.is_dir() and store.owns(out)):
        raise UserError(f"{out} holds files that are not prepared data. Choose another --out.")
    with files.building(out) as partial:
        source.write(partial, resolution)
    return store.Dataset(out)


def has_changed(dataset: store.Dataset) -> bool:
    """Whether prepared data's source is still there, and no longer what was prepared."""
    options = Options(**dataset.manifest["source"])
    if not Path(options.path).exists():
        return False
    return not Source(options).is_prepared_in(dataset.folder, dataset.resolution)
