"""CoGAN: a GAN per modality. The modalities agree only because the GANs share their weights."""

import dataclasses

import jax
import jax.numpy as jnp

from mmface_jax.config.schema import GanConfig, Weight
from mmface_jax.data.batch import Batch
from mmface_jax.methods.base import Images, Networks, Term, Terms
from mmface_jax.methods.dcgan import Dcgan
from mmface_jax.methods.dcgan.networks import Outputs
from mmface_jax.methods.labels import label_loss


@dataclasses.dataclass(frozen=True, kw_only=True)
class CoGanConfig(GanConfig):
    label_weight: Weight = 1.0


class CoGan(Dcgan):
    """Liu and Tuzel, "Coupled Generative Adversarial Networks" (arXiv:1606.07536).

    All layers but the generator's last and the discriminator's first are tied, and there is no
    coupling loss. An auxiliary classifier (Odena et al., arXiv:1610.09585) teaches the conditions.
    """

    config: CoGanConfig

    def discriminator_terms(
        self, networks: Networks, real: Images, fake: Images, batch: Batch, alpha: jax.Array
    ) -> Terms:
        on_real, on_fake = (self.discriminate(networks, x, batch) for x in (real, fake))
        return self.terms_of(on_real, on_fake, batch)

    def terms_of(self, on_real: Outputs, on_fake: Outputs, batch: Batch) -> Terms:
        """The discriminator's terms, from its outputs."""
        adversarial = self.cost(on_real.scores, "real") + self.cost(on_fake.scores, "fake")
        labels = self.label_term(on_real.logits, jnp.asarray(batch.labels))
        return {"adversarial": Term(adversarial), "labels": labels}

    def generator_terms(
        self, networks: Networks, fake: Images, batch: Batch, alpha: jax.Array
    ) -> Terms:
        scores, logits, _ = self.discriminate(networks, fake, batch)
        labels = self.label_term(logits, jnp.asarray(batch.wanted)[:, None])
        return {"adversarial": Term(self.cost(scores, "generator")), "labels": labels}

    def label_term(self, logits: jax.Array, labels: jax.Array) -> Term:
        return Term(label_loss(self.schema, logits, labels).mean(), self.config.label_weight)
