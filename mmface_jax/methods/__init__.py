"""One module or folder per paper."""

from mmface_jax.methods.att2mface import Att2MFace

METHODS = {"att2mface": Att2MFace}
"""The generative methods, by their value of the `method` config key.

Each is a `base.Method` built from a config, a domain, a resolution and a dtype. It also has a
`latent_size`, and a Flax `generator` from noise, conditions and α to an image per modality.
"""
