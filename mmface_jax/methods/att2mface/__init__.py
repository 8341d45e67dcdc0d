"""Att2MFace, which maps attributes to the same face in every modality."""

from mmface_jax.methods.att2mface.method import Att2MFace, Att2MFaceConfig

__all__ = ["Att2MFace", "Att2MFaceConfig"]
