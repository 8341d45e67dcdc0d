"""DCGAN, on which Age-cGAN, CoGAN and RegCGAN are built."""

from mmface_jax.methods.dcgan.method import Dcgan

__all__ = ["Dcgan"]
