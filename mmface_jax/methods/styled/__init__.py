"""Att2MFace's idea, in the networks and the recipe that learn fastest."""

from mmface_jax.methods.styled.method import Styled

__all__ = ["Styled"]
