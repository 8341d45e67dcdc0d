"""Writes generated faces, and the tables that describe a folder of results."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from mmface_jax.errors import UserError
from mmface_jax.inference.generator import Attributes
from mmface_jax.inference.model import AMOUNT, Details, Like, Model
from mmface_jax.io import files, images, tables

GRID_FACES = 64
Row = Mapping[str, object]


def write_faces(
    model: Model, out: Path, count: int, seed: int = 0, *, attributes: Attributes = None,
    age: float | str | None = None, like: Like | None = None, amount: float = AMOUNT,
    force: bool = False,
) -> list[Details]:  # fmt: skip
    """Writes NNNN_MODALITY.png, grid.png and faces.csv, and returns the new rows of the last."""
    codes = model.draw_codes(attributes, age, count, seed, like, amount)
    labels = np.stack([code.labels for code in codes])
    paths = [[out / f"{i:04d}_{name}.png" for name in model.modalities] for i in range(count)]
    if isinstance(like, str) and Path(like).resolve().parent == out.resolve():
        raise UserError(f"The variations would replace {like}. Give them another --out.")
    table, grid = out / "faces.csv", out / "grid.png"
    with files.claimed([table, grid, *(path for face in paths for path in face)], force):
        chunks = model.stream(*model.inputs_of(codes))
        faces = (face for chunk in chunks for face in zip(*chunk.values(), strict=True))
        shown: list[tuple[np.ndarray, ...]] = []
        bar = tqdm(paths, unit=" faces", disable=None, leave=False)
        for face, code, names in zip(faces, codes, bar, strict=True):
            for picture, path in zip(face, names, strict=True):
                code.save(picture, path)
            if len(shown) < GRID_FACES:
                shown.append(face)
        images.save_png(images.grid([np.stack(view) for view in zip(*shown, strict=True)]), grid)
        rows = [{"face": i, **row} for i, row in enumerate(model.details(labels, seed, like))]
        # The faces that a larger earlier result left in the folder keep their rows.
        write_table(table, [*rows, *earlier_rows(table, ["face", "seed"])[count:]])
    return rows


def earlier_rows(table: Path, columns: list[str]) -> list[dict[str, str]]:
    """The rows that earlier commands wrote, if the table still begins with these columns."""
    try:
        with table.open(encoding="utf-8-sig", newline="") as file:
            rows = list(csv.DictReader(file, restval="", restkey="more"))
    except (FileNotFoundError, NotADirectoryError, UnicodeDecodeError, csv.Error):
        return []
    return rows if all(list(row)[: len(columns)] == columns for row in rows) else []


def write_table(table: Path, rows: Sequence[Row]) -> None:
    """Writes rows that need not all have the same columns."""
    columns = dict.fromkeys(key for row in rows for key in row)
    tables.write_csv(table, [{**columns, **row} for row in rows])
