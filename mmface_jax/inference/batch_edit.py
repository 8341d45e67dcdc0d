"""Ages or edits many pictures into a folder, and goes on past those that fail."""

import collections
import logging
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, Unpack

import numpy as np
from tqdm import tqdm

from mmface_jax.errors import BadPicture, UserError
from mmface_jax.inference import editing
from mmface_jax.inference.editing import Ages, EditOptions
from mmface_jax.inference.generator import Attributes
from mmface_jax.inference.model import Model
from mmface_jax.inference.outputs import Row, earlier_rows, write_table
from mmface_jax.io import files, images

log = logging.getLogger(__name__)

_MARK = "mmface result"
_FIRST_COLUMNS = ["source", "file", "face"]
_Made = tuple[Sequence[np.ndarray], list[Row]]
"""A picture's outputs, and its rows for the table. A row names its output by `file`."""


class Results(NamedTuple):
    """The rows of the pictures that were written, and the error of each source that failed."""

    rows: list[Row]
    failed: dict[str, str]


def write_aged(
    model: Model, inputs: Sequence[Path], out: Path, force: bool, to: Ages = (),
    **options: Unpack[EditOptions],
) -> Results:  # fmt: skip
    """Writes STEM_GROUP.png, STEM_strip.png and results.csv."""
    groups = list(editing.age_requests(model, to))

    def names(stem: str) -> list[str]:
        # A later command with other ages names its strip after them, and leaves the first alone.
        is_later = not all((out / f"{stem}_{group}.png").exists() for group in groups)
        is_taken = is_later and (out / f"{stem}_strip.png").exists()
        own = "_".join(["strip", *groups])
        return [*groups, own if is_taken or (out / f"{stem}_{own}.png").exists() else "strip"]

    def make(path: Path) -> _Made:
        aged = model.age(path, to, **options)
        rows = [_row(edited, group, {"age": group}) for group, edited in aged.edits.items()]
        return [*aged.values(), aged.strip], rows

    return _write(inputs, out, force, names, make)


def write_edited(
    model: Model, inputs: Sequence[Path], out: Path, force: bool, attributes: Attributes = None,
    age: float | str | None = None, **options: Unpack[EditOptions],
) -> Results:  # fmt: skip
    """Writes STEM_MODALITY.png, STEM_edited.png and results.csv."""

    def make(path: Path) -> _Made:
        edited = model.edit(path, attributes, age, **options)
        return [*edited.values(), edited.picture], [_row(edited, "edited", edited.conditions)]

    return _write(inputs, out, force, lambda _: [*model.modalities, "edited"], make)


def _row(edited: editing.Edited, name: str, conditions: Row) -> Row:
    source = edited.source
    return {
        "file": name,
        "face": source.face,
        "faces": source.faces,
        "source_age": source.age,
        "source_age_is": source.age and ("estimated" if source.estimated else "given"),
        **conditions,
        "similarity": round(edited.similarity, 3),
        "poor": int(edited.poor),
    }


def _write(
    inputs: Sequence[Path], out: Path, force: bool, names: Callable[[str], list[str]],
    make: Callable[[Path], _Made],
) -> Results:  # fmt: skip
    stems = _stems(_pictures(inputs))
    targets = {
        path: [out / f"{stem}_{name}.png" for name in names(stem) if not path.is_dir()]
        for path, stem in stems.items()
    }
    every = [target for some in targets.values() for target in some]
    earlier = earlier_rows(table := out / "results.csv", _FIRST_COLUMNS)
    if lost := {path.resolve() for path in every} & {path.resolve() for path in stems}:
        raise UserError(f"{min(lost)} is an input, and would be replaced. Choose another --out.")
    results = Results([], {})

    def process(path: Path, stem: str) -> None:
        if path.is_dir():
            raise BadPicture(f"There are no pictures in {path}.")
        pictures, rows = make(path)
        for picture, target in zip(pictures, targets[path], strict=True):
            images.save_png(picture, target, text={_MARK: "1"})
        results.rows.extend(
            {"source": str(path), **row, "file": f"{stem}_{row['file']}.png"} for row in rows
        )

    with files.claimed(every if earlier else [table, *every], force):
        try:
            for path, stem in tqdm(stems.items(), unit=" pictures", disable=None, leave=False):
                try:
                    process(path, stem)
                except BadPicture as error:
                    if len(stems) == 1:
                        raise
                    log.warning("%s", error)
                    results.failed[str(path)] = str(error)
        finally:  # An interrupted batch keeps the record of what it finished.
            _record(table, earlier, results)
    return results


def _record(table: Path, earlier: list[dict[str, str]], results: Results) -> None:
    """A row replaces any earlier one for the same output, or for a failure of the same source."""

    def key(row: Row) -> str:
        return str(row["file"] or row["source"]).lstrip("'")

    blank = dict.fromkeys(_FIRST_COLUMNS)
    failures = [{**blank, "source": path, "error": text} for path, text in results.failed.items()]
    if rows := [*results.rows, *failures]:
        replaced = {*map(key, rows), *(str(row["source"]).lstrip("'") for row in rows)}
        write_table(table, [*(row for row in earlier if key(row) not in replaced), *rows])


def _pictures(inputs: Sequence[Path]) -> list[Path]:
    """Replaces each folder with its pictures, apart from any earlier results."""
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
    """A unique stem for each picture's outputs, also on a file system that ignores case."""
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
