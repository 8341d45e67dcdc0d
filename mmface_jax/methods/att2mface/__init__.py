"""Att2MFace: attributes in, the same face out in every modality."""

from mmface_jax.methods.att2mface.method import Att2MFace

__all__ = ["Att2MFace"]
