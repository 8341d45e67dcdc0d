"""Adaptive discriminator augmentation, or ADA (Karras et al., arXiv:2006.06676)."""

import jax
import jax.numpy as jnp

from mmface_jax.data.batch import Batch
from mmface_jax.methods.base import Images
from mmface_jax.methods.noise import draw
from mmface_jax.nn import augment
from mmface_jax.nn.variables import Variables

_TARGET_SIGN = 0.6
_IMAGES_TO_FULL_PROBABILITY = 20_000
_STREAM = 10


def initial_state() -> Variables:
    """The augmentation's probability, which is kept among the discriminator's variables."""
    return {"augment": {"chance": jnp.zeros(())}}


def augmented(state: Variables, images: Images, batch: Batch) -> Images:
    draws = draw(jax.random.uniform, batch, _STREAM, augment.DRAWS)
    return tuple(augment.augment(x, draws, state["augment"]["chance"]) for x in images)


def update_ada(state: Variables, real_sign: jax.Array, batch_size: int) -> Variables:
    """Raises the probability while the mean sign of the real scores shows overfitting."""
    step = batch_size / _IMAGES_TO_FULL_PROBABILITY * jnp.sign(real_sign - _TARGET_SIGN)
    return {"augment": {"chance": (state["augment"]["chance"] + step).clip(0, 0.9)}}
