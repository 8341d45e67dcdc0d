"""The StarGANv2* baseline, which translates an Att2MFace model's faces: `train --from MODEL`."""

from ml_collections import ConfigDict

from mmface_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("base")
    config.method = "stargan"
    config.start_resolution = config.resolution  # The model decides both.
    config.batch_size = 8
    config.steps = 100_000
    config.learning_rate = 1e-4
    config.flip = True
    config.encoder_pairs = 0
    return config
