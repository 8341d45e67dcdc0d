"""Att2MFace's tables and figures."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

import mmface_jax
from experiments.papers.study import ROWS, Study
from experiments.typeset import Rows, spread
from mmface_jax import Model, UserError
from mmface_jax.io import images
from mmface_jax.runs import schedule

METHODS = "cogan", "regcgan", "stargan", "att2mface", "custom"
# By data set and row: the FID and the LPIPS of each modality, and Table IV's error.
PUBLISHED = {
    "celeba": {
        "cogan": ("110.92 / 113.29", "0.5053 / 0.3222", "0.0671 ± 0.0152"),
        "regcgan": ("108.55 / 118.52", "0.5183 / 0.3338", "0.0583 ± 0.0132"),
        "stargan": ("13.30 / 115.51", "0.5494 / 0.2039", "0.0563 ± 0.0094"),
        "att2mface": ("13.30 / 17.75", "0.5494 / 0.4568", "0.0489 ± 0.0133"),
        "batch": ("118.69 / 96.01", "", ""),
        "instance": ("44.82 / 28.01", "", ""),
    },
    "arl": {
        "cogan": ("397.22 / 275.60 / 311.55", "0.3942 / 0.4647 / 0.4870", "0.0583 ± 0.0181"),
        "regcgan": ("382.75 / 264.86 / 299.53", "0.4792 / 0.4484 / 0.4079", "0.0594 ± 0.0146"),
        "stargan": ("65.26 / 127.17 / 157.54", "0.4848 / 0.1078 / 0.1684", "0.0547 ± 0.0142"),
        "att2mface": ("65.26 / 43.04 / 69.36", "0.4848 / 0.4542 / 0.4351", "0.0516 ± 0.0158"),
    },
    "casia": {
        "cogan": ("306.03 / 97.27", "0.3103 / 0.3494", "0.0603 ± 0.0135"),
        "regcgan": ("142.32 / 117.66", "0.3201 / 0.3467", "0.0574 ± 0.0177"),
        "stargan": ("35.03 / 54.45", "0.3815 / 0.1707", "0.0553 ± 0.0136"),
        "att2mface": ("35.03 / 52.64", "0.3815 / 0.3343", "0.0508 ± 0.0148"),
    },
}
_FRAMES = 6


def _paper(study: Study, row: str, index: int, name: str) -> dict[str, str]:
    """The values for the paper's data set whose modalities are most like the study's."""
    names = {name.lower() for name in study.data(row).domain.names}
    data = "arl" if "polarimetric" in names else "casia" if "nir" in names else "celeba"
    return {f"Paper's {name} ({data})": PUBLISHED[data].get(row, [""] * 3)[index]}


def _cells(
    study: Study, row: str, metric: str, key: str, title: str, digits: int
) -> dict[str, str]:
    seeds, percent = study.measured(row, metric), metric == "consistency"
    return {
        f"{title}, {name}": spread([seed[name][key] for seed in seeds], digits, percent)
        for name in seeds[0]
    }


def table2(study: Study) -> Rows:
    return [
        {
            "Method": ROWS[row][0],
            **_cells(study, row, "fid", "fid", "FID", 1),
            **_paper(study, row, 0, "FID"),
            **_cells(study, row, "lpips", "generated", "LPIPS", 3),
            **_paper(study, row, 1, "LPIPS"),
            **_cells(study, row, "consistency", "generated", "Consistency", 1),
        }
        for row in METHODS
    ]


def table4(study: Study) -> Rows:
    if not study.data("att2mface").domain.schema.attributes:
        raise UserError("Table IV needs data with attributes.")

    def cells(row: str) -> dict[str, str]:
        seeds = [next(iter(seed.values())) for seed in study.measured(row, "attributes")]
        known = ([x for x in seed["generated"].values() if x is not None] for seed in seeds)
        return {
            "Attribute MSE": spread([seed["mse"]["mean"] for seed in seeds], 4),
            **_paper(study, row, 2, "MSE"),
            "Balanced accuracy": spread([np.mean(some) for some in known], 1, percent=True),
        }

    return [{"Method": ROWS[row][0], **cells(row)} for row in METHODS]


def budget(study: Study, rows: Iterable[str] = METHODS) -> Rows:
    def cells(steps: int, minutes: list[float]) -> dict[str, str]:
        return {"Steps": f"{steps:,}", "Minutes": spread(minutes, 1)}

    return [{"Method": ROWS[row][0], **cells(*study.spent(row))} for row in rows]


def figure6(study: Study) -> np.ndarray:
    """A band per method, in the order of Table II. Figures 5 and 7 are this on other data."""
    return np.vstack([_faces(study.model(row), 12) for row in METHODS])


def figure11(study: Study) -> tuple[Rows, np.ndarray]:
    kinds = {"batch": "Batch", "instance": "Instance", "att2mface": "Feature"}
    table = [
        {
            "Normalisation": title,
            **_cells(study, row, "fid", "fid", "FID", 1),
            **_paper(study, row, 0, "FID"),
            **_cells(study, row, "consistency", "generated", "Consistency", 1),
        }
        for row, title in kinds.items()
    ]
    return table, np.vstack([_faces(study.model(row), 12) for row in kinds])


def figure12(study: Study) -> np.ndarray:
    """The same seeds at the end of each stage, from left to right."""

    def band(folder: Path, ends: list[int]) -> np.ndarray:
        stages = [mmface_jax.load(f"{folder}@{end}").generate(count=2) for end in ends]
        views = (
            [
                _enlarged(faces[name][index], study.resolution)
                for index in (0, 1)
                for faces in stages
            ]
            for name in stages[0]
        )
        return images.grid([np.stack(view) for view in views], 2 * len(ends))

    run = study.run("att2mface", study.seeds[0])
    return band(run.folder, [stage.end for stage in schedule.stages(run.config)])


def figure13(study: Study) -> np.ndarray:
    """A band per attribute, from absent to present: Att2MFace, and to its right our recipe."""
    attributes = study.model("att2mface").attributes
    if not attributes:
        raise UserError("Figure 13 needs data with attributes.")
    return _blends(study, [{"attribute": a, "seeds": [i]} for i, a in enumerate(attributes[:4])])


def figure14(study: Study) -> np.ndarray:
    """A band per pair of seeds under fixed attributes, laid out as Figure 13."""
    return _blends(study, [{"seeds": [seed, seed + 1]} for seed in (0, 2, 4)])


def _blends(study: Study, bands: list[dict]) -> np.ndarray:
    def column(model: Model) -> np.ndarray:
        frames = (model.interpolate(frames=_FRAMES, **band) for band in bands)
        picture = np.vstack([images.grid([*views.values()], _FRAMES) for views in frames])
        return np.pad(picture, ((0, 0), (4, 4), (0, 0)), constant_values=255)

    return np.hstack([column(study.model(row)) for row in ("att2mface", "custom")])


def _faces(model: Model, count: int) -> np.ndarray:
    return images.grid([*model.generate(count=count).values()], count)


def _enlarged(image: np.ndarray, size: int) -> np.ndarray:
    return image.repeat(size // len(image), axis=0).repeat(size // len(image), axis=1)
