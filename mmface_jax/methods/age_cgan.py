"""Age-cGAN: a DCGAN whose generator and critic are both told the age (its equation 1)."""

from collections.abc import Sequence

import jax

from mmface_jax.methods.dcgan import Dcgan, networks


class Critic(networks.Critic):
    """The conditions join the first convolution's output (Perarnau et al., arXiv:1611.06355)."""

    @property
    def estimates(self) -> int:
        return 0

    def first(self, images: Sequence[jax.Array], conditions: jax.Array) -> jax.Array:
        x = super().first(images, conditions)
        return networks.with_planes(x, conditions.repeat(len(images), axis=0))


class AgeCGan(Dcgan):
    """Antipov, Baccouche and Dugelay, "Face Aging with Conditional GANs" (arXiv:1702.01983)."""

    critic_type = Critic
    own_keys = frozenset()
