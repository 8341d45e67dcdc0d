"""Your own faces, with the recipe that learns fastest."""

from ml_collections import ConfigDict

from mmface_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("base")
    config.start_resolution = 8
    config.resolution = 64
    config.steps = 14_000
    config.stage_weights = (1, 1, 3, 12, 16, 24, 32)
    config.fade = 0.1

    config.width = 0.25
    config.latent_size = 128
    config.label_scale = 1.5
    config.critic_norm = "none"
    config.minibatch_deviation = True

    config.loss = "nonsaturating"
    config.penalty = "r1"
    config.penalty_weight = 0.1
    config.penalty_every = 8
    config.label_weight = 0.3
    config.drift = 0.0

    config.learning_rate = 3e-3
    config.share_fakes = True
    config.flip = True

    config.score.every = 1000
    config.sample_every = 500
    config.checkpoint_every = 500
    return config
