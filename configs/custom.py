"""Your own faces, with the recipe that learns fastest."""

from ml_collections import ConfigDict

from mmface_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("base")
    config.method = "styled"
    config.start_resolution = 16
    config.resolution = 0  # 64 px on a CPU, and 256 px on an accelerator.
    config.steps = 0  # 18,000 on a CPU, and 120,000 on an accelerator.
    config.stage_weights = (1, 1, 1, 5, 12, 16, 24)
    config.fade = 0.03

    config.latent_size = 128
    config.label_scale = 1.5

    config.loss = "nonsaturating"
    config.penalty = "r1"
    config.penalty_weight = 0.1
    config.penalty_every = 8
    config.label_weight = 0.3
    config.drift = 0.0
    config.feature_weight = 0.12
    config.steady_weight = 3.0

    config.learning_rate = 4e-3
    config.cooldown = 0.6
    config.wide_boost = 5.0
    config.share_fakes = True
    config.flip = True
    config.augment = True
    config.balance = 0.5

    config.score.every = 2000
    config.sample_every = 500
    config.checkpoint_every = 500
    return config
