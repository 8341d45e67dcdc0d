"""A tree of images with an optional label table, such as FairFace, IMDB-Clean or CUFS."""

import collections
import posixpath
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from mmface_jax.config.names import fold, listed
from mmface_jax.data import pixels
from mmface_jax.data.sources import naming
from mmface_jax.data.sources.listing import FILE, IDENTITY, Listing, Request
from mmface_jax.data.sources.matching import join
from mmface_jax.data.tree import basename
from mmface_jax.errors import UserError
from mmface_jax.io import tables
from mmface_jax.io.tables import Table

_SPLIT_WORD = re.compile(r"(?<![a-z])(train|test|validation|valid|val)(?![a-z])", re.IGNORECASE)
# CUFS calls a photo f-005-01 and its sketch F2-005-01-sz1.
_CUFS = re.compile(r"([fm]1?)2?-(\d{3})-01(-sz1)?\.\w+", re.IGNORECASE)
_SAMPLE = 8


def _family(name: str) -> str:
    """A key shared by tables whose names differ only in the split, as train.csv and test.csv."""
    return posixpath.join(posixpath.dirname(name), _SPLIT_WORD.sub("*", basename(name)))


def split_of(name: str) -> str:
    """The split that a table's name states: "train", "test" or nothing."""
    word = _SPLIT_WORD.search(basename(name))
    return "" if not word else "train" if word[0].lower() == "train" else "test"


def with_its_splits(table: Path) -> list[Path]:
    """A table on disk, and those beside it that hold its other splits."""
    beside = sorted(table.parent.iterdir()) if table.is_file() else []
    return [path for path in beside if _family(path.name) == _family(table.name)]


def _find_tables(request: Request) -> tuple[list[str], Callable[[str], bytes]]:
    inside = [name for name in request.tree.names if name.lower().endswith(tables.SUFFIXES)]
    if given := request.given_labels():
        name, read = given
        on_disk = [path.as_posix() for path in with_its_splits(Path(name))]
        others = [other for other in inside if other != name and _family(other) == _family(name)]
        return on_disk or [name, *others], read
    depth = min((name.count("/") for name in inside), default=0)
    names = [name for name in inside if name.count("/") == depth]
    if len({_family(name) for name in names}) > 1:
        raise UserError(
            f"{request.tree.path} has several tables ({', '.join(names[:6])}). "
            "Name one with --config.data.labels (--labels)."
        )
    return names, request.tree.read


def _test_table(name: str, data: bytes, training: Table) -> Table:
    table = tables.read_table(name, data, (*FILE, *IDENTITY))
    if missing := [heading for heading in training.columns if not table.find(heading)]:
        raise UserError(f"{name} lacks these columns of the training table: {', '.join(missing)}.")
    return table


def _labels(listing: Listing, request: Request) -> Table | None:
    """Reads the user's table, and those beside it that hold its other splits."""
    names, read = _find_tables(request)
    if not names:
        return None
    first, *others = sorted(names, key=lambda name: split_of(name) != "train")
    if others and split_of(first) != "train":
        raise UserError(f"{' and '.join(names)} have no training table beside them. Add it.")
    table, notes = tables.read_table(first, read(first), (*FILE, *IDENTITY)), request.findings.notes
    notes.append(f"The labels are from {first}.")
    tests = []
    for name in others:
        try:
            tests.append(_test_table(name, read(name), table))
            notes.append(f"The test faces are those in {name}.")
        except UserError as error:
            if basename(name) == Path(request.options.labels).name:
                raise
            notes.append(f"{error} It is not used.")
    if others and not table.find("split"):
        for part in (table, *tests):
            part.columns["split"] = ["train" if part is table else "test"] * len(part)
    for part in tests:
        table.extend(part)
    if table.columns.pop("service_test", None):  # It marks a subset; it is not about the face.
        listing.layout = "FairFace"
    elif table.find("head_roll") and table.find("x_min"):
        listing.layout = "IMDB-Clean"
    return table


def with_labels(listing: Listing, request: Request) -> Listing:
    table = _labels(listing, request)
    return join(listing, table, request.findings) if table else listing


def unlabelled(layout: str, names: Sequence[str], read: Callable[[str], bytes]) -> Listing:
    return Listing(layout, [(name,) for name in names], Table({}, [(n, 0) for n in names]), read)


def _modality(name: str, asked: Sequence[str], infer: bool) -> str:
    """The modality that a file's folders state: one of `asked`, or else any that is well known."""
    folders = name.split("/")[:-1]
    found = [modality for f in folders for modality in asked if fold(f) == fold(modality)]
    for folder in reversed(folders if infer and not found else ()):
        known = naming.folder_modality(folder)
        found = [modality for modality in asked if naming.is_named_after(folder, modality)]
        if found or known:
            return found[0] if found else known
    return found[0] if found else ""


def _refuse_mixture(listing: Listing) -> None:
    """Refuses to pool large folders whose samples are each of one kind, but not the same kind."""
    names = [files[0] for files in listing.files]
    groups = collections.defaultdict(list)
    for name, split in zip(names, naming.folder_splits(names), strict=True):
        for folder in {*name.split("/")[:-1]} if split != "test" else ():
            groups[folder].append(name)
    kinds = {}
    for folder, inside in sorted(groups.items()):
        if max(_SAMPLE, len(names) / 10) <= len(inside) < len(names):
            sample = inside[:: len(inside) // _SAMPLE][:_SAMPLE]
            seen = {pixels.kind(image) for image in pixels.readable(listing.read, sample)}
            if len(seen) == 1:
                kinds[seen.pop()] = folder
    if len(kinds) > 1:
        folders = ",".join(naming.parse(folder)[1] or folder for folder in kinds.values())
        raise UserError(
            f"The folders hold different kinds of picture: "
            f"{', '.join(f'{kind} in {folder}' for kind, folder in kinds.items())}. To train them "
            f"as modalities, pass --modalities {folders} (--config.data.modalities). To pool them "
            f"as one, pass --modalities {naming.VISIBLE}."
        )


def read(request: Request) -> Listing:
    tree, asked = request.tree, listed(request.options.modalities)
    listing = unlabelled("a folder", tree.images, tree.read)
    table = _labels(listing, request)
    stated = bool(table and table.find("modality"))
    several = len({_modality(name, (), infer=True) for name in tree.images} - {""}) > 1
    infer = not stated and (several or bool({*asked} - {naming.VISIBLE}))
    found = {name: _modality(name, asked, infer) for name in tree.images}
    if named := sorted({*found.values()} - {""}):
        outside = [name for name, modality in found.items() if not modality]
        if not asked and len(outside) > len(found) / 10:
            raise UserError(
                f"{tree.path} has {' and '.join(named)} folders, and {len(outside)} images in "
                f"neither, such as {outside[0]}. List the folders to use in --modalities "
                f"(--config.data.modalities), such as --modalities {','.join(named)}."
            )
        request.findings.skip(outside, "it is in no modality's folder")
        names = [name for name, modality in found.items() if modality]
        listing = unlabelled(listing.layout, names, tree.read)
        listing.table.columns["modality"] = [found[name] for name in names]
    if table:
        listing = join(listing, table, request.findings)
    if not (named or stated or asked):
        _refuse_mixture(listing)
    cufs = [match for files in listing.files if (match := _CUFS.fullmatch(basename(files[0])))]
    if len(cufs) == len(listing.files) and not listing.table.find(*IDENTITY):
        listing.layout = "CUFS"
        listing.table.columns["identity"] = [f"{match[1]}-{match[2]}" for match in cufs]
    return listing
