"""Att2MFace's training step: the critic's update, then the generator's (equation 7)."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import optax

from mmface_jax.data.batch import Batch
from mmface_jax.domain import Domain
from mmface_jax.layers.resampling import downsample, upsample
from mmface_jax.methods.att2mface import losses
from mmface_jax.methods.att2mface.networks import Architecture, Critic, Generator, Images, blend
from mmface_jax.methods.base import Loss, Networks, Outcome, Update

_CRITIC_NOISE, _GENERATOR_NOISE, _MIX = range(3)


def _draw(sample: Callable[..., jax.Array], batch: Batch, stream: int, size: int) -> jax.Array:
    keys = jax.random.wrap_key_data(batch.keys, impl="threefry2x32")
    return jax.vmap(lambda key: sample(jax.random.fold_in(key, stream), (size,)))(keys)


class Att2MFace:
    """Di and Patel, "Multimodal Face Synthesis from Visual Attributes"."""

    product = "generator"

    def __init__(
        self, config: Mapping[str, Any], domain: Domain, resolution: int, dtype: str = "float32"
    ) -> None:
        keys = (field.name for field in dataclasses.fields(Architecture))
        self.architecture = Architecture(**{key: config[key] for key in keys})
        self.latent_size = self.architecture.latent_size
        self.config, self.schema = config, domain.schema
        shared = (self.architecture, domain.modalities, resolution, jnp.dtype(dtype))
        self.generator = Generator(*shared)
        self.critic = Critic(*shared, conditions=domain.schema.width)
        self.cost = losses.ADVERSARIAL[config["loss"]]

    @property
    def updates(self) -> tuple[Update, ...]:
        # This is Adam with β = (0, 0.99), less the momentum buffer that β₁ = 0 never reads.
        adam = optax.rmsprop(
            self.config["learning_rate"], 0.99, eps_in_sqrt=False, bias_correction=True
        )
        penalty = Loss(self.penalty, every=self.config["penalty_every"])
        return (
            Update("critic", adam, (Loss(self.critic_loss), penalty)),
            Update("generator", adam, (Loss(self.generator_loss),)),
        )

    def init(self, key: jax.Array) -> Networks:
        first, second = jax.random.split(key)
        inputs = jnp.zeros((1, self.latent_size)), jnp.zeros((1, self.schema.width))
        images, generator = self.generator.init_with_output(first, *inputs)
        return {"generator": dict(generator), "critic": dict(self.critic.init(second, images))}

    def critic_loss(self, networks: Networks, batch: Batch, alpha: jax.Array) -> Outcome:
        fake, _ = self.fakes(networks, batch, alpha, _CRITIC_NOISE)
        both = [jnp.stack(pair, 1) for pair in zip(self.reals(batch, alpha), fake, strict=True)]
        scores, logits = self.judge(networks, both, alpha)
        adversarial = losses.expectation(self.cost(scores[:, 0]) + self.cost(-scores[:, 1]))
        labels = losses.classification(self.schema, logits[:, 0], batch.labels)
        drift = losses.expectation(jnp.square(scores[:, 0]))
        total = adversarial + self.config["label_weight"] * labels + self.config["drift"] * drift
        return Outcome(total, {"adversarial": adversarial, "labels": labels, "drift": drift})

    def penalty(self, networks: Networks, batch: Batch, alpha: jax.Array) -> Outcome:
        def score(images: Images) -> jax.Array:
            return self.judge(networks, images, alpha)[0]

        real = self.reals(batch, alpha)
        if self.config["penalty"] == "r1":
            value = losses.r1_penalty(score, real)
        else:
            fake, _ = self.fakes(networks, batch, alpha, _CRITIC_NOISE)
            mix = _draw(jax.random.uniform, batch, _MIX, len(real))
            value = losses.gradient_penalty(score, real, fake, mix)
        return Outcome(self.config["penalty_weight"] * value, {"penalty": value})

    def generator_loss(self, networks: Networks, batch: Batch, alpha: jax.Array) -> Outcome:
        # With the critic's noise this repeats an earlier computation, which XLA then runs once.
        stream = _CRITIC_NOISE if self.config["share_fakes"] else _GENERATOR_NOISE
        fake, state = self.fakes(networks, batch, alpha, stream)
        scores, logits = self.judge(networks, fake, alpha)
        adversarial = losses.expectation(self.cost(scores))
        labels = losses.classification(self.schema, logits, batch.wanted[:, None])
        total = adversarial + self.config["label_weight"] * labels
        return Outcome(total, {"adversarial": adversarial, "labels": labels}, state)

    def reals(self, batch: Batch, alpha: jax.Array) -> Images:
        """The real images, as blocky as the fade-in makes the generated ones."""
        images = tuple(image.astype(jnp.float32) / 127.5 - 1 for image in batch.images)
        if self.architecture.learned_fade or not self.generator.fades:
            return images
        return tuple(blend(upsample(downsample(x)), x, alpha) for x in images)

    def fakes(self, networks: Networks, batch: Batch, alpha: jax.Array, stream: int) -> Any:
        """The generated images, and the generator's new batch statistics."""
        noise = _draw(jax.random.normal, batch, stream, self.latent_size)
        conditions = self.schema.encode(jnp.asarray(batch.wanted))
        return self.generator.clone(training=True).apply(
            networks["generator"], noise, conditions, alpha, mutable=["batch_stats"]
        )

    def judge(self, networks: Networks, images: Any, alpha: jax.Array) -> Any:
        return self.critic.apply(networks["critic"], images, alpha)
