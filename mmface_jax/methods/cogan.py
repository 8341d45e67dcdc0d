"""CoGAN: a GAN per modality, which agree only because they share their weights."""

from mmface_jax.methods.dcgan import Dcgan


class CoGan(Dcgan):
    """Liu and Tuzel, "Coupled Generative Adversarial Networks" (arXiv:1606.07536).

    All but the generator's last layer and the critic's first are tied, and there is no coupling
    loss. That is `Dcgan` as it stands.
    """
