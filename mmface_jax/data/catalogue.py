"""The labels, modality, subject and split of each of a source's images."""

import collections
import dataclasses
import hashlib
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mmface_jax.config.data import Options
from mmface_jax.config.names import fold, listed
from mmface_jax.data.conditions import Schema
from mmface_jax.data.findings import Findings
from mmface_jax.data.labels import read_labels
from mmface_jax.data.sources.listing import IDENTITY, Listing, person
from mmface_jax.data.sources.naming import SPLITS, VISIBLE, folder_splits, is_named_after, parse
from mmface_jax.data.tree import without_suffix
from mmface_jax.errors import UserError
from mmface_jax.io.tables import Table

_EYES = ("left_eye_x", "left_eye_y", "right_eye_x", "right_eye_y")
_BOX = ("x_min", "y_min", "x_max", "y_max")


class Entry(NamedTuple):
    """One image. `eyes` and `box` are in pixels of the upright picture, if the table has them."""

    files: tuple[str, ...]
    labels: np.ndarray
    subject: int
    test: bool
    eyes: np.ndarray | None
    box: np.ndarray | None


@dataclasses.dataclass
class Catalogue:
    schema: Schema
    modalities: dict[str, list[Entry]]


def _modalities(table: Table, options: Options) -> tuple[list[str], list[str]]:
    """Each row's modality, and the modalities to keep, in order."""
    cells = table.get("modality") or [VISIBLE] * len(table)
    names = {cell: re.sub(r"\s+", "_", cell.lower()) for cell in {*cells}}
    for cell, name in names.items():
        if not re.fullmatch(r"\w[\w-]{0,39}", name):  # It becomes part of file names.
            raise UserError(
                f"{table.where([cells.index(cell)])}: the modality is '{cell}'. "
                "Give every row a short name of letters and digits, such as visible or nir."
            )
    present = {fold(name): name for name in sorted(names.values(), key=lambda n: (n != VISIBLE, n))}
    for name in listed(options.modalities):
        if fold(name) not in present:
            raise UserError(
                f"The data has no '{name}' sub-folder or modality. "
                f"It has: {', '.join(present.values())}."
            )
    chosen = dict.fromkeys(present[fold(name)] for name in listed(options.modalities) or present)
    return [present[fold(names[cell])] for cell in cells], list(chosen)


def _coordinates(table: Table, headings: Sequence[str]) -> list[np.ndarray | None]:
    columns = [table.get(heading) for heading in headings]
    if not any(columns):
        return [None] * len(table)
    if not all(columns):
        raise UserError(f"The table must have all of {', '.join(headings)}, or none.")
    result: list[np.ndarray | None] = []
    for row, cells in enumerate(zip(*filter(None, columns), strict=True)):
        try:
            values = np.array([float(cell.replace(",", ".") or "nan") for cell in cells])
        except ValueError:
            raise UserError(
                f"{table.where([row])}: {', '.join(headings)} must be numbers."
            ) from None
        result.append(values if np.isfinite(values).all() else None)
    return result


def _subjects(listing: Listing, modalities: Sequence[str]) -> list[str]:
    """Names each image's person: its identity, or else its path less the modality's folder."""
    identities = listing.table.get(*IDENTITY) or [""] * len(modalities)
    subjects, several = [], len(set(modalities)) > 1
    for identity, files, modality in zip(identities, listing.files, modalities, strict=True):
        parts = without_suffix(files[0]).split("/")
        if several:  # Of a modality's folder, only the split that it may state is kept.
            parts = [parse(p)[0] if is_named_after(p, modality) else p for p in parts]
        path = "".join(f"/{p.lower()}" for p in parts if p and fold(p) != fold(modality))
        subjects.append(person(identity) or path)
    return subjects


def _held_out(
    listing: Listing, subjects: Sequence[str], fraction: float, findings: Findings
) -> list[bool]:
    cells = listing.table.get("split") or folder_splits([files[0] for files in listing.files])
    if unknown := [row for row, cell in enumerate(cells) if cell and cell.lower() not in SPLITS]:
        raise UserError(
            f"{listing.table.where(unknown)}: split is '{cells[unknown[0]]}'. Write train or test."
        )
    given = [SPLITS.get(cell.lower()) == "test" for cell in cells]
    if any(given) and not all(given):
        sides = set(zip(subjects, given, strict=True))
        if both := len(sides) - len(set(subjects)):
            findings.notes.append(f"The source's own split has {both} people on both sides.")
        return given
    # Ordering people by a hash makes the split independent of the rows' order and the run's seed.
    sizes = collections.Counter(subjects)
    room, chosen = fraction * len(subjects), set()
    for subject in sorted(sizes, key=lambda name: hashlib.sha256(ascii(name).encode()).digest()):
        if sizes[subject] <= room:
            room -= sizes[subject]
            chosen.add(subject)
    return [subject in chosen for subject in subjects]


def catalogue(listing: Listing, options: Options, findings: Findings) -> Catalogue:
    table = listing.table
    special = (table.find(name) for name in ("modality", "split", *IDENTITY, *_EYES, *_BOX))
    schema, labels = read_labels(table, options, list(filter(None, special)), findings)
    modalities, chosen = _modalities(table, options)
    subjects = _subjects(listing, modalities)
    numbers = {subject: number for number, subject in enumerate(dict.fromkeys(subjects))}
    test = _held_out(listing, subjects, options.test_fraction, findings)
    eyes, boxes = _coordinates(table, _EYES), _coordinates(table, _BOX)

    entries: dict[str, list[Entry]] = {name: [] for name in chosen}
    first_rows: dict[tuple[str, ...], int] = {}
    for row, files in enumerate(listing.files):
        first = first_rows.setdefault(files, row)
        if first != row:
            same = (modalities[row], test[row]) == (modalities[first], test[first])
            if not same or (labels[row] != labels[first]).any():
                raise UserError(
                    f"{files[0]} is listed twice, and the rows disagree "
                    f"({table.where([first])} and {table.where([row])}). Remove one."
                )
            findings.skip([files[0]], "its row is repeated, and the repeat is dropped")
        elif modalities[row] in entries:
            entry = Entry(
                files, labels[row], numbers[subjects[row]], test[row], eyes[row], boxes[row]
            )
            entries[modalities[row]].append(entry)
    return Catalogue(schema, entries)
