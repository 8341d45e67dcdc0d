"""Att2MFace's generator and discriminator (Table I)."""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp

from mmface_jax.methods.base import Images
from mmface_jax.methods.progressive import Growing, blend
from mmface_jax.nn.activation import Activate, Normalisation
from mmface_jax.nn.equalised import Conv, Dense, dense_each
from mmface_jax.nn.minibatch_stddev import minibatch_stddev
from mmface_jax.nn.resampling import downsample

CHANNELS = {4: 512, 8: 512, 16: 256, 32: 128, 64: 64, 128: 32, 256: 16}


class Generator(Growing):
    """G(z, y): one shared trunk, then a stretch-out per modality (equation 1).

    Attributes:
        standardise: The stretch-outs produce standardised pixels. The collection "moments" holds
            the mean and the scale that turn them back into each modality's own.
    """

    label_scale: float = 1.0
    normalisation: Normalisation = "feature"
    standardise: bool = False
    training: bool = False

    @nn.compact
    def __call__(
        self, latents: jax.Array, conditions: jax.Array, alpha: jax.Array | float = 1.0
    ) -> Images:
        """[n, latent] and [n, conditions] to float32 [n, size, size, channels] per modality."""
        code = jnp.concatenate([latents, self.label_scale * conditions], -1).astype(self.dtype)
        x = Activate()(Dense(16 * self.scaled(CHANNELS, 4), name="mlp")(code))
        x = previous = self.convolve(x.reshape(len(x), 4, 4, -1), 4, "4")
        for size in self.sizes:
            previous = x
            x = self.convolve(x, size, f"{size}a", upsample=True)
            x = self.convolve(x, size, f"{size}b")
        images = self.to_images(previous, x, alpha)
        if not self.standardise:
            return images
        moments = (self.variable("moments", m.name, jnp.array, [0.0, 1.0]) for m in self.modalities)
        return tuple(m.value[0] + m.value[1] * x for m, x in zip(moments, images, strict=True))

    def convolve(self, x: jax.Array, size: int, name: str, upsample: bool = False) -> jax.Array:
        x = Conv(self.scaled(CHANNELS, size), upsample, name=f"conv_{name}")(x)
        return Activate(self.normalisation, self.training, track=True, name=f"norm_{name}")(x)


class Discriminator(Growing):
    """D: a stretch-in per modality, then one shared trunk under the heads D_A and D_C."""

    normalisation: Normalisation = "feature"
    use_minibatch_stddev: bool = False

    @nn.compact
    def __call__(
        self, images: Sequence[jax.Array], conditions: jax.Array, alpha: jax.Array | float = 1.0
    ) -> tuple[jax.Array, jax.Array]:
        """Scores [n, ..., size, size, channels] per modality. It ignores `conditions`.

        Returns:
            Scores [n, ..., modalities], and logits [n, ..., modalities, conditions + modalities].
        """
        images = [image.astype(self.dtype) for image in images]
        x = self.stretch_in(images)
        for size in reversed(self.sizes):
            x = self.convolve(x, size, f"{size}a")
            x = downsample(self.convolve(x, size // 2, f"{size}b"))
            if size == self.resolution and self.fades:
                old = self.stretch_in([downsample(image) for image in images])
                x = blend(old, x, self.fade_weight(alpha))
        if self.use_minibatch_stddev:
            x = minibatch_stddev(x)
        return self.heads(self.convolve(x, 4, "4").reshape(*x.shape[:-3], -1))

    def convolve(self, x: jax.Array, size: int, name: str) -> jax.Array:
        x = Conv(self.scaled(CHANNELS, size), name=f"conv_{name}")(x)
        return Activate(self.normalisation, name=f"norm_{name}")(x)

    def stretch_in(self, images: Sequence[jax.Array]) -> jax.Array:
        size = images[0].shape[-2]
        names = (f"stretch_in_{size}_{modality.name}" for modality in self.modalities)
        # Modalities get an axis of their own, which keeps each example on its device.
        x = dense_each(dict(zip(names, images, strict=True)), self.scaled(CHANNELS, size))
        return Activate()(x)
