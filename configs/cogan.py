"""The CoGAN baseline, with its authors' settings and an attribute classifier."""

from ml_collections import ConfigDict

from mmface_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("base")
    config.method = "cogan"
    config.data.age = False
    config.start_resolution = config.resolution = 128
    config.latent_size = 100
    config.batch_size = 32
    config.steps = 100_000
    config.learning_rate = 2e-4
    config.encoder_pairs = 0
    return config
