"""Att2MFace's shared trunk, in the networks and the recipe that learn fastest."""

from mmface_jax.methods.styled.method import Styled, StyledConfig

__all__ = ["Styled", "StyledConfig"]
