"""A 128 px model of the faces that `experiments.bundled.faces` chooses and labels."""

from ml_collections import ConfigDict

from mmface_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("custom")
    config.resolution = 128
    config.width = 1.5
    config.steps = 56_000
    config.stage_weights = (1, 1, 2, 8, 24, 22, 1)
    config.encoder_pairs = 200_000
    config.sample_every = 1000
    return config
