"""RegCGAN: one DCGAN that is told the modality, with penalties that keep its pairs alike."""

import itertools
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from mmface_jax.data.batch import Batch
from mmface_jax.methods.base import Images, Networks
from mmface_jax.methods.colour import as_colour, as_modality
from mmface_jax.methods.dcgan import Dcgan, networks
from mmface_jax.methods.dcgan.networks import Judgement, Strided, interleave, with_planes
from mmface_jax.nn.activation import leaky_relu


def _modality_labels(rows: int, modalities: int) -> jax.Array:
    """One-hot, for an interleaved batch."""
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
        self, noise: jax.Array, conditions: jax.Array, alpha: jax.Array | float = 1.0
    ) -> Images:
        count = len(self.modalities)
        code = jnp.hstack([noise, conditions]).repeat(count, axis=0)
        x = self.trunk(jnp.hstack([code, _modality_labels(len(code), count)]))
        x = jnp.tanh(Strided(3, up=True, name="out")(x)).astype(jnp.float32)
        images = jnp.unstack(x.reshape(len(noise), -1, *x.shape[1:]), axis=1)
        return tuple(map(as_modality, images, self.modalities))

    def told(self, x: jax.Array) -> jax.Array:
        self.sow("intermediates", "layers", x)
        return with_planes(x, _modality_labels(len(x), len(self.modalities)))


class Critic(networks.Critic):
    def first(self, images: Sequence[jax.Array], conditions: jax.Array) -> jax.Array:
        x = interleave([as_colour(image) for image in images])
        x = with_planes(x, _modality_labels(len(x), len(images)))
        return leaky_relu(Strided(self.channels(self.sizes[-1]), name="in")(x))


class RegCGan(Dcgan):
    """Mao and Li, "Unpaired Multi-Domain Image Generation via Regularized Conditional GANs".

    It is arXiv:1805.02456.
    """

    generator_type, critic_type = Generator, Critic

    @property
    def weights(self) -> dict[str, float]:
        return {**super().weights, "first_pair": 0.1, "last_pair": 0.004}

    def cost(self, scores: jax.Array, side: str) -> jax.Array:
        """Least squares, with its authors' targets."""
        return jnp.square(scores - {"real": 1, "fake": -1, "generator": 0}[side]).mean() / 2

    def critic_terms(self, fake: Judgement) -> dict[str, jax.Array]:
        return {"last_pair": pair_penalty(fake.features)}

    def generator_terms(self, networks: Networks, batch: Batch) -> dict[str, jax.Array]:
        return {"first_pair": pair_penalty(self.first_layer(networks, batch))}

    def first_layer(self, networks: Networks, batch: Batch) -> jax.Array:
        """Its activations, as [n, modalities, features]."""
        noise, generator = self.noise(batch), self.generator.clone(training=True)
        outputs: Any = generator.apply(
            networks["generator"], noise, self.conditions(batch), mutable=True
        )
        return outputs[1]["intermediates"]["layers"][0].reshape(
            len(noise), len(self.modalities), -1
        )
