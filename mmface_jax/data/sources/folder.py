"""Any tree of images with a label table. FairFace and IMDB-Clean are such trees."""

import posixpath
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from mmface_jax.config.names import fold, listed
from mmface_jax.data.sources.listing import FILE, IDENTITY, Listing, Request
from mmface_jax.data.sources.matching import join
from mmface_jax.data.tree import basename
from mmface_jax.errors import UserError
from mmface_jax.io import tables
from mmface_jax.io.tables import Table

_SPLIT_WORD = re.compile(r"(?<![a-z])(train|test|validation|valid|val)(?![a-z])", re.IGNORECASE)


def _family(name: str) -> str:
    """The same for tables that differ only in their split, such as train.csv and test.csv."""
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
    inside = [name for name in request.tree.stamps if name.lower().endswith(tables.SUFFIXES)]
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


def with_labels(listing: Listing, request: Request) -> Listing:
    """Joins the user's table, and those beside it that hold its other splits."""
    names, read = _find_tables(request)
    if not names:
        return listing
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
    return join(listing, table, request.findings)


def unlabelled(layout: str, names: Sequence[str], read: Callable[[str], bytes]) -> Listing:
    return Listing(layout, [(name,) for name in names], Table({}, [(n, 0) for n in names]), read)


def read(request: Request) -> Listing:
    tree, modalities = request.tree, listed(request.options.modalities)
    folders = {fold(name): name for name in modalities}
    of_image = {
        name: next((folders[f] for f in map(fold, name.split("/")[:-1]) if f in folders), "")
        for name in (tree.images if modalities else ())
    }
    names = [name for name, modality in of_image.items() if modality]
    listing = unlabelled("a folder", names or tree.images, tree.read)
    if names:
        listing.table.columns["modality"] = [of_image[name] for name in names]
        outside = (name for name, modality in of_image.items() if not modality)
        request.findings.skip(outside, "it is in no modality's folder")
    return with_labels(listing, request)
