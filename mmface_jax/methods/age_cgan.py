"""Age-cGAN: a DCGAN whose generator and discriminator are both given the age (its equation 1)."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from mmface_jax.config.schema import GanConfig, Share
from mmface_jax.data.batch import Batch
from mmface_jax.methods.base import Images, Networks, Term, Terms
from mmface_jax.methods.dcgan import Dcgan, networks


@dataclasses.dataclass(frozen=True, kw_only=True)
class AgeCGanConfig(GanConfig):
    mismatch_weight: Share = 0.0


class Discriminator(networks.Discriminator):
    """The conditions join the first convolution's output (Perarnau et al., arXiv:1611.06355)."""

    @property
    def label_logits(self) -> int:
        return 0

    def first_layer(self, images: Sequence[jax.Array], conditions: jax.Array) -> jax.Array:
        x = super().first_layer(images, conditions)
        return networks.with_planes(x, conditions.repeat(len(images), axis=0))


class AgeCGan(Dcgan):
    """Antipov, Baccouche and Dugelay, "Face Aging with Conditional GANs" (arXiv:1702.01983)."""

    config: AgeCGanConfig
    discriminator_type = Discriminator
    # At 8×8 no hidden layer follows the conditions, so they could not bear on the picture.
    sizes = (16, 32, 64, 128, 256)

    def discriminator_terms(
        self, networks: Networks, real: Images, fake: Images, batch: Batch, alpha: jax.Array
    ) -> Terms:
        """Real faces under a wrong age take a share of the fakes' weight, as in Perarnau et al."""
        share = self.config.mismatch_weight
        on_real, on_fake = (self.discriminate(networks, x, batch).scores for x in (real, fake))
        adversarial = self.cost(on_real, "real") + (1 - share) * self.cost(on_fake, "fake")
        terms = {"adversarial": Term(adversarial)}
        if share:
            other = jnp.roll(batch.wanted, 1, axis=0)
            scores = self.discriminate(networks, real, batch._replace(wanted=other)).scores
            is_wrong = (other != batch.wanted).any(1, keepdims=True)
            terms["mismatch"] = Term(self.cost(jnp.where(is_wrong, -scores, scores), "real"), share)
        return terms
