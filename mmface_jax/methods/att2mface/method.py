"""Att2MFace's training step: the critic's update, then the generator's (equation 7)."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import optax

from mmface_jax.data.batch import Batch
from mmface_jax.methods.att2mface import losses
from mmface_jax.methods.att2mface.networks import Architecture, Critic, Generator, blend
from mmface_jax.methods.base import Images, Loss, Networks, Outcome, Update
from mmface_jax.methods.gan import Gan, adam_without_momentum, real_images
from mmface_jax.methods.noise import draw
from mmface_jax.nn.resampling import downsample, upsample

_CRITIC_NOISE, _GENERATOR_NOISE, _MIX = range(3)


class Att2MFace(Gan):
    """Di and Patel, "Multimodal Face Synthesis from Visual Attributes"."""

    grows = True
    own_keys = frozenset({
        "label_scale", "generator_norm", "critic_norm", "minibatch_deviation", "learned_fade",
        "fade", "stage_weights", "loss", "penalty", "penalty_weight", "penalty_every",
        "label_weight", "drift", "share_fakes",
    })  # fmt: skip
    generator_type: type[Generator] = Generator
    critic_type: type[Critic] = Critic

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        keys = (field.name for field in dataclasses.fields(Architecture))
        self.architecture = Architecture(**{key: self.config[key] for key in keys})
        shared = (self.architecture, self.schema, self.modalities, self.resolution, self.dtype)
        self.generator, self.critic = self.generator_type(*shared), self.critic_type(*shared)
        self.cost = losses.ADVERSARIAL[self.config["loss"]]

    @property
    def optimiser(self) -> optax.GradientTransformation:
        return adam_without_momentum(self.config["learning_rate"])

    @property
    def updates(self) -> tuple[Update, ...]:
        penalty = Loss(self.penalty, every=self.config["penalty_every"])
        return (
            Update("critic", self.optimiser, (Loss(self.critic_loss), penalty)),
            Update("generator", self.held_back(self.optimiser), (Loss(self.generator_loss),)),
        )

    def critic_loss(self, networks: Networks, batch: Batch, alpha: jax.Array) -> Outcome:
        fake, _ = self.fakes(networks, batch, alpha, _CRITIC_NOISE)
        sides = (self.shown(networks, x, batch) for x in (self.reals(batch, alpha), fake))
        both = [jnp.stack(pair, 1) for pair in zip(*sides, strict=True)]
        scores, logits = self.judge(networks, both, batch, alpha)
        adversarial = losses.expectation(self.cost(scores[:, 0]) + self.cost(-scores[:, 1]))
        labels = losses.classification(self.schema, logits[:, 0], batch.labels)
        drift = losses.expectation(jnp.square(scores[:, 0]))
        total = adversarial + self.config["label_weight"] * labels + self.config["drift"] * drift
        state = dict(self.adapt(networks, scores[:, 0]))
        terms = {"adversarial": adversarial, "labels": labels, "drift": drift}
        return Outcome(total, {**terms, **state.get("augment", {})}, state)

    def penalty(self, networks: Networks, batch: Batch, alpha: jax.Array) -> Outcome:
        def score(images: Images) -> jax.Array:
            return self.judge(networks, self.shown(networks, images, batch), batch, alpha)[0]

        real = self.reals(batch, alpha)
        if self.config["penalty"] == "r1":
            value = losses.r1_penalty(score, real)
        else:
            fake, _ = self.fakes(networks, batch, alpha, _CRITIC_NOISE)
            mix = draw(jax.random.uniform, batch, _MIX, len(real))
            value = losses.gradient_penalty(score, real, fake, mix)
        return Outcome(self.config["penalty_weight"] * value, {"penalty": value})

    def generator_loss(self, networks: Networks, batch: Batch, alpha: jax.Array) -> Outcome:
        stream = _CRITIC_NOISE if self.config["share_fakes"] else _GENERATOR_NOISE
        fake, state = self.fakes(networks, batch, alpha, stream)
        return self.verdict(networks, fake, batch, alpha)._replace(state=state)

    def verdict(self, networks: Networks, fake: Images, batch: Batch, alpha: jax.Array) -> Outcome:
        """What some generated images cost the generator."""
        scores, logits = self.judge(networks, self.shown(networks, fake, batch), batch, alpha)
        adversarial = losses.expectation(self.cost(scores))
        labels = losses.classification(self.schema, logits, batch.wanted[:, None])
        total = adversarial + self.config["label_weight"] * labels
        return Outcome(total, {"adversarial": adversarial, "labels": labels})

    def reals(self, batch: Batch, alpha: jax.Array) -> Images:
        """The real images, as blocky as the fade-in makes the generated ones."""
        if self.architecture.learned_fade or self.resolution == self.architecture.start_resolution:
            return real_images(batch)
        return tuple(blend(upsample(downsample(x)), x, alpha) for x in real_images(batch))

    def judge(self, networks: Networks, images: Any, batch: Batch, alpha: jax.Array) -> Any:
        return self.critic.apply(networks["critic"], images, self.conditions(batch), alpha)

    def shown(self, networks: Networks, images: Images, batch: Batch) -> Images:
        """What the critic gets to see of some images."""
        return images

    def adapt(self, networks: Networks, real_scores: jax.Array) -> Mapping[str, Any]:
        """The critic's new mutable state."""
        return {}
