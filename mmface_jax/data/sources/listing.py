"""The common form of every source: a table with one row per image."""

import dataclasses
import posixpath
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path

from mmface_jax.config.data import Options
from mmface_jax.data.findings import Findings
from mmface_jax.data.tree import Tree, basename
from mmface_jax.errors import UserError
from mmface_jax.io.tables import Table

FILE = ("file", "filename", "image", "image_id", "path", "file_path", "image_path", "image_name",
        "img", "photo")  # fmt: skip
IDENTITY = ("identity", "subject", "subject_id", "person", "person_id")


def person(identity: str) -> str:
    """Normalises an identity's case, and drops its leading zeros as spreadsheets do."""
    return unicodedata.normalize("NFC", identity).casefold().lstrip("0") or identity[:1]


@dataclasses.dataclass
class Request:
    """A source to be read."""

    tree: Tree
    options: Options
    findings: Findings

    def given_labels(self) -> tuple[str, Callable[[str], bytes]] | None:
        """The label file that the user named, on disk or in the tree, and how to read it."""
        name = self.options.labels
        if not name:
            return None
        if Path(name).is_file():
            return Path(name).as_posix(), lambda name: Path(name).read_bytes()
        name = posixpath.normpath(name.replace("\\", "/"))
        if inside := name if name in self.tree.names else self.tree.named(name.lower()):
            return inside, self.tree.read
        raise UserError(f"The label file {name} does not exist. Check the path.")

    def labels_named(self, *names: str) -> tuple[str, bytes] | None:
        """The label file that the user named if it has one of `names`, or else the tree's."""
        if given := self.given_labels():
            name, read = given
            return (name, read(name)) if basename(name).lower() in names else None
        found = self.tree.named(*names)
        return (found, self.tree.read(found)) if found else None


@dataclasses.dataclass
class Listing:
    """A source's images.

    Attributes:
        layout: The name of the layout that was recognised.
        files: Each image's file, or its files if they are stacked as channels.
        table: Each image's row. The columns are those of a user's own table.
        aligned: The layout is known to hold aligned faces.
        aliases: Other paths by which a table may know the images.
    """

    layout: str
    files: list[tuple[str, ...]]
    table: Table
    read: Callable[[str], bytes]
    aligned: bool = False
    aliases: Sequence[str] = ()

    @classmethod
    def from_names(
        cls, layout: str, tree: Tree, header: Sequence[str], rows: dict[tuple[str, ...], list[str]]
    ) -> "Listing":
        """Builds the listing of a layout whose faces are aligned and labelled by their paths."""
        table = Table.of(layout, header, ((0, row) for row in rows.values()))
        table.places = [(files[0], 0) for files in rows]
        return cls(layout, list(rows), table, tree.read, aligned=True)
