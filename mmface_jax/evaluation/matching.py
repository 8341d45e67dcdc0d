"""Cross-modal matching: whether translating a probe helps a recogniser to find its person."""

import contextlib
import logging
from collections.abc import Iterator
from typing import NamedTuple, Self

import cv2
import numpy as np
from tqdm import tqdm

from mmface_jax.data.store import Part
from mmface_jax.errors import BadPicture, UserError
from mmface_jax.evaluation import reference
from mmface_jax.evaluation.features import Extract
from mmface_jax.inference import editing
from mmface_jax.inference.model import Model
from mmface_jax.io.images import as_rgb

PROBES, GALLERY = 1000, 10_000
RANKS, FARS = (1, 10), (0.01, 0.001)


class Protocol(NamedTuple):
    """A closed set: one gallery image per person, and probes whose person is `gallery[mates]`."""

    gallery: np.ndarray
    probes: np.ndarray
    mates: np.ndarray

    @classmethod
    def of(cls, gallery: Part, probes: Part, resolution: int, most: int) -> Self:
        people, rows = (x[:GALLERY] for x in np.unique(gallery.subjects, return_index=True))
        order = reference.some(probes, len(probes))
        chosen = order[np.isin(probes.subjects[order], people)][:most]
        if len(people) < 2 or not len(chosen):
            raise UserError(
                f"Matching needs held-out people with both {gallery.modality.name} and "
                f"{probes.modality.name} images, and the data has too few. Pair the images by an "
                "identity column or by equal names, and keep some people out of training."
            )
        mates = people.searchsorted(probes.subjects[chosen])
        return cls(gallery.images(resolution, rows), probes.images(resolution, chosen), mates)


class Translation(NamedTuple):
    """The probes in the gallery's modality. Those that were `refused` stay as they were."""

    images: np.ndarray
    refused: int


def translate(model: Model, probes: np.ndarray, source: str, target: str) -> Translation:
    results, refused = [], 0
    for probe in tqdm(probes, f"Translating {source}", unit=" probes", disable=None, leave=False):
        try:
            with _quiet(editing.log):  # The table says more than a warning about each likeness.
                results.append(model.edit(probe, modality=source, aligned=True)[target])
        except BadPicture:  # Leaving out a hard probe would flatter the model.
            results.append(probe)
            refused += 1
    return Translation(np.stack([as_rgb(image) for image in results]), refused)


@contextlib.contextmanager
def _quiet(log: logging.Logger) -> Iterator[None]:
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)


def recognition(scores: np.ndarray, mates: np.ndarray) -> dict[str, float | None]:
    """Rank-k and TAR at each FAR, from [probes, gallery] similarities. A tie is a miss.

    A TAR is None if there are too few impostor pairs to measure its FAR.
    """
    is_mate = mates[:, None] == np.arange(scores.shape[1])
    genuine, impostors = scores[is_mate], np.sort(scores[~is_mate])[::-1]
    ranks = (scores >= genuine[:, None]).sum(1)
    result: dict[str, float | None] = {f"rank_{k}": float((ranks <= k).mean()) for k in RANKS}
    for far in FARS:
        allowed = int(far * len(impostors))
        result[f"tar_at_{far}"] = float((genuine > impostors[allowed]).mean()) if allowed else None
    return result


def ssim(first: np.ndarray, second: np.ndarray) -> float:
    """SSIM (Wang et al., 2004) of two uint8 images' luminance, with its 11 px Gaussian window."""
    x, y = (as_rgb(image) @ [0.299, 0.587, 0.114] for image in (first, second))
    reach = min(5, (len(x) - 1) // 2)

    def mean(z: np.ndarray) -> np.ndarray:
        return cv2.GaussianBlur(z, (2 * reach + 1,) * 2, 1.5)[reach:-reach, reach:-reach]

    c1, c2 = (0.01 * 255) ** 2, (0.03 * 255) ** 2
    product, squares = mean(x) * mean(y), mean(x) ** 2 + mean(y) ** 2
    luminance = (2 * product + c1) / (squares + c1)
    structure = (2 * (mean(x * y) - product) + c2) / (mean(x * x + y * y) - squares + c2)
    return float((luminance * structure).mean())


def score(
    protocol: Protocol, versions: dict[str, np.ndarray], embed: Extract, lpips: Extract
) -> dict[str, dict[str, float | None]]:
    """The figures for each named version of the probes."""
    gallery, truth, result = embed(protocol.gallery), protocol.gallery[protocol.mates], {}
    for name, probes in versions.items():
        pairs = np.stack([as_rgb(probes), as_rgb(truth)], 1)
        result[name] = {
            **recognition(embed(probes) @ gallery.T, protocol.mates),
            "ssim": float(np.mean([ssim(*pair) for pair in pairs])),
            "lpips": float(lpips(pairs.reshape(-1, *pairs.shape[2:])).mean()),
        }
    return result
