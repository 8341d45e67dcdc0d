"""The figures and the page that describe a set of people."""

from collections.abc import Sequence

import numpy as np

from mmface_jax.data.conditions import UNKNOWN, Schema
from mmface_jax.evaluation import page
from mmface_jax.io import images

Figures = dict[str, float]

_CAPTIONS = {
    "people": "People",
    "images": "Images",
    "real_faces": "Real faces that nobody may look like",
    "lookalikes": "Candidates rejected for looking like someone else",
    "unsteady": "Candidates rejected for a face that did not stay theirs alone",
    "nearest_other": "Highest similarity of a reference to an earlier one or to a real face",
    "lowest_likeness": "Lowest similarity of a face to its reference",
    "mean_likeness": "Mean similarity of a face to its reference",
}


def summarise(people: np.ndarray, modalities: int, real_faces: int) -> Figures:
    """The figures of a journal's records."""
    likeness = people["likeness"][:, 1:]
    return {
        "people": len(people),
        "images": people["likeness"].size * modalities,
        "real_faces": real_faces,
        "lookalikes": int(people["lookalikes"].sum()),
        "unsteady": int(people["unsteady"].sum()),
        "nearest_other": round(float(people["nearest"].max()), 3),
        "lowest_likeness": round(float(likeness.min()), 3),
        "mean_likeness": round(float(likeness.mean()), 3),
    }


def as_page(
    figures: Figures, schema: Schema, grid: np.ndarray, shown: Sequence[Sequence[np.ndarray]]
) -> str:
    """`shown` has some people's pictures, as one array for each modality."""
    conditions = [
        [f"{face:04d}", ", ".join(schema.phrase(c, x) for c, x in enumerate(row) if x != UNKNOWN)]
        for face, row in enumerate(grid.tolist())
    ]
    parts = [
        page.paragraph(f"Nobody here is real. Each picture is marked: {images.SYNTHETIC}"),
        page.table([["Figure", "Value"], *([_CAPTIONS[k], v] for k, v in figures.items())]),
        page.paragraph(
            "A similarity is a cosine of SFace, which chose these faces and so flatters them. "
            "Measure the set with another recogniser."
        ),
        page.heading("Each person's faces"),
        page.paragraph("Face 0000 is the reference. The others also vary in pose and lighting."),
        page.table([["Face", "Conditions"], *conditions]),
        page.heading("The first people"),
        *(page.picture(images.grid(views), f"Person {i}") for i, views in enumerate(shown)),
    ]
    return page.document("Synthetic identities", parts)
