"""StarGANv2*: Att2MFace's first modality, translated into the others."""

from mmface_jax.methods.stargan.method import StarGan

__all__ = ["StarGan"]
