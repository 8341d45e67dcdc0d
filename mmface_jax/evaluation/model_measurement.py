"""Adds the metrics that need the model itself, and not only its images."""

import dataclasses
import functools
import itertools
import logging

import jax
import numpy as np

from mmface_jax.data.store import Dataset
from mmface_jax.evaluation import consistency, features, fidelity, matching, reference, variety
from mmface_jax.evaluation.measurement import PAIRS, Figures, Measurement, Settings
from mmface_jax.faces.align import TEMPLATE
from mmface_jax.faces.recognise import SAME_PERSON
from mmface_jax.inference.model import Model
from mmface_jax.nn import runtime
from mmface_jax.nn.variables import to_arrays

log = logging.getLogger(__name__)


class ModelMeasurement(Measurement):
    def __init__(self, model: Model, data: Dataset, settings: Settings, samples: int) -> None:
        self.model = model
        self.latents, labels = model.draw(None, None, samples, settings.seed)
        fakes = model.render(self.latents, model.schema.encode(labels))
        super().__init__(data, settings, fakes, labels)

    @property
    def template(self) -> np.ndarray:
        return np.array(self.model.file.domain.template or TEMPLATE)

    def attributes(self) -> Figures:
        model, seed, name = self.model, self.settings.seed, self.model.modalities[0]
        result = super().attributes()
        if count := len(model.attributes):
            rng, (on_real, known) = np.random.default_rng(seed), self.judged_reals
            labels = np.stack([model.file.pool.complete(rng, row) for row in known])
            latents = model.draw(None, None, len(labels), seed)[0]
            on_copies = self.judge(model.render(latents, model.schema.encode(labels))[name])
            result[name]["mse"] = fidelity.score_error(on_real[:, :count], on_copies[:, :count])
        return result

    def consistency(self) -> Figures:
        model, count = self.model, min(len(self.latents), consistency.GALLERY)
        conditions = model.schema.encode(self.labels[:count])
        untrained, result = _untrained(model).render(self.latents[:count], conditions), {}
        for first, other in itertools.product(self.reals[:1], self.reals[1:]):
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
        embed = features.identities(self.template)

        def same_person(pairs: np.ndarray) -> float | None:
            if not len(pairs):
                return None
            vectors = embed(pairs)
            return float(((vectors[::2] * vectors[1::2]).sum(1) > SAME_PERSON).mean())

        count = min(PAIRS, len(self.latents) // 2)
        twins, result = variety.twins(self.model, count, self.settings.seed), {}
        for part in self.data.train:
            real = variety.real_twins(part, self.resolution, count)
            result[part.modality.name] = {
                "generated": same_person(twins[part.modality.name]),
                "real": same_person(real),
                "pairs": count,
                "real_pairs": len(real) // 2,
            }
        return result

    def memorisation(self) -> Figures:
        self._warn_of_other_data("Copies of faces that are not in this data will not be found.")
        return super().memorisation()

    @functools.cached_property
    def translations(self) -> dict[str, tuple[matching.Protocol, matching.Translation]]:
        """Per probe modality, the held-out people, and their probes in the first modality."""
        gallery, *others = (reference.strangers(part, self.data.train) for part in self.data.test)
        most = self.settings.samples or matching.PROBES
        protocols = {
            part.modality.name: matching.Protocol.of(gallery, part, self.resolution, most)
            for part in others
        }
        return {
            name: (of, matching.translate(self.model, of.probes, name, gallery.modality.name))
            for name, of in protocols.items()
        }

    def matching(self) -> Figures:
        self._warn_of_other_data("If it saw this data's test people, matching will flatter it.")
        embed, lpips, result = self.recogniser.extractor(), features.lpips_distances(), {}
        for name, (protocol, translated) in self.translations.items():
            versions = {"untranslated": protocol.probes, "translated": translated.images}
            result[name] = {
                "to": self.model.modalities[0],
                **matching.score(protocol, versions, embed, lpips),
                "probes": len(protocol.probes),
                "refused": translated.refused,
                "gallery": len(protocol.gallery),
                **self.recogniser.describe(),
            }
        return result

    def _warn_of_other_data(self, consequence: str) -> None:
        trained_on, given = self.model.file.pool.counts.sum(), sum(map(len, self.data.train))
        if trained_on != given:
            log.warning(
                "The model was trained on %d images and this data has %d for training. %s",
                trained_on, given, consequence,
            )  # fmt: skip


def _untrained(model: Model) -> Model:
    variables = runtime.jit(lambda key: model.method.init(key)[model.method.product])(
        jax.random.key(0)
    )
    return Model(dataclasses.replace(model.file, arrays=to_arrays(variables)))
