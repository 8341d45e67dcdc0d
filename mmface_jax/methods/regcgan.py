"""RegCGAN: one DCGAN that is given the modality, with penalties that keep its pairs alike."""

import itertools
from collections.abc import Hashable, Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp

from mmface_jax.data.batch import Batch
from mmface_jax.data.domain import Domain
from mmface_jax.methods.base import Images, Networks, Term, Terms
from mmface_jax.methods.cogan import CoGan
from mmface_jax.methods.colour import as_colour, as_modality
from mmface_jax.methods.dcgan import networks
from mmface_jax.methods.dcgan.method import Side
from mmface_jax.methods.dcgan.networks import Outputs, Strided, interleave, with_planes
from mmface_jax.nn.activation import leaky_relu


def _modality_labels(rows: int, modalities: int) -> jax.Array:
    """The one-hot modality of each row of an interleaved batch."""
    return jax.nn.one_hot(jnp.arange(rows) % modalities, modalities)


def pair_penalty(features: jax.Array) -> jax.Array:
    """½‖hᵢ − hⱼ‖² of [n, modalities, features], summed over pairs i < j, per image."""
    pairs = itertools.combinations(jnp.unstack(features.astype(jnp.float32), axis=1), 2)
    total = sum((jnp.square(a - b).sum(-1).mean() for a, b in pairs), jnp.zeros(()))
    return total / 2 / features.shape[1]


class Generator(networks.Generator):
    """The same z runs under every modality's label, which each layer is given."""

    @nn.compact
    def __call__(
        self, latents: jax.Array, conditions: jax.Array, alpha: jax.Array | float = 1.0
    ) -> Images:
        count = len(self.modalities)
        code = jnp.hstack([latents, conditions]).repeat(count, axis=0)
        x = self.trunk(jnp.hstack([code, _modality_labels(len(code), count)]))
        x = jnp.tanh(Strided(3, up=True, name="out")(x)).astype(jnp.float32)
        images = jnp.unstack(x.reshape(len(latents), -1, *x.shape[1:]), axis=1)
        return tuple(map(as_modality, images, self.modalities))

    def with_labels(self, x: jax.Array) -> jax.Array:
        self.sow("intermediates", "layers", x)
        return with_planes(x, _modality_labels(len(x), len(self.modalities)))


class Discriminator(networks.Discriminator):
    def first_layer(self, images: Sequence[jax.Array], conditions: jax.Array) -> jax.Array:
        x = interleave([as_colour(image) for image in images])
        x = with_planes(x, _modality_labels(len(x), len(images)))
        return leaky_relu(Strided(self.channels(self.sizes[-1]), name="in")(x))


class RegCGan(CoGan):
    """Mao and Li, "Unpaired Multi-Domain Image Generation via Regularized Conditional GANs".

    It is arXiv:1805.02456, with the same auxiliary classifier as our CoGAN.
    """

    generator_type, discriminator_type = Generator, Discriminator

    def cost(self, scores: jax.Array, side: Side) -> jax.Array:
        """The least-squares loss, with its authors' targets."""
        return jnp.square(scores - {"real": 1, "fake": -1, "generator": 0}[side]).mean() / 2

    def terms_of(self, on_real: Outputs, on_fake: Outputs, batch: Batch) -> Terms:
        pairs = Term(pair_penalty(on_fake.features), 0.004)
        return super().terms_of(on_real, on_fake, batch) | {"last_pair": pairs}

    def generator_terms(
        self, networks: Networks, fake: Images, batch: Batch, alpha: jax.Array
    ) -> Terms:
        pairs = Term(pair_penalty(self.first_activations(networks, batch)), 0.1)
        return super().generator_terms(networks, fake, batch, alpha) | {"first_pair": pairs}

    def first_activations(self, networks: Networks, batch: Batch) -> jax.Array:
        """The output of the generator's first layer, as [n, modalities, features]."""
        latents, generator = self.latents(batch), self.generator.clone(training=True)
        _, state = generator.apply(
            networks["generator"], latents, self.conditions(batch), mutable=True
        )
        first: jax.Array = state["intermediates"]["layers"][0]
        return first.reshape(len(latents), len(self.modalities), -1)

    def label_inputs(self, layer: str, domain: Domain) -> list[Hashable]:
        modalities = [("modality", name) for name in domain.names]
        return [*super().label_inputs(layer, domain), *modalities]
