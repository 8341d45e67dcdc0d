"""The `custom` recipe's networks: Att2MFace's shared trunks and growth, in cheaper layers.

The latent and the conditions modulate every layer's channels, as in StyleGAN2 (Karras et al.,
arXiv:1912.04958). The discriminator is a projection discriminator (Miyato and Koyama,
arXiv:1802.05637). It downsamples with space-to-depth before each 3×3 convolution, because
full-resolution convolutions would dominate the step.
"""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp

from mmface_jax.methods.base import Images
from mmface_jax.methods.progressive import Growing, blend
from mmface_jax.nn.activation import Activate
from mmface_jax.nn.equalised import Conv, Dense, Down
from mmface_jax.nn.minibatch_stddev import minibatch_stddev
from mmface_jax.nn.resampling import downsample, space_to_depth

# Most of the work is at small sizes, where a convolution is one large matrix product.
_GENERATOR = {4: 256, 8: 128, 16: 128, 32: 48, 64: 24, 128: 16, 256: 12}
_DISCRIMINATOR = {4: 256, 8: 128, 16: 64, 32: 32, 64: 24, 128: 16}


class Generator(Growing):
    label_scale: float = 1.0
    training: bool = False

    @nn.compact
    def __call__(
        self, latents: jax.Array, conditions: jax.Array, alpha: jax.Array | float = 1.0
    ) -> Images:
        labels = self.label_scale * self.schema.ordered(conditions)
        code = jnp.concatenate([latents, labels], -1).astype(self.dtype)
        x = Dense(16 * self.scaled(_GENERATOR, 4), name="mlp")(code)
        x = previous = Activate("feature")(x.reshape(len(x), 4, 4, -1))
        for size in self.sizes:
            previous = x
            x = self.styled(x, code, size, f"{size}a", upsample=True)
            if size < 64:
                x = self.styled(x, code, size, f"{size}b")
        return self.to_images(previous, x, alpha)

    def styled(
        self, x: jax.Array, code: jax.Array, size: int, name: str, upsample: bool = False
    ) -> jax.Array:
        style = 1 + Dense(x.shape[-1], gain=0.5, name=f"style_{name}")(code)
        conv = Conv(self.scaled(_GENERATOR, size), upsample, name=f"conv_{name}")
        return Activate("feature")(conv(x * style[:, None, None]))


class Discriminator(Growing):
    @nn.compact
    def __call__(
        self, images: Sequence[jax.Array], conditions: jax.Array, alpha: jax.Array | float = 1.0
    ) -> tuple[jax.Array, jax.Array]:
        images = [image.astype(self.dtype) for image in images]
        x = self.stretch_in(images)
        while (size := x.shape[-2] // 2) >= 4:
            channels = self.scaled(_DISCRIMINATOR, size)
            x = Activate()(Dense(channels, name=f"merge_{size}")(space_to_depth(x)))
            if size == self.resolution // 4 and self.fades:
                old = self.stretch_in([downsample(image) for image in images])
                x = blend(old, x, self.fade_weight(alpha))
            x = (x + Activate()(Conv(channels, name=f"conv_{size}")(x))) * 0.5**0.5
        x = minibatch_stddev(x).reshape(*x.shape[:-3], -1)
        x = Activate()(Dense(self.scaled(_DISCRIMINATOR, 4), name="mlp")(x))
        score, logits = self.heads(x)
        if width := self.schema.width:
            seen = Dense(width, gain=width**-0.5, name="project")(x)
            score += jnp.einsum("n...c,nc->n...", seen, self.schema.ordered(conditions))
        return score, logits

    def stretch_in(self, images: Sequence[jax.Array]) -> jax.Array:
        size = images[0].shape[-2]
        channels = self.scaled(_DISCRIMINATOR, size // 2)
        features = [
            Down(channels, name=f"stretch_in_{size}_{modality.name}")(x)
            for modality, x in zip(self.modalities, images, strict=True)
        ]
        return Activate()(jnp.stack(features, axis=-4))
