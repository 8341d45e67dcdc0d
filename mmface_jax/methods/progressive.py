"""Progressive growing of a multimodal GAN (Karras et al., arXiv:1710.10196).

Layers are named after their resolution, so a larger network's parameters extend a smaller one's.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Annotated, TypeVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from mmface_jax.config.schema import ARCHITECTURE, RESOLUTIONS, Weight
from mmface_jax.data.batch import Batch
from mmface_jax.data.conditions import Schema
from mmface_jax.data.domain import Modality
from mmface_jax.methods.base import Images, Networks
from mmface_jax.methods.gan import Gan, real_images
from mmface_jax.methods.objective import Objective, ObjectiveConfig
from mmface_jax.nn.equalised import Dense
from mmface_jax.nn.resampling import downsample, upsample


@dataclasses.dataclass(frozen=True, kw_only=True)
class ProgressiveConfig(ObjectiveConfig):
    label_scale: Annotated[Weight, ARCHITECTURE] = 1.0
    learned_fade: bool = False


def blend(old: jax.Array, new: jax.Array, alpha: jax.Array) -> jax.Array:
    alpha = alpha.astype(new.dtype)
    return (1 - alpha) * old + alpha * new


class Growing(nn.Module):
    """A generator or discriminator at one resolution, whose newest block may be fading in."""

    width: float
    schema: Schema
    modalities: tuple[Modality, ...]
    resolution: int
    dtype: jnp.dtype
    fades: bool = False
    learned_fade: bool = False

    @property
    def sizes(self) -> list[int]:
        """The sizes above 4×4, each of which has a block."""
        return [size for size in RESOLUTIONS if 4 < size <= self.resolution]

    def scaled(self, channels: Mapping[int, int], size: int) -> int:
        return max(8, int(channels[size] * self.width))

    def fade_weight(self, scheduled: jax.Array | float) -> jax.Array:
        if not self.learned_fade:
            return jnp.asarray(scheduled, jnp.float32)
        alpha: jax.Array = self.param(f"alpha_{self.resolution}", nn.initializers.zeros, ())
        # The gradient passes through the clip, or α could never come back from a bound.
        return alpha + jnp.asarray(jax.lax.stop_gradient(alpha.clip(0, 1) - alpha))

    def to_images(self, previous: jax.Array, x: jax.Array, alpha: jax.Array | float) -> Images:
        """The images of the last block's features, blended with those of the block before."""
        images = self.stretch_out(x)
        if not self.fades:
            return images
        weight = self.fade_weight(alpha)
        pairs = zip(self.stretch_out(previous), images, strict=True)
        return tuple(blend(upsample(old), new, weight) for old, new in pairs)

    def stretch_out(self, x: jax.Array) -> Images:
        """A 1×1 convolution per modality, from the shared features to an image."""
        heads = (
            Dense(modality.channels, gain=1.0, name=f"stretch_out_{x.shape[-2]}_{modality.name}")
            for modality in self.modalities
        )
        return tuple(head(x).astype(jnp.float32) for head in heads)

    def heads(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        """D_A's score, and D_C's logits for the conditions and then the modality."""
        score = Dense(1, gain=1.0, name="authenticate")(x)[..., 0]
        logits = Dense(self.schema.width + len(self.modalities), gain=1.0, name="estimate")(x)
        return score.astype(jnp.float32), logits.astype(jnp.float32)


Network = TypeVar("Network", bound=Growing)


class ProgressiveGan(Gan):
    """A GAN of `Growing` networks that is trained on `Objective`."""

    config: ProgressiveConfig
    grows = True

    @property
    def objective(self) -> Objective:
        return Objective(self.config, self.schema)

    @property
    def generator_stream(self) -> int:
        return 0 if self.config.share_fakes else 1

    @property
    def fades(self) -> bool:
        return self.resolution > self.config.start_resolution

    def network(self, kind: Callable[..., Network], **fields: object) -> Network:
        shared = self.config.width, self.schema, self.modalities, self.resolution, self.dtype
        return kind(*shared, self.fades, self.config.learned_fade, **fields)

    def discriminate(
        self, networks: Networks, images: Images, batch: Batch, alpha: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """The discriminator's scores and its label logits."""
        scores, logits = self.discriminator.apply(
            networks["critic"], images, self.conditions(batch), alpha
        )
        return scores, jnp.asarray(logits)

    def reals(self, batch: Batch, alpha: jax.Array) -> Images:
        """The real images, blended with their lower resolution as the generated ones are."""
        if self.config.learned_fade or not self.fades:
            return real_images(batch)
        return tuple(blend(upsample(downsample(x)), x, alpha) for x in real_images(batch))
