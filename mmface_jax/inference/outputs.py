"""Writing generated faces to a folder."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from mmface_jax.errors import UserError
from mmface_jax.inference.codes import KEY
from mmface_jax.inference.model import Model
from mmface_jax.io import files, images, tables

GRID_FACES = 64


def _name(index: int, modality: str) -> str:
    return f"{index:04d}_{modality}.png"


def _remove_faces_from(count: int, out: Path, modalities: Sequence[str]) -> None:
    """A larger earlier result would otherwise leave faces that faces.csv does not describe."""
    for index in itertools.count(count):
        paths = [out / _name(index, modality) for modality in modalities]
        if not all(images.has_mark(path, KEY) for path in paths):
            return
        for path in paths:
            path.unlink()


def write_faces(
    model: Model, out: Path, count: int, seed: int, force: bool = False, **wishes: Any
) -> list[dict[str, Any]]:
    """Writes NNNN_MODALITY.png, grid.png and faces.csv, and returns the rows of the last."""
    noise, labels = model.draw(count=count, seed=seed, **wishes)
    paths = [[out / _name(i, name) for name in model.modalities] for i in range(count)]
    like = wishes.get("like")
    if isinstance(like, str) and Path(like).resolve().parent == out.resolve():
        raise UserError(f"The variations would replace {like}. Give them another --out.")
    files.claim([out / "faces.csv", out / "grid.png", *(p for face in paths for p in face)], force)
    if force:
        _remove_faces_from(count, out, model.modalities)
    chunks = model.stream(noise, model.schema.encode(labels))
    faces = (face for chunk in chunks for face in zip(*chunk.values(), strict=True))
    shown: list[tuple[np.ndarray, ...]] = []
    bar = tqdm(paths, unit=" faces", disable=None, leave=False)
    for face, code, names in zip(faces, model.codes(noise, labels), bar, strict=True):
        for picture, path in zip(face, names, strict=True):
            images.save_png(picture, path, text={KEY: code.as_text()})
        if len(shown) < GRID_FACES:
            shown.append(face)
    images.save_png(images.grid([np.stack(m) for m in zip(*shown, strict=True)]), out / "grid.png")
    rows = [{"face": i, **row} for i, row in enumerate(model.details(labels, seed, like))]
    tables.write_csv(out / "faces.csv", rows)
    return rows
