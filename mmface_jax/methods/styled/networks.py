"""One trunk, a stretch-out and a stretch-in per modality, and growth, in cheaper layers.

The latent and the conditions scale every layer's channels (Karras et al., arXiv:1912.04958), and
the critic scores an image together with its conditions (Miyato and Koyama, arXiv:1802.05637).
"""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp

from mmface_jax.methods.att2mface import networks
from mmface_jax.methods.att2mface.networks import blend
from mmface_jax.methods.base import Images
from mmface_jax.nn.activation import Activate
from mmface_jax.nn.deviation import append_deviation
from mmface_jax.nn.equalised import Conv, Dense, Down
from mmface_jax.nn.resampling import downsample, fold_pixels

# Most of the work is at small sizes, where a convolution is one large matrix product.
_GENERATOR = {4: 256, 8: 128, 16: 128, 32: 48, 64: 24, 128: 16, 256: 12}
_CRITIC = {4: 256, 8: 128, 16: 64, 32: 32, 64: 24, 128: 16}


class Generator(networks.Generator):
    @nn.compact
    def __call__(
        self, noise: jax.Array, conditions: jax.Array, alpha: jax.Array | float = 1.0
    ) -> Images:
        shape = self.architecture
        labels = shape.label_scale * self.schema.ordered(conditions)
        code = jnp.concatenate([noise, labels], -1).astype(self.dtype)
        x = Dense(16 * shape.channels(4, _GENERATOR), name="mlp")(code)
        x = previous = Activate("feature")(x.reshape(len(x), 4, 4, -1))
        for size in self.sizes:
            previous = x
            x = self.styled(x, code, size, f"{size}a", upsample=True)
            if size < 64:
                x = self.styled(x, code, size, f"{size}b")
        return self.faded(previous, x, alpha)

    def styled(
        self, x: jax.Array, code: jax.Array, size: int, name: str, upsample: bool = False
    ) -> jax.Array:
        style = 1 + Dense(x.shape[-1], gain=0.5, name=f"style_{name}")(code)
        conv = Conv(self.architecture.channels(size, _GENERATOR), upsample, name=f"conv_{name}")
        return Activate("feature")(conv(x * style[:, None, None]))


class Critic(networks.Critic):
    @nn.compact
    def __call__(
        self, images: Sequence[jax.Array], conditions: jax.Array, alpha: jax.Array | float = 1.0
    ) -> tuple[jax.Array, jax.Array]:
        images = [image.astype(self.dtype) for image in images]
        x = self.stretch_in(images)
        while (size := x.shape[-2] // 2) >= 4:
            channels = self.architecture.channels(size, _CRITIC)
            x = Activate()(Dense(channels, name=f"merge_{size}")(fold_pixels(x)))
            if size == self.resolution // 4 and self.fades:
                old = self.stretch_in([downsample(image) for image in images])
                x = blend(old, x, self.fade_weight(alpha))
            x = (x + Activate()(Conv(channels, name=f"conv_{size}")(x))) * 0.5**0.5
        x = append_deviation(x).reshape(*x.shape[:-3], -1)
        x = Activate()(Dense(self.architecture.channels(4, _CRITIC), name="mlp")(x))
        score, logits = self.heads(x)
        if width := self.schema.width:
            seen = Dense(width, gain=width**-0.5, name="project")(x)
            score += jnp.einsum("n...c,nc->n...", seen, self.schema.ordered(conditions))
        return score, logits

    def stretch_in(self, images: Sequence[jax.Array]) -> jax.Array:
        size = images[0].shape[-2]
        channels = self.architecture.channels(size // 2, _CRITIC)
        features = [
            Down(channels, name=f"stretch_in_{size}_{modality.name}")(x)
            for modality, x in zip(self.modalities, images, strict=True)
        ]
        return Activate()(jnp.stack(features, axis=-4))
