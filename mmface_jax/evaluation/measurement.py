"""Computes each metric that needs only generated images, whichever tool made them."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from mmface_jax.data.store import Dataset, Part
from mmface_jax.evaluation import distances, features, fidelity, reference, variety
from mmface_jax.evaluation.judge import trained_judge
from mmface_jax.faces.align import TEMPLATE
from mmface_jax.faces.onnx_recogniser import OnnxRecogniser
from mmface_jax.inference.generator import Pictures

Figures = dict[str, Any]
PAIRS = 1000
_JUDGED = 5000


@dataclasses.dataclass(frozen=True)
class Settings:
    """The choices that `mmface evaluate` offers.

    Attributes:
        reference: "train" or "test", the real faces that distributions are compared with.
        samples: How many faces were asked for, if any number was.
        recogniser: The user's own, in place of SFace.
        by_identity: Nearest training faces are sought by a recogniser, as well as by pixels.
    """

    reference: str
    samples: int | None
    seed: int
    inception: features.InceptionChoice
    judge: str
    recogniser: OnnxRecogniser | None
    by_identity: bool


@dataclasses.dataclass
class Measurement:
    """One method per metric.

    Attributes:
        data: It has the modalities of `fakes` and the conditions of `labels`.
        fakes: In a random order. No metric uses more faces than these.
        labels: What the first modality's fakes were asked to show.
    """

    data: Dataset
    settings: Settings
    fakes: Pictures
    labels: np.ndarray

    @property
    def resolution(self) -> int:
        return int(next(iter(self.fakes.values())).shape[1])

    @property
    def reals(self) -> Sequence[Part]:
        return self.data.test if self.settings.reference == "test" else self.data.train

    @property
    def template(self) -> np.ndarray:
        return np.array(self.data.domain.template or TEMPLATE)

    @functools.cached_property
    def recogniser(self) -> features.RecogniserChoice:
        return features.RecogniserChoice(self.template, self.settings.recogniser)

    def some(self, part: Part, count: int) -> np.ndarray:
        return part.images(self.resolution, reference.some(part, count))

    def fid(self) -> Figures:
        return self._distributions(self.settings.inception, "fid", "kid")

    def dinov2(self) -> Figures:
        return self._distributions(features.Dinov2Choice(), "fd", "kd")

    def _distributions(self, network: features.Network, frechet: str, kernel: str) -> Figures:
        extract, result = network.extractor(), {}
        for part in self.reals:
            fake = extract(self.fakes[part.modality.name])
            real = reference.cached_features(self.some(part, len(fake)), network, extract)
            precision, recall = distances.precision_recall(real, fake)
            result[part.modality.name] = {
                frechet: distances.frechet(real, fake),
                kernel: distances.kernel_distance(real, fake),
                "precision": precision,
                "recall": recall,
                "samples": len(fake),
                "real_images": len(real),
                **network.describe(),
            }
        return result

    def lpips(self) -> Figures:
        measure, result = features.lpips_distances(), {}
        for part in self.reals:
            fake = self.fakes[part.modality.name][: 2 * PAIRS]
            result[part.modality.name] = {
                "generated": float(measure(fake).mean()),
                "real": float(measure(self.some(part, len(fake))).mean()),
                "samples": len(fake),
            }
        return result

    @functools.cached_property
    def judge(self) -> features.Extractor:
        return trained_judge(self.data, self.resolution, self.settings.judge)

    @functools.cached_property
    def judged_reals(self) -> tuple[np.ndarray, np.ndarray]:
        """The judge's logits for some test faces, and their labels."""
        test = self.data.test[0]
        return self.judge(self.some(test, _JUDGED)), test.labels[reference.some(test, _JUDGED)]

    def attributes(self) -> Figures:
        train, domain = self.data.train[0], self.data.domain
        on_fake = self.judge(self.fakes[train.modality.name][:_JUDGED])
        score = functools.partial(fidelity.accuracies, domain.schema, training=train.labels)
        result = {
            "judge": self.settings.judge,
            "generated": score(on_fake, self.labels[:_JUDGED]),
            "real": score(*self.judged_reals),
            "samples": len(on_fake),
            "real_images": len(self.judged_reals[0]),
        }
        return {train.modality.name: result}

    @functools.cached_property
    def searches(self) -> dict[str, dict[str, variety.Search]]:
        """Per modality, the ways to find an image's nearest training face."""
        result = {}
        for part in self.data.train:
            ways: dict[str, variety.Search] = {
                "pixels": functools.partial(variety.nearest_training_faces, training=part)
            }
            if self.settings.by_identity:
                ways["identity"] = variety.identity_search(part, self.resolution, self.recogniser)
            result[part.modality.name] = ways
        return result

    def memorisation(self) -> Figures:
        result = {}
        for train, test in zip(self.data.train, self.data.test, strict=True):
            name = train.modality.name
            unseen = self.some(reference.strangers(test, [train]), len(self.fakes[name]))
            found = {
                way: _closeness(search, self.fakes[name], unseen)
                for way, search in self.searches[name].items()
            }
            if "identity" in found:
                found["identity"].update(self.recogniser.describe())
            result[name] = {**found.pop("pixels"), "compared_with": len(train), **found}
        return result


def _closeness(search: variety.Search, fakes: np.ndarray, unseen: np.ndarray) -> Figures:
    gaps = search(fakes)[1]
    figures: Figures = {"median": float(np.median(gaps)), "least": float(gaps.min())}
    if len(unseen):
        usual = search(unseen)[1]
        figures["test_median"] = float(np.median(usual))
        figures["too_close"] = float((gaps < np.percentile(usual, 1)).mean())
    return {**figures, "distances": gaps.astype(float).round(4).tolist()}
