"""Writing generated faces to a folder."""

from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from mmface_jax import files, images, tables
from mmface_jax.synthesis.model import Attributes, Model

GRID_FACES = 64


def write_faces(
    model: Model,
    out: Path,
    attributes: Attributes,
    age: float | str | None,
    count: int,
    seed: int,
    force: bool = False,
) -> list[dict[str, Any]]:
    """Writes NNNN_MODALITY.png, grid.png and faces.csv, and returns the rows of the last."""
    noise, labels = model.draw(attributes, age, count, seed)
    paths = [[out / f"{i:04d}_{name}.png" for name in model.modalities] for i in range(count)]
    files.claim([out / "faces.csv", out / "grid.png", *(p for face in paths for p in face)], force)
    chunks = model.stream(noise, model.schema.encode(labels))
    faces = (face for chunk in chunks for face in zip(*chunk.values(), strict=True))
    shown: list[tuple[np.ndarray, ...]] = []
    for face, names in zip(
        faces, tqdm(paths, unit=" faces", disable=None, leave=False), strict=True
    ):
        for picture, path in zip(face, names, strict=True):
            images.save_png(picture, path)
        if len(shown) < GRID_FACES:
            shown.append(face)
    images.save_png(images.grid([np.stack(m) for m in zip(*shown, strict=True)]), out / "grid.png")
    rows = [{"face": i, **row} for i, row in enumerate(model.details(labels, seed))]
    tables.write_csv(out / "faces.csv", rows)
    return rows
