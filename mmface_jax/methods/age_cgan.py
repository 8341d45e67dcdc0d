"""Age-cGAN: a DCGAN whose generator and critic are both told the age (its equation 1)."""

from typing import Any

import jax
import optax

from mmface_jax.data.batch import Batch
from mmface_jax.methods import dcgan
from mmface_jax.methods.base import Images, Loss, Networks, Outcome, Update
from mmface_jax.methods.gan import Gan, real_images


class AgeCGan(Gan):
    """Antipov, Baccouche and Dugelay, "Face Aging with Conditional GANs" (arXiv:1702.01983)."""

    sizes = dcgan.SIZES

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        shared = (self.config["width"], self.modalities, self.resolution, self.dtype)
        self.generator, self.critic = dcgan.Generator(*shared), dcgan.Critic(*shared)

    @property
    def updates(self) -> tuple[Update, ...]:
        adam = optax.adam(self.config["learning_rate"], b1=0.5)
        return (
            Update("critic", adam, (Loss(self.critic_loss),)),
            Update("generator", self.held_back(adam), (Loss(self.generator_loss),)),
        )

    def critic_loss(self, networks: Networks, batch: Batch, alpha: jax.Array) -> Outcome:
        """−log D(x, y) − log(1 − D(G(z, y), y))."""
        real = self.score(networks, real_images(batch), batch)
        fake = self.score(networks, self.fakes(networks, batch, alpha)[0], batch)
        value = (jax.nn.softplus(-real) + jax.nn.softplus(fake)).mean()
        return Outcome(value, {"adversarial": value})

    def generator_loss(self, networks: Networks, batch: Batch, alpha: jax.Array) -> Outcome:
        """−log D(G(z, y), y): the form that does not saturate, which DCGAN uses too."""
        fake, state = self.fakes(networks, batch, alpha)
        value = jax.nn.softplus(-self.score(networks, fake, batch)).mean()
        return Outcome(value, {"adversarial": value}, state)

    def score(self, networks: Networks, images: Images, batch: Batch) -> Any:
        return self.critic.apply(networks["critic"], images, self.conditions(batch))
