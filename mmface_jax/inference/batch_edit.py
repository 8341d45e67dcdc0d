"""Aging or editing many pictures into a folder, going on past the ones that fail."""

import collections
import csv
import logging
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from mmface_jax.errors import BadPicture, UserError
from mmface_jax.inference import editing
from mmface_jax.inference.model import Model
from mmface_jax.io import files, images, tables

log = logging.getLogger(__name__)

_MARK = "mmface result"
_Made = tuple[Sequence[np.ndarray], list[dict[str, Any]]]
"""A picture's outputs, and its rows for the table. A row names its output by `file`."""


class Album(NamedTuple):
    rows: list[dict[str, Any]]
    failed: dict[str, str]


def write_aged(
    model: Model, inputs: Sequence[Path], out: Path, force: bool, **options: Any
) -> Album:
    """Writes STEM_GROUP.png, STEM_strip.png and results.csv."""
    groups = list(editing.age_requests(model, options.get("to", ())))

    def make(path: Path) -> _Made:
        aged = model.age(path, **options)
        rows = [_row(edited, group, age=group) for group, edited in aged.edits.items()]
        return [*aged.values(), aged.strip], rows

    return _write(inputs, out, force, [*groups, "strip"], make)


def write_edited(
    model: Model, inputs: Sequence[Path], out: Path, force: bool, **options: Any
) -> Album:
    """Writes STEM_MODALITY.png, STEM_edited.png and results.csv."""

    def make(path: Path) -> _Made:
        edited = model.edit(path, **options)
        row = _row(edited, "edited", **edited.conditions)
        return [*edited.values(), edited.picture], [row]

    return _write(inputs, out, force, [*model.modalities, "edited"], make)


def _row(edited: editing.Edited, name: str, /, **result: Any) -> dict[str, Any]:
    source = edited.source
    return {
        "file": name,
        "face": source.face,
        "faces": source.faces,
        "source_age": source.age,
        "source_age_is": source.age and ("estimated" if source.estimated else "given"),
        **result,
        "similarity": round(edited.similarity, 3),
        "poor": int(edited.poor),
    }


def _write(
    inputs: Sequence[Path], out: Path, force: bool, names: list[str], make: Callable[[Path], _Made]
) -> Album:
    stems = _stems(_pictures(inputs))
    targets = {path: [out / f"{stem}_{name}.png" for name in names] for path, stem in stems.items()}
    every = [target for some in targets.values() for target in some]
    earlier = _earlier_rows(table := out / "results.csv")
    if lost := {path.resolve() for path in every} & {path.resolve() for path in stems}:
        raise UserError(f"{min(lost)} is an input, and would be replaced. Choose another --out.")
    files.claim(every if earlier else [table, *every], force)
    album = Album([], {})
    try:
        for path, stem in tqdm(stems.items(), unit=" pictures", disable=None, leave=False):
            try:
                if path.is_dir():
                    raise BadPicture(f"There are no pictures in {path}.")
                pictures, rows = make(path)
            except BadPicture as error:
                if len(stems) == 1:
                    raise
                log.warning("%s", error)
                album.failed[str(path)] = str(error)
                continue
            for picture, target in zip(pictures, targets[path], strict=True):
                images.save_png(picture, target, text={_MARK: "1"})
            album.rows.extend(
                {"source": str(path), **row, "file": f"{stem}_{row['file']}.png"} for row in rows
            )
    finally:  # An interrupted batch keeps the record of what it finished.
        if album.rows:
            replaced = {row["file"].lstrip("'") for row in album.rows}
            rows = [r for r in earlier if r["file"].lstrip("'") not in replaced] + album.rows
            columns = dict.fromkeys(key for row in rows for key in row)
            tables.write_csv(table, [columns | row for row in rows])
    return album


def _earlier_rows(table: Path) -> list[dict[str, Any]]:
    """What earlier commands recorded in the same folder, if the table is still as they wrote it."""
    try:
        with table.open(encoding="utf-8-sig", newline="") as file:
            rows = list(csv.DictReader(file, restval="", restkey="more"))
    except (FileNotFoundError, NotADirectoryError, UnicodeDecodeError, csv.Error):
        return []
    return rows if all(list(row)[:3] == ["source", "file", "face"] for row in rows) else []


def _pictures(inputs: Sequence[Path]) -> list[Path]:
    """A folder stands for its pictures, less any earlier results."""
    paths = []
    for given in inputs:
        inside = [
            path
            for path in sorted(given.rglob("*"))
            if path.suffix.lower() in images.SUFFIXES
            and not any(part.startswith(".") for part in path.relative_to(given).parts)
            and not images.has_mark(path, _MARK)
        ]
        paths += inside or [given]
    return list({path.resolve(): path for path in paths}.values())


def _stems(paths: list[Path]) -> dict[Path, str]:
    """Pictures of one name get a number, also where a file system ignores case."""
    taken: collections.Counter[str] = collections.Counter()
    stems = {}
    for path in paths:
        stem = base = os.fsencode(path.stem)[:200].decode(errors="ignore")
        while taken[stem.casefold()]:
            taken[base.casefold()] += 1
            stem = f"{base}-{taken[base.casefold()]}"
        taken[stem.casefold()] += 1
        stems[path] = stem
    return stems
