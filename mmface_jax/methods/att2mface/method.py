"""Att2MFace's training step: the discriminator's update, then the generator's (equation 7)."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Annotated

import jax
import numpy as np
import optax

from mmface_jax.config.schema import ARCHITECTURE, RESOLUTIONS
from mmface_jax.data.batch import Batch
from mmface_jax.data.domain import Modality
from mmface_jax.data.store import Dataset, Part
from mmface_jax.methods.att2mface.networks import Discriminator, Generator
from mmface_jax.methods.base import Images, Loss, Networks, Outcome, Terms, Update
from mmface_jax.methods.gan import adam_without_momentum
from mmface_jax.methods.objective import side_by_side
from mmface_jax.methods.progressive import ProgressiveConfig, ProgressiveGan
from mmface_jax.nn.activation import Normalisation
from mmface_jax.nn.variables import Params

_LIMIT = 400.0  # It begins to apply at about 570 inputs.
_MOMENT_IMAGES, _MOMENT_SIZE = 2000, 32
_PHOTO_DEVIATION, _LEAST_DEVIATION = 0.5, 0.02


@dataclasses.dataclass(frozen=True, kw_only=True)
class Att2MFaceConfig(ProgressiveConfig):
    generator_norm: Annotated[Normalisation, ARCHITECTURE] = "feature"
    critic_norm: Normalisation = "feature"
    minibatch_deviation: bool = False
    standardise: Annotated[bool, ARCHITECTURE] = False
    equalised_rate: bool = True
    tied_start: bool = False


class Att2MFace(ProgressiveGan):
    """Di and Patel, "Multimodal Face Synthesis from Visual Attributes"."""

    config: Att2MFaceConfig

    @property
    def generator(self) -> Generator:
        config = self.config
        return self.network(
            Generator, label_scale=config.label_scale, normalisation=config.generator_norm,
            standardise=config.standardise,
        )  # fmt: skip

    @property
    def discriminator(self) -> Discriminator:
        norm, stddev = self.config.critic_norm, self.config.minibatch_deviation
        return self.network(Discriminator, normalisation=norm, use_minibatch_stddev=stddev)

    @property
    def updates(self) -> tuple[Update, ...]:
        adam = adam_without_momentum(self.config.learning_rate)
        if not self.config.equalised_rate:
            adam = optax.chain(adam, optax.stateless_with_tree_map(_unequalised))
        penalty = Loss(self.penalty, every=self.config.penalty_every)
        return (
            Update("critic", adam, (Loss(self.discriminator_loss), penalty)),
            Update("generator", self.with_warmup(adam), (Loss(self.generator_loss),)),
        )

    def init(self, key: jax.Array) -> Networks:
        networks = super().init(key)
        for network in networks.values() if self.config.tied_start else ():
            _tie_modalities(network["params"], self.modalities)
        return networks

    def discriminator_terms(
        self, networks: Networks, real: Images, fake: Images, batch: Batch, alpha: jax.Array
    ) -> Terms:
        both = self.standardised(networks, side_by_side(real, fake))
        outputs = self.discriminate(networks, both, batch, alpha)
        return self.objective.discriminator_terms(*outputs, batch)

    def generator_terms(
        self, networks: Networks, fake: Images, batch: Batch, alpha: jax.Array
    ) -> Terms:
        outputs = self.discriminate(networks, self.standardised(networks, fake), batch, alpha)
        return self.objective.generator_terms(*outputs, batch)

    def penalty(self, networks: Networks, batch: Batch, alpha: jax.Array) -> Outcome:
        def score(images: Images) -> jax.Array:
            return self.discriminate(networks, images, batch, alpha)[0]

        sides = self.reals(batch, alpha), self.fakes(networks, batch, alpha)[0]
        real, fake = (self.standardised(networks, images) for images in sides)
        return Outcome(self.objective.penalty_terms(score, real, fake, batch))

    def standardised(self, networks: Networks, images: Images) -> Images:
        """Gives every modality a mean of 0 and the contrast of a photo.

        A sketch is almost all white. Left so, its lines barely register with the shared
        discriminator, and the generator learns sketches that are unrelated to its photos.
        """
        if not self.config.standardise:
            return images
        moments = (networks["generator"]["moments"][m.name] for m in self.modalities)
        return tuple((x - mean) / scale for x, (mean, scale) in zip(images, moments, strict=True))

    def data_statistics(self, data: Dataset) -> Networks:
        def moments(part: Part) -> np.ndarray:
            some = slice(None, None, -(-len(part) // _MOMENT_IMAGES))
            pixels = part.images(min(self.config.resolution, _MOMENT_SIZE), some) / 127.5 - 1
            scale = max(pixels.std(), _LEAST_DEVIATION) / _PHOTO_DEVIATION
            return np.array([pixels.mean(), scale], np.float32)

        if not self.config.standardise:
            return {}
        return {"generator": {"moments": {p.modality.name: moments(p) for p in data.train}}}


def _tie_modalities(params: Params, modalities: Sequence[Modality]) -> None:
    """Starts every stretch-in and stretch-out as a copy of the first modality's.

    No loss pairs the modalities. Random stretch-outs read unrelated features of the trunk, which
    then learns an unrelated face for each. Equal ones begin with one face, and training keeps it.
    """
    first, *others = modalities
    for size, layer, other in itertools.product(RESOLUTIONS, ("in", "out"), others):
        if source := params.get(f"stretch_{layer}_{size}_{first.name}"):
            shape = first.channels, other.channels
            mix = np.eye(*shape) if first.channels == other.channels else np.full(shape, 3**-0.5)
            kernel = source["kernel"] @ mix if layer == "out" else mix.T @ source["kernel"]
            params[f"stretch_{layer}_{size}_{other.name}"]["kernel"] = kernel


def _unequalised(change: jax.Array, _: object) -> jax.Array:
    """The step that Adam would take if the kernel were stored at He's scale, and not at 1.

    That step changes a layer's output in proportion to its inputs, which is too much for the
    full-width layers. So theirs is reduced, as in μP (Yang et al., arXiv:2203.03466).
    """
    inputs = math.prod(change.shape[:-1])
    return (
        change * min(math.sqrt(inputs / 2), _LIMIT / math.sqrt(inputs))
        if change.ndim > 1
        else change
    )
