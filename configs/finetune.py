"""A short run on a few hundred faces, starting from an exported model: `train --from MODEL`."""

from ml_collections import ConfigDict

from mmface_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("custom")
    config.resolution = 64  # Or the model's, if that is more.
    config.steps = 1500
    config.learning_rate = 2e-3
    config.spread_weight = 30.0
    config.encoder_pairs = 30_000
    config.score.every = 250
    config.sample_every = config.checkpoint_every = 250
    return config
