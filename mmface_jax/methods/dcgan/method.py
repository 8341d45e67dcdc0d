"""DCGAN's training step, with an auxiliary classifier (Odena et al., arXiv:1610.09585)."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from mmface_jax.data.batch import Batch
from mmface_jax.methods.base import Images, Loss, Networks, Outcome, Update
from mmface_jax.methods.dcgan.networks import SIZES, Critic, Generator, Judgement
from mmface_jax.methods.gan import Gan, real_images
from mmface_jax.methods.labels import label_loss


class Dcgan(Gan):
    """Each term is a mean over the batch and the modalities."""

    sizes = SIZES
    own_keys = frozenset({"label_weight"})
    generator_type: type[Generator] = Generator
    critic_type: type[Critic] = Critic

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        shared = (self.config["width"], self.schema, self.modalities, self.resolution, self.dtype)
        self.generator, self.critic = self.generator_type(*shared), self.critic_type(*shared)

    @property
    def updates(self) -> tuple[Update, ...]:
        adam = optax.adam(self.config["learning_rate"], b1=0.5)
        return (
            Update("critic", adam, (Loss(self.critic_loss),)),
            Update("generator", self.held_back(adam), (Loss(self.generator_loss),)),
        )

    def cost(self, scores: jax.Array, side: str) -> jax.Array:
        """−log(1 − D) for fakes. Reals pay −log D, as does the generator, lest it saturate."""
        return jax.nn.softplus(scores if side == "fake" else -scores).mean()

    def critic_loss(self, networks: Networks, batch: Batch, alpha: jax.Array) -> Outcome:
        real = self.judge(networks, real_images(batch), batch)
        fake = self.judge(networks, self.fakes(networks, batch, alpha)[0], batch)
        adversarial = self.cost(real.scores, "real") + self.cost(fake.scores, "fake")
        terms = self.label_terms(real, batch.labels) | self.critic_terms(fake)
        return self.outcome({"adversarial": adversarial, **terms})

    def generator_loss(self, networks: Networks, batch: Batch, alpha: jax.Array) -> Outcome:
        images, state = self.fakes(networks, batch, alpha)
        fake = self.judge(networks, images, batch)
        terms = self.label_terms(fake, batch.wanted[:, None]) | self.generator_terms(
            networks, batch
        )
        return self.outcome({"adversarial": self.cost(fake.scores, "generator"), **terms}, state)

    def judge(self, networks: Networks, images: Images, batch: Batch) -> Any:
        return self.critic.apply(networks["critic"], images, self.conditions(batch))

    def label_terms(self, judgement: Judgement, labels: jax.Array) -> dict[str, jax.Array]:
        if not judgement.logits.size:
            return {}
        return {"labels": label_loss(self.schema, judgement.logits, labels).mean()}

    def critic_terms(self, fake: Judgement) -> dict[str, jax.Array]:
        return {}

    def generator_terms(self, networks: Networks, batch: Batch) -> dict[str, jax.Array]:
        return {}

    @property
    def weights(self) -> dict[str, float]:
        return {"adversarial": 1.0, "labels": self.config["label_weight"]}

    def outcome(self, terms: dict[str, jax.Array], state: Any = None) -> Outcome:
        total = jnp.stack([self.weights[name] * value for name, value in terms.items()]).sum()
        return Outcome(total, terms, state)
