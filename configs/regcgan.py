"""The RegCGAN baseline, with its authors' settings and an attribute classifier."""

from ml_collections import ConfigDict

from mmface_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("cogan")
    config.method = "regcgan"
    config.learning_rate = 5e-4
    return config
