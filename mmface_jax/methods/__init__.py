"""One module or folder per paper."""

from mmface_jax.methods.age_cgan import AgeCGan
from mmface_jax.methods.att2mface import Att2MFace
from mmface_jax.methods.cogan import CoGan
from mmface_jax.methods.gan import Gan
from mmface_jax.methods.regcgan import RegCGan
from mmface_jax.methods.stargan import StarGan
from mmface_jax.methods.styled import Styled

METHODS: dict[str, type[Gan]] = {
    "att2mface": Att2MFace,
    "styled": Styled,
    "age_cgan": AgeCGan,
    "cogan": CoGan,
    "regcgan": RegCGan,
    "stargan": StarGan,
}
"""The generative methods, by their value of the `method` config key."""
