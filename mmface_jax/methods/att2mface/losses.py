"""The terms of Att2MFace's objective (equations 4 to 7), and their non-saturating counterparts.

Scores are [n, modalities]. Each term is a mean over the batch and a sum over modalities.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from mmface_jax.data.conditions import Schema
from mmface_jax.methods.base import Images
from mmface_jax.methods.labels import label_loss

Scorer = Callable[[Images], jax.Array]

ADVERSARIAL: dict[str, Callable[[jax.Array], jax.Array]] = {
    "wgan": jnp.negative,
    "nonsaturating": lambda score: jax.nn.softplus(-score),
}
"""The cost of a score that should be high. Negate a score that should be low."""


def expectation(values: jax.Array) -> jax.Array:
    """Σᵢ E[·]."""
    return values.mean(0).sum()


def _squared_slopes(score: Scorer, images: Images) -> jax.Array:
    gradients = jax.grad(lambda x: score(x).sum())(images)
    return jnp.stack([jnp.square(g).sum((1, 2, 3)) for g in gradients], axis=1)


def gradient_penalty(score: Scorer, real: Images, fake: Images, mix: jax.Array) -> jax.Array:
    """Σᵢ E[(‖∇D_A(xᵢ*)‖₂ − 1)²] of equation 4, with xᵢ* a share `mix[:, i]` of the way to xᵢ."""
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
