"""Age-cGAN's table and figures."""

from pathlib import Path

import numpy as np

import mmface_jax
from experiments.papers.study import Study
from experiments.typeset import Rows, spread
from mmface_jax import Model, UserError
from mmface_jax.data.store import resize
from mmface_jax.inference.portrait import Portrait
from mmface_jax.inference.projector import Inversion, Projector
from mmface_jax.io import images

PUBLISHED = {"encoder": "53.2%", "pixel": "59.8%", "identity": "82.9%"}
_AT_ONCE = 4


def _test_faces(study: Study, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Different people, as large as they were prepared, and their labels."""
    data = study.data("age_cgan")
    chosen = np.sort(np.unique(data.test[0].subjects, return_index=True)[1])[:count]
    if len(chosen) < 2:
        raise UserError("Age-cGAN's results need at least two test faces.")
    return data.test[0].images(data.resolution, chosen), data.test[0].labels[chosen]


def _inversions(model: Model, faces: np.ndarray, labels: np.ndarray) -> dict[str, list[Inversion]]:
    projector = Projector(model)
    portraits = [Portrait.whole(face, projector.template) for face in faces]
    shares = [slice(start, start + _AT_ONCE) for start in range(0, len(faces), _AT_ONCE)]
    return {
        method: [x for s in shares for x in projector.invert(portraits[s], labels[s], method)]
        for method in PUBLISHED
    }


def table1(study: Study) -> Rows:
    from experiments.judges import STOCK, Dlib, apart, strict_threshold  # Nothing else needs dlib.

    def measure(folder: Path) -> dict[str, list[float]]:
        dlib, (faces, labels) = Dlib(), _test_faces(study, study.samples)
        real, shares = dlib(images.as_rgb(faces)), {}
        for method, found in _inversions(mmface_jax.load(folder), faces, labels).items():
            gaps = apart(real, dlib(images.as_rgb(x.reconstruction) for x in found))
            shares[method] = [(gaps < limit).mean() for limit in (strict_threshold(real), STOCK)]
        return shares

    seeds = study.kept("age_cgan", "recognised", measure)
    limits = "Recognised at one false match in 1,000", f"At dlib's stock {STOCK}"
    return [
        {
            "Reconstruction": method.title(),
            **{t: spread([s[method][i] for s in seeds], 1, True) for i, t in enumerate(limits)},
            "Paper (IMDB-WIKI)": published,
        }
        for method, published in PUBLISHED.items()
    ]


def figure2(study: Study) -> np.ndarray:
    """A row per latent, and a column per age group."""
    model = study.model("age_cgan")
    groups = [model.generate(age=age, count=6)[model.modalities[0]] for age in model.ages]
    return images.grid([np.concatenate(np.swapaxes(groups, 0, 1))], len(groups))


def figure3(study: Study, stand_ins: bool) -> np.ndarray:
    """A row per face: itself, the three reconstructions, and the last of them at each age."""
    model = study.model("age_cgan")
    if stand_ins:
        made = mmface_jax.load().generate(count=_AT_ONCE)
        faces, labels = made["visible"], [model.request(None, d["age"]) for d in made.details]
    else:
        faces, labels = _test_faces(study, _AT_ONCE)
    found, cells = _inversions(model, faces, np.array(labels)), []
    for face, *versions in zip(faces, *found.values(), strict=True):
        cells += [resize(face, model.resolution), *(x.reconstruction for x in versions)]
        cells += [versions[-1].faces(model.request(None, age))[0] for age in model.ages]
    return images.grid(
        [np.stack([images.as_rgb(cell) for cell in cells])], len(cells) // len(faces)
    )
