"""Joining a table's rows to the images that they name."""

import collections
import dataclasses
import posixpath
import unicodedata
from collections.abc import Iterator

from mmface_jax.data.findings import Findings
from mmface_jax.data.sources.listing import FILE, IDENTITY, Listing, person
from mmface_jax.data.sources.naming import SPLITS, folder_splits, is_named_after
from mmface_jax.data.tree import without_suffix
from mmface_jax.errors import UserError
from mmface_jax.io.tables import Table


def _parts(name: str) -> list[str]:
    name = unicodedata.normalize("NFC", name).replace("\\", "/").casefold()
    return [part for part in posixpath.normpath(name).split("/") if part]


def _endings(name: str) -> Iterator[str]:
    parts = _parts(name)
    return ("/".join(parts[start:]) for start in range(len(parts)))


class _Finder:
    """Finds an image by its path, by the end of its path, or by either without the suffix."""

    def __init__(self, listing: Listing) -> None:
        self.names = names = [files[0] for files in listing.files]
        self.modalities = listing.table.get("modality") or [""] * len(names)
        self.exact: dict[str, list[int]] = collections.defaultdict(list)
        self.endings: dict[str, list[int]] = collections.defaultdict(list)
        for index, name in enumerate(names):
            self.exact[name].append(index)
            spellings = [name, *listing.aliases[index : index + 1]]
            for ending in {end for each in spellings for end in _endings(without_suffix(each))}:
                self.endings[ending].append(index)

    def find(self, cell: str, folder: str) -> list[int]:
        """Returns one image, or one per modality. More than that means `cell` is ambiguous."""
        for name in (posixpath.join(folder, cell), cell):
            if name in self.exact:
                return self.exact[name]
        ending = "/".join(_parts(cell))
        return self._closest(self.endings.get(without_suffix(ending), []), ending, folder)

    def foreign_prefix(self, cells: list[str]) -> int:
        """How many leading folders to drop, for a table that was written somewhere else."""
        sample = cells[:: len(cells) // 1000 + 1]
        hits = collections.Counter(
            dropped
            for cell in sample
            for dropped, ending in enumerate(_endings(cell))
            if without_suffix(ending) in self.endings
        )
        return min(hits, default=0)

    def _depth(self, index: int, folder: str) -> int:
        return self.names[index].removeprefix(folder + "/").count("/")

    def _closest(self, found: list[int], ending: str, folder: str) -> list[int]:
        def distance(index: int) -> tuple[bool, bool]:
            deeper = self._depth(index, folder) != ending.count("/")
            return deeper, _parts(self.names[index])[-1] != ending.rpartition("/")[2]

        by_modality = collections.defaultdict(list)
        for index in found:
            by_modality[self.modalities[index]].append(index)
        if len(by_modality) == len(found):
            return found
        return [
            index
            for group in by_modality.values()
            for best in [min(map(distance, group))]
            for index in group
            if distance(index) == best
        ]


def _inside(finder: _Finder, found: list[int], modality: str) -> list[int]:
    """Those of `found` that have this modality, or that lie in a folder of its name."""
    return [
        index
        for index in found
        for folders in [finder.names[index].split("/")[:-1]]
        if any(is_named_after(name, modality) for name in (finder.modalities[index], *folders))
    ]


def _by_file(listing: Listing, table: Table, cells: list[str]) -> Iterator[list[int]]:
    finder, modalities, splits = _Finder(listing), table.get("modality"), table.get("split")
    in_folders = folder_splits(finder.names) if splits else []
    if dropped := finder.foreign_prefix(cells):
        cells = ["/".join(_parts(cell)[dropped:]) for cell in cells]
    for row, cell in enumerate(cells):
        found = finder.find(cell, posixpath.dirname(table.places[row][0])) if cell else []
        if modalities and len(found) > 1:
            found = _inside(finder, found, modalities[row]) or found
        if splits and len(found) > 1:
            wanted = SPLITS.get(splits[row].lower(), "")
            found = [i for i in found if in_folders[i] == wanted] or found
        if len(found) > (1 if modalities else len({finder.modalities[i] for i in found})):
            raise UserError(
                f"{table.where([row])}: '{cell}' could be {listing.files[found[0]][0]} or "
                f"{listing.files[found[1]][0]}. Write the folder before the name, or if the "
                "folders are modalities, list them in --config.data.modalities (--modalities)."
            )
        yield found


def _by_subject(listing: Listing, table: Table, cells: list[str]) -> Iterator[list[int]]:
    images, identities = collections.defaultdict(list), listing.table.get("identity")
    for index, files in enumerate(listing.files):
        for name in {*map(person, [identities[index]] if identities else _parts(files[0])[:-1])}:
            images[name].append(index)
    return (images.get(person(cell), []) if cell else [] for cell in cells)


def join(listing: Listing, table: Table, findings: Findings) -> Listing:
    """The images that have a row, with that row's columns added. Rows are per image or subject."""
    by_file = table.find(*FILE)
    cells = table.get(*FILE, *IDENTITY) or []
    pairs: list[tuple[int, int]] = []
    for row, found in enumerate((_by_file if by_file else _by_subject)(listing, table, cells)):
        pairs.extend((index, row) for index in found)
        if not found:
            findings.skip([cells[row] or table.where([row])], "it has a row but no image")
    matched = {index for index, _ in pairs}
    if len(matched) <= min(len(table), len(listing.files)) // 10:
        raise UserError(
            f"Only {len(matched)} of the {len(listing.files)} images match one of the table's "
            f"{len(table)} rows. The table has names such as '{next(iter(cells), '')}', and the "
            f"images such as '{listing.files[0][0]}'. Check that the two belong together."
        )
    unlisted = (files[0] for index, files in enumerate(listing.files) if index not in matched)
    findings.skip(unlisted, "it has no row in the table")

    pairs.sort()
    joined = table.take([row for _, row in pairs])
    if by_file:
        del joined.columns[by_file]
    for name, column in listing.table.take([index for index, _ in pairs]).columns.items():
        if name == "modality" and (stated := joined.find(name)):
            del joined.columns[stated]  # A modality's folder takes precedence over the table.
        if not joined.find(name):
            joined.columns[name] = column
    files = [listing.files[index] for index, _ in pairs]
    return dataclasses.replace(listing, files=files, table=joined, aliases=())
