"""A config with its own loss term, which prefers faces that look straight at the camera.

mmface train --config=examples/symmetric.py --workdir=runs/symmetric
"""

import dataclasses

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

import mmface_jax
from mmface_jax import Batch, Images, Networks, Term, Terms


@dataclasses.dataclass(frozen=True)
class SymmetricConfig(mmface_jax.StyledConfig):
    symmetry_weight: float = 0.0


class Symmetric(mmface_jax.Styled):
    config: SymmetricConfig

    def generator_terms(
        self, networks: Networks, fake: Images, batch: Batch, alpha: jax.Array
    ) -> Terms:
        photos = fake[0]
        asymmetry = jnp.abs(photos - photos[:, :, ::-1]).mean()
        terms = super().generator_terms(networks, fake, batch, alpha)
        return terms | {"asymmetry": Term(asymmetry, self.config.symmetry_weight)}


mmface_jax.register_method("symmetric", Symmetric)


def get_config() -> ConfigDict:
    config = mmface_jax.load_config("demo")
    config.method = "symmetric"
    config.symmetry_weight = 2.0
    return config
