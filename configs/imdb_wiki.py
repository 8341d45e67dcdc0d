"""Age-cGAN as its paper has it: six age groups at 64 px, on IMDB-WIKI."""

from ml_collections import ConfigDict

from mmface_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("base")
    config.method = "age_cgan"
    config.data.attributes = "none"
    config.data.sketch = False
    config.data.help = (
        "Download the cropped faces of IMDB-WIKI from "
        "https://data.vision.ee.ethz.ch/cvl/rrothe/imdb-wiki/ (for academic research), and set "
        "--config.data.path to the folder. Any other faces with an age column work too."
    )
    config.start_resolution = config.resolution = 64
    config.latent_size = 100
    config.batch_size = 128
    config.steps = 86_000  # 100 passes over 110,000 faces.
    config.learning_rate = 2e-4
    config.average_decay = 0.0
    return config
