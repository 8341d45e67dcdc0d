"""Computes each metric for one model on one data set."""

import dataclasses
import functools
import itertools
import logging
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from mmface_jax.data.store import Dataset, Part
from mmface_jax.evaluation import consistency, distances, features, fidelity, reference, variety
from mmface_jax.evaluation.judge import trained_judge
from mmface_jax.faces.align import TEMPLATE
from mmface_jax.faces.recognise import SAME_PERSON
from mmface_jax.inference.generator import Pictures
from mmface_jax.inference.model import Model
from mmface_jax.nn import runtime
from mmface_jax.nn.variables import to_arrays

log = logging.getLogger(__name__)

Figures = dict[str, Any]
_PAIRS = 1000
_JUDGED = 5000


@dataclasses.dataclass
class Measurement:
    """One method per metric.

    Attributes:
        reals: Per modality, the faces that FID compares with.
        samples: How many faces to generate. No metric uses more.
    """

    model: Model
    data: Dataset
    reals: Sequence[Part]
    samples: int
    seed: int
    inception: features.InceptionChoice
    judge: str

    @functools.cached_property
    def inputs(self) -> tuple[np.ndarray, np.ndarray]:
        return self.model.draw(None, None, self.samples, self.seed)

    @functools.cached_property
    def fakes(self) -> Pictures:
        return self.model.render(self.inputs[0], self.model.schema.encode(self.inputs[1]))

    @functools.cached_property
    def neighbours(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        return {
            part.modality.name: variety.nearest_training_faces(self.fakes[part.modality.name], part)
            for part in self.data.train
        }

    def fid(self) -> Figures:
        extract, result = self.inception.extractor(), {}
        for part in self.reals:
            images = part.images(self.model.resolution, reference.some(part, self.samples))
            real = reference.cached_features(images, self.inception, extract)
            fake = extract(self.fakes[part.modality.name])
            precision, recall = distances.precision_recall(real, fake)
            result[part.modality.name] = {
                "fid": distances.frechet(real, fake),
                "kid": distances.kernel_distance(real, fake),
                "precision": precision,
                "recall": recall,
                "samples": len(fake),
                "real_images": len(real),
                **self.inception.describe(),
            }
        return result

    def lpips(self) -> Figures:
        measure, result = features.lpips_distances(), {}
        for part in self.reals:
            fake = self.fakes[part.modality.name][: 2 * _PAIRS]
            real = part.images(self.model.resolution, reference.some(part, len(fake)))
            result[part.modality.name] = {
                "generated": float(measure(fake).mean()),
                "real": float(measure(real).mean()),
                "samples": len(fake),
            }
        return result

    def attributes(self) -> Figures:
        model, schema, test = self.model, self.model.schema, self.data.test[0]
        judge, name = trained_judge(self.data, model.resolution, self.judge), test.modality.name
        chosen = reference.some(test, _JUDGED)
        on_real = judge(test.images(model.resolution, chosen))
        on_fake = judge(self.fakes[name][:_JUDGED])
        score = functools.partial(fidelity.accuracies, schema, training=self.data.train[0].labels)
        result = {
            "judge": self.judge,
            "generated": score(on_fake, self.inputs[1][:_JUDGED]),
            "real": score(on_real, test.labels[chosen]),
            "samples": len(on_fake),
            "real_images": len(on_real),
        }
        if count := len(schema.attributes):
            rng = np.random.default_rng(self.seed)
            labels = np.stack([model.file.pool.complete(rng, row) for row in test.labels[chosen]])
            latents = model.draw(None, None, len(labels), self.seed)[0]
            on_copies = judge(model.render(latents, schema.encode(labels))[name])
            result["mse"] = fidelity.score_error(on_real[:, :count], on_copies[:, :count])
        return {name: result}

    def consistency(self) -> Figures:
        model, count = self.model, min(self.samples, consistency.GALLERY)
        latents, labels = (x[:count] for x in self.inputs)
        untrained = _untrained(model).render(latents, model.schema.encode(labels))
        result = {}
        for first, other in itertools.product(self.data.train[:1], self.data.train[1:]):
            names = first.modality.name, other.modality.name
            pairs = [x[:count] for x in consistency.real_pairs(first, other, model.resolution)]
            result[names[1]] = {
                "from": names[0],
                "generated": consistency.rank_one(*(self.fakes[name][:count] for name in names)),
                "untrained": consistency.rank_one(*(untrained[name] for name in names)),
                "real": consistency.rank_one(*pairs) if len(pairs[0]) > 1 else None,
                "gallery": count,
                "real_gallery": len(pairs[0]),
            }
        return result

    def identity(self) -> Figures:
        embed = features.identities(np.array(self.model.file.domain.template or TEMPLATE))

        def same_person(pairs: np.ndarray) -> float | None:
            if not len(pairs):
                return None
            vectors = embed(pairs)
            return float(((vectors[::2] * vectors[1::2]).sum(1) > SAME_PERSON).mean())

        count = min(_PAIRS, self.samples // 2)
        twins, result = variety.twins(self.model, count, self.seed), {}
        for part in self.data.train:
            real = variety.real_twins(part, self.model.resolution, count)
            result[part.modality.name] = {
                "generated": same_person(twins[part.modality.name]),
                "real": same_person(real),
                "pairs": count,
                "real_pairs": len(real) // 2,
            }
        return result

    def memorisation(self) -> Figures:
        trained_on, given = self.model.file.pool.counts.sum(), sum(map(len, self.data.train))
        if trained_on != given:
            log.warning(
                "The model was trained on %d images and this data has %d for training. Copies "
                "of faces that are not in this data will not be found.",
                trained_on,
                given,
            )
        result = {}
        for train, test in zip(self.data.train, self.data.test, strict=True):
            gaps = self.neighbours[train.modality.name][1]
            figures: Figures = {"median": float(np.median(gaps)), "least": float(gaps.min())}
            if len(test):
                unseen = test.images(self.model.resolution, reference.some(test, self.samples))
                usual = variety.nearest_training_faces(unseen, train)[1]
                figures["test_median"] = float(np.median(usual))
                figures["too_close"] = float((gaps < np.percentile(usual, 1)).mean())
            figures.update(compared_with=len(train), distances=gaps.round(4).tolist())
            result[train.modality.name] = figures
        return result


def _untrained(model: Model) -> Model:
    variables = runtime.jit(lambda key: model.method.init(key)[model.method.product])(
        jax.random.key(0)
    )
    return Model(dataclasses.replace(model.file, arrays=to_arrays(variables)))
