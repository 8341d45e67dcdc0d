"""A data set that needs no download: faces drawn from the bundled model."""

from pathlib import Path

from mmface_jax.inference.model import load
from mmface_jax.io import files, images, tables

PATH = "bundled:"
"""The value of `data.path` that asks for it."""

_COUNT = 4000


def write(folder: Path) -> Path:
    if not folder.exists():
        faces = load().generate(count=_COUNT)
        with files.building(folder) as partial:
            rows = []
            for photo, details in zip(faces["visible"], faces.details, strict=True):
                name = f"{details.pop('seed'):04d}.png"
                images.save_png(photo, partial / name)
                rows.append({"file": name, **details})
            tables.write_csv(partial / "labels.csv", rows)
    return folder
