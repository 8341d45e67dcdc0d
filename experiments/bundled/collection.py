"""FairFace's crops, with their measures and features, each of which is computed only once."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from experiments.bundled.measures import measure
from mmface_jax.data.store import resize
from mmface_jax.evaluation import features
from mmface_jax.faces.align import TEMPLATE
from mmface_jax.faces.detect import Detector
from mmface_jax.inference.portrait import read

_CHUNK = 1024


class Collection:
    """The images in `folder`, named as in FairFace's tables. Results are kept in `cache`."""

    def __init__(self, folder: Path, cache: Path) -> None:
        self.folder, self.cache = folder, cache
        cache.mkdir(parents=True, exist_ok=True)

    def images(self, names: Sequence[str], size: int) -> np.ndarray:
        return np.stack([resize(read(self.folder / name), size) for name in names])

    def measures(self, names: Sequence[str]) -> np.ndarray:
        """A row of `Measures` for each name."""
        each = functools.partial(measure, detector=Detector())
        return self._cached("measures", names, lambda some: [*map(each, self.images(some, 224))])

    def features(self, names: Sequence[str]) -> np.ndarray:
        """DINOv2's class token, SFace's embedding, and the colours that both of those neglect."""
        networks = features.dinov2_tokens(), features.identities(TEMPLATE)

        def compute(some: Sequence[str]) -> np.ndarray:
            images = self.images(some, 112)
            small = np.stack([resize(image, 16) for image in images])
            return np.hstack([*(network(images) for network in networks), colours(small)])

        return self._cached("features", names, compute)

    def _cached(self, kind: str, names: Sequence[str], compute: Callable) -> np.ndarray:
        known: dict[str, np.ndarray] = {}
        for path in self.cache.glob(f"{kind}_*.npz"):
            with np.load(path) as part:
                known.update(zip(part["names"], part["rows"], strict=True))
        missing = [name for name in names if name not in known]
        for start in tqdm(range(0, len(missing), _CHUNK), kind, disable=None):
            some = missing[start : start + _CHUNK]
            rows = np.asarray(compute(some), np.float32)
            np.savez(self.cache / f"{kind}_{len(known)}.npz", names=some, rows=rows)
            known.update(zip(some, rows, strict=True))
        return np.stack([known[name] for name in names])


def colours(small: np.ndarray) -> np.ndarray:
    """The CIELAB colours of the frame's sides, the forehead, the brows and the cheeks, at 16 px."""
    lab = cv2.cvtColor(small.reshape(-1, 16, 3) / np.float32(255), cv2.COLOR_RGB2Lab)
    lab = lab.reshape(small.shape)
    lab = (lab + lab[:, :, ::-1]) / 2
    sides = lab[:, :12, :4].reshape(len(lab), 3, 4, 2, 2, 3).mean((2, 4)).reshape(len(lab), -1)
    middle = lab[:, :2, 4:8], lab[:, 3:4, 4:7], lab[:, 6:9, 4:8]
    return np.hstack([sides, *(part.mean((1, 2)) for part in middle)])
