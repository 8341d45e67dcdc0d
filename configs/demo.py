"""A few minutes on a CPU, on faces drawn from the bundled model."""

from ml_collections import ConfigDict

from mmface_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("custom")
    config.data.path = "bundled:"
    config.data.align = "no"
    config.resolution = 32
    config.steps = 2000
    config.stage_weights = (1, 1, 2, 5, 5, 5, 5)
    config.fade = 0.2
    config.score.metric = "none"
    config.sample_every = 250
    return config
