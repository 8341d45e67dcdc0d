"""Att2MFace's objective (equations 4 to 7), with a non-saturating loss and R1 as alternatives.

Scores are [n, modalities]. Each term is a mean over the batch and a sum over the modalities.
"""

import dataclasses
from collections.abc import Callable
from typing import Literal

import jax
import jax.numpy as jnp

from mmface_jax.config.schema import Count, GanConfig, Weight
from mmface_jax.data.batch import Batch
from mmface_jax.data.conditions import Schema
from mmface_jax.methods.base import Images, Term, Terms
from mmface_jax.methods.labels import label_loss
from mmface_jax.methods.noise import draw

Scorer = Callable[[Images], jax.Array]
_MIX_STREAM = 2


@dataclasses.dataclass(frozen=True, kw_only=True)
class ObjectiveConfig(GanConfig):
    loss: Literal["wgan", "nonsaturating"] = "wgan"
    penalty: Literal["gp", "r1"] = "gp"
    penalty_weight: Weight = 10.0
    penalty_every: Count = 1
    label_weight: Weight = 1.0
    drift: Weight = 1e-3
    share_fakes: bool = False


@dataclasses.dataclass(frozen=True)
class Objective:
    """Turns a discriminator's scores and label logits into loss terms."""

    config: ObjectiveConfig
    schema: Schema

    def cost(self, scores: jax.Array) -> jax.Array:
        """The adversarial loss of scores that should be high. Negate those that should be low."""
        return -scores if self.config.loss == "wgan" else jax.nn.softplus(-scores)

    def discriminator_terms(self, scores: jax.Array, logits: jax.Array, batch: Batch) -> Terms:
        """L_D of equation 7 without its penalty, from the outputs for `side_by_side` images."""
        real, fake = scores[:, 0], scores[:, 1]
        labels = classification(self.schema, logits[:, 0], jnp.asarray(batch.labels))
        return {
            "adversarial": Term(expectation(self.cost(real) + self.cost(-fake))),
            "labels": Term(labels, self.config.label_weight),
            "drift": Term(expectation(jnp.square(real)), self.config.drift),
        }

    def generator_terms(self, scores: jax.Array, logits: jax.Array, batch: Batch) -> Terms:
        """The generator's adversarial and classification losses (equation 7)."""
        labels = classification(self.schema, logits, jnp.asarray(batch.wanted)[:, None])
        return {
            "adversarial": Term(expectation(self.cost(scores))),
            "labels": Term(labels, self.config.label_weight),
        }

    def penalty_terms(self, score: Scorer, real: Images, fake: Images, batch: Batch) -> Terms:
        if self.config.penalty == "r1":
            value = r1_penalty(score, real)
        else:
            mix = draw(jax.random.uniform, batch, _MIX_STREAM, len(real))
            value = gradient_penalty(score, real, fake, mix)
        return {"penalty": Term(value, self.config.penalty_weight)}


def side_by_side(real: Images, fake: Images) -> Images:
    """[n, 2, size, size, channels] per modality, so that one discriminator pass scores both."""
    return tuple(jnp.stack(pair, 1) for pair in zip(real, fake, strict=True))


def expectation(values: jax.Array) -> jax.Array:
    """Σᵢ E[·]."""
    return values.mean(0).sum()


def _squared_slopes(score: Scorer, images: Images) -> jax.Array:
    gradients = jax.grad(lambda x: score(x).sum())(images)
    return jnp.stack([jnp.square(g).sum((1, 2, 3)) for g in gradients], axis=1)


def gradient_penalty(score: Scorer, real: Images, fake: Images, mix: jax.Array) -> jax.Array:
    """WGAN-GP's Σᵢ E[(‖∇D_A(xᵢ*)‖₂ − 1)²], where xᵢ* = mixᵢ·real + (1 − mixᵢ)·fake."""
    shares = mix.T[..., None, None, None]
    between = tuple(t * x + (1 - t) * y for t, x, y in zip(shares, real, fake, strict=True))
    norms = jnp.sqrt(_squared_slopes(score, between) + 1e-12)
    return expectation(jnp.square(norms - 1))


def r1_penalty(score: Scorer, real: Images) -> jax.Array:
    """Σᵢ E[‖∇D_A(xᵢ)‖²] (Mescheder et al., arXiv:1801.04406)."""
    return expectation(_squared_slopes(score, real))


def classification(schema: Schema, logits: jax.Array, labels: jax.Array) -> jax.Array:
    """Σᵢ E[−log P(D_C(xᵢ) = yᵢ)] of equations 5 and 6, where yᵢ ends with the modality i."""
    conditions, modality = jnp.split(logits, [schema.width], axis=-1)
    own_modality = jax.nn.log_softmax(modality).diagonal(axis1=1, axis2=2)
    return expectation(label_loss(schema, conditions, labels) - own_modality)
