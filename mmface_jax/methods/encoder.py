"""The encoder, which starts GAN inversion: it predicts a face's latent and labels.

The latent is learned from generated pairs (Age-cGAN, section 2.2.1), and the labels from real
faces, so that a photo's age need not be given.
"""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from mmface_jax.data.batch import Batch
from mmface_jax.data.domain import Modality
from mmface_jax.methods.base import Loss, Networks, Outcome, Term, Update
from mmface_jax.methods.gan import Gan, generate, real_images
from mmface_jax.methods.labels import label_loss
from mmface_jax.methods.noise import draw
from mmface_jax.nn import augment
from mmface_jax.nn.activation import Activate
from mmface_jax.nn.equalised import Conv, Dense, Down
from mmface_jax.nn.resampling import space_to_depth

_CHANNELS = {2: 16, 4: 192, 8: 128, 16: 48, 32: 24, 64: 16, 128: 16}
_HIDDEN = 256
_RATE = 0.02
_LABEL_WEIGHT = 0.1
_AUGMENT_PROBABILITY = 0.4  # Without augmentation, it memorises the real faces.


class Encoder(nn.Module):
    modalities: tuple[Modality, ...]
    latent_size: int
    labels: int

    @nn.compact
    def __call__(self, images: Sequence[jax.Array]) -> tuple[jax.Array, jax.Array]:
        """[n, ..., size, size, channels] per modality, to latents and logits [n, ..., modality]."""
        channels = _CHANNELS[images[0].shape[-2] // 2]
        pairs = zip(self.modalities, images, strict=True)
        x = jnp.stack([Down(channels, name=f"in_{m.name}")(image) for m, image in pairs], -4)
        x = Activate()(x)
        while (size := x.shape[-2] // 2) >= 4:
            x = Activate()(Dense(_CHANNELS[size], name=f"merge_{size}")(space_to_depth(x)))
            x = (x + Activate("feature")(Conv(_CHANNELS[size], name=f"conv_{size}")(x))) * 0.5**0.5
        x = Activate("feature")(Dense(_HIDDEN, name="mlp")(x.reshape(*x.shape[:-3], -1)))
        both = Dense(self.latent_size + self.labels, gain=0.5, name="out")(x)
        return both[..., : self.latent_size], both[..., self.latent_size :]


def encoder_for(gan: Gan) -> Encoder:
    return Encoder(gan.modalities, gan.config.latent_size, gan.schema.width)


class EncoderTraining:
    """The method that trains an encoder for a frozen generator, whose fade-in weight is `alpha`."""

    product = "encoder"

    def __init__(self, gan: Gan, alpha: float, steps: int) -> None:
        self.gan, self.alpha, self.steps = gan, alpha, steps
        self.encoder = encoder_for(gan)

    @property
    def updates(self) -> tuple[Update, ...]:
        rate = optax.warmup_cosine_decay_schedule(0, _RATE, self.steps // 20, self.steps + 1)
        return (Update("encoder", optax.adam(rate, b2=0.99), (Loss(self.loss),)),)

    def init(self, key: jax.Array) -> Networks:
        images, generator = self.gan.generator.init_with_output(key, *self.gan.blank_inputs())
        return {"generator": dict(generator), "encoder": dict(self.encoder.init(key, images))}

    def loss(self, networks: Networks, batch: Batch, alpha: jax.Array) -> Outcome:
        gan = self.gan
        latents, conditions = gan.latents(batch), gan.conditions(batch)
        fake = generate(gan.generator, networks["generator"], latents, conditions, self.alpha)
        draws = draw(jax.random.uniform, batch, 1, augment.DRAWS)
        reals = (augment.augment(x, draws, _AUGMENT_PROBABILITY) for x in real_images(batch))
        both = [jnp.stack([x.clip(-1, 1), real], 1) for x, real in zip(fake, reals, strict=True)]
        guesses, logits = self.encoder.bind(networks["encoder"])(both)
        latent = jnp.square(guesses[:, 0] - latents[:, None]).mean()
        labels = label_loss(gan.schema, logits[:, 1], jnp.asarray(batch.labels)).mean()
        return Outcome({"latent": Term(latent), "labels": Term(labels, _LABEL_WEIGHT)})
