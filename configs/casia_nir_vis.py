"""The paper's CASIA NIR-VIS 2.0 model: visible and near-infrared images at 128 px."""

from ml_collections import ConfigDict

from mmface_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("base")
    config.resolution = 128
    config.steps = 528_000  # The paper's schedule, without its 256 px stage.
    config.data.attributes = "Male,Eyeglasses,Smiling"
    config.data.age = False
    config.data.help = (
        "Request CASIA NIR-VIS 2.0 from the Institute of Automation, Chinese Academy of Sciences. "
        "Set --config.data.path to the folder that holds s1 to s4, and --config.data.labels to "
        "your table of attributes per subject or per image."
    )
    return config
