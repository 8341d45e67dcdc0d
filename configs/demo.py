"""A few minutes on a CPU, on faces drawn from the bundled model."""

from ml_collections import ConfigDict

from mmface_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("custom")
    config.data.path = "bundled:"
    config.data.align = "no"
    config.resolution = 32
    config.width = 0.5
    config.steps = 2500
    config.fade = 0.1
    config.encoder_pairs = 10_000
    config.score.metric = "none"
    config.sample_every = 250
    return config
