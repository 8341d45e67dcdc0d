"""DCGAN's training step. Each loss term is a mean over the batch and the modalities."""

from typing import ClassVar, Literal

import jax
import optax

from mmface_jax.data.batch import Batch
from mmface_jax.methods.base import Images, Loss, Networks, Term, Terms, Update
from mmface_jax.methods.dcgan.networks import SIZES, Discriminator, Generator, Outputs
from mmface_jax.methods.gan import Gan

Side = Literal["real", "fake", "generator"]


class Dcgan(Gan):
    sizes = SIZES
    generator_type: ClassVar[type[Generator]] = Generator
    discriminator_type: ClassVar[type[Discriminator]] = Discriminator

    @property
    def generator(self) -> Generator:
        shared = self.config.width, self.schema, self.modalities, self.resolution, self.dtype
        return self.generator_type(*shared)

    @property
    def discriminator(self) -> Discriminator:
        shared = self.config.width, self.schema, self.modalities, self.resolution, self.dtype
        return self.discriminator_type(*shared)

    @property
    def updates(self) -> tuple[Update, ...]:
        adam = optax.adam(self.config.learning_rate, b1=0.5)
        return (
            Update("critic", adam, (Loss(self.discriminator_loss),)),
            Update("generator", self.with_warmup(adam), (Loss(self.generator_loss),)),
        )

    def cost(self, scores: jax.Array, side: Side) -> jax.Array:
        """The non-saturating loss: −log(1 − D) for fakes, and −log D otherwise."""
        return jax.nn.softplus(scores if side == "fake" else -scores).mean()

    def generator_terms(
        self, networks: Networks, fake: Images, batch: Batch, alpha: jax.Array
    ) -> Terms:
        scores = self.discriminate(networks, fake, batch).scores
        return {"adversarial": Term(self.cost(scores, "generator"))}

    def discriminate(self, networks: Networks, images: Images, batch: Batch) -> Outputs:
        return self.discriminator.bind(networks["critic"])(images, self.conditions(batch))
