"""Att2MFace's generator and critic (Table I).

Layers are named after their resolution, so a larger network's parameters extend a smaller one's.
"""

import dataclasses
from collections.abc import Mapping, Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp

from mmface_jax.data.conditions import Schema
from mmface_jax.data.domain import Modality
from mmface_jax.methods.base import Images
from mmface_jax.nn.activation import Activate
from mmface_jax.nn.deviation import append_deviation
from mmface_jax.nn.equalised import Conv, Dense
from mmface_jax.nn.resampling import downsample, upsample

CHANNELS = {4: 512, 8: 512, 16: 256, 32: 128, 64: 64, 128: 32, 256: 16}


@dataclasses.dataclass(frozen=True)
class Architecture:
    """The config keys that shape the networks."""

    width: float
    start_resolution: int
    latent_size: int
    label_scale: float
    generator_norm: str
    critic_norm: str
    minibatch_deviation: bool
    learned_fade: bool

    def channels(self, size: int, table: Mapping[int, int] = CHANNELS) -> int:
        return max(8, int(table[size] * self.width))


class _Growing(nn.Module):
    """What the two networks share: a size, and a newest block that fades in."""

    architecture: Architecture
    schema: Schema
    modalities: tuple[Modality, ...]
    resolution: int
    dtype: jnp.dtype = jnp.dtype("float32")

    @property
    def sizes(self) -> list[int]:
        """The sizes above 4×4, each of which has a block of two convolutions."""
        return [size for size in CHANNELS if 4 < size <= self.resolution]

    @property
    def fades(self) -> bool:
        return self.resolution > self.architecture.start_resolution

    def fade_weight(self, scheduled: jax.Array | float) -> jax.Array:
        if not self.architecture.learned_fade:
            return jnp.asarray(scheduled, jnp.float32)
        alpha = self.param(f"alpha_{self.resolution}", nn.initializers.zeros, ())
        # The gradient passes through the clip, or α could never come back from a bound.
        return alpha + jax.lax.stop_gradient(alpha.clip(0, 1) - alpha)


def blend(old: jax.Array, new: jax.Array, alpha: jax.Array) -> jax.Array:
    alpha = alpha.astype(new.dtype)
    return (1 - alpha) * old + alpha * new


class Generator(_Growing):
    """G(z, y): one trunk, then a stretch-out per modality (equation 1)."""

    training: bool = False

    @nn.compact
    def __call__(
        self, noise: jax.Array, conditions: jax.Array, alpha: jax.Array | float = 1.0
    ) -> Images:
        """[n, latent] and [n, conditions] to float32 [n, size, size, channels] per modality."""
        shape = self.architecture
        code = jnp.concatenate([noise, shape.label_scale * conditions], -1).astype(self.dtype)
        x = Activate()(Dense(16 * shape.channels(4), name="mlp")(code))
        x = previous = self.convolve(x.reshape(len(x), 4, 4, -1), 4, "4")
        for size in self.sizes:
            previous = x
            x = self.convolve(x, size, f"{size}a", upsample=True)
            x = self.convolve(x, size, f"{size}b")
        return self.faded(previous, x, alpha)

    def faded(self, previous: jax.Array, x: jax.Array, alpha: jax.Array | float) -> Images:
        """The images of the last block's features, blended with those of the block before."""
        images = self.stretch_out(x)
        if not self.fades:
            return images
        weight = self.fade_weight(alpha)
        pairs = zip(self.stretch_out(previous), images, strict=True)
        return tuple(blend(upsample(old), new, weight) for old, new in pairs)

    def convolve(self, x: jax.Array, size: int, name: str, upsample: bool = False) -> jax.Array:
        x = Conv(self.architecture.channels(size), upsample, name=f"conv_{name}")(x)
        kind = self.architecture.generator_norm
        return Activate(kind, self.training, track=True, name=f"norm_{name}")(x)

    def stretch_out(self, x: jax.Array) -> Images:
        heads = (
            Dense(modality.channels, gain=1.0, name=f"stretch_out_{x.shape[-2]}_{modality.name}")
            for modality in self.modalities
        )
        return tuple(head(x).astype(jnp.float32) for head in heads)


class Critic(_Growing):
    """D: a stretch-in per modality, then one trunk under the heads D_A and D_C."""

    @nn.compact
    def __call__(
        self, images: Sequence[jax.Array], conditions: jax.Array, alpha: jax.Array | float = 1.0
    ) -> tuple[jax.Array, jax.Array]:
        """Judges [n, ..., size, size, channels] per modality. It ignores `conditions`.

        Returns:
            Scores [n, ..., modalities], and logits [n, ..., modalities, conditions + modalities].
        """
        shape = self.architecture
        images = [image.astype(self.dtype) for image in images]
        x = self.stretch_in(images)
        for size in reversed(self.sizes):
            x = self.convolve(x, size, f"{size}a")
            x = downsample(self.convolve(x, size // 2, f"{size}b"))
            if size == self.resolution and self.fades:
                old = self.stretch_in([downsample(image) for image in images])
                x = blend(old, x, self.fade_weight(alpha))
        if shape.minibatch_deviation:
            x = append_deviation(x)
        return self.heads(self.convolve(x, 4, "4").reshape(*x.shape[:-3], -1))

    def heads(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        score = Dense(1, gain=1.0, name="authenticate")(x)[..., 0]
        logits = Dense(self.schema.width + len(self.modalities), gain=1.0, name="estimate")(x)
        return score.astype(jnp.float32), logits.astype(jnp.float32)

    def convolve(self, x: jax.Array, size: int, name: str) -> jax.Array:
        x = Conv(self.architecture.channels(size), name=f"conv_{name}")(x)
        return Activate(self.architecture.critic_norm, name=f"norm_{name}")(x)

    def stretch_in(self, images: Sequence[jax.Array]) -> jax.Array:
        size = images[0].shape[-2]
        features = [
            Dense(self.architecture.channels(size), name=f"stretch_in_{size}_{modality.name}")(x)
            for modality, x in zip(self.modalities, images, strict=True)
        ]
        # A new axis, not a longer batch: that keeps each example on its own device.
        return Activate()(jnp.stack(features, axis=-4))
