"""The paper's ARL model: visible, polarimetric and S0 images at 256 px."""

from ml_collections import ConfigDict

from mmface_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("base")
    config.data.attributes = "Male,Mouth_Open,Mustache,No_Beard,Young"
    config.data.modalities = "visible,polarimetric,s0"
    config.data.age = False
    config.data.help = (
        "Request the polarimetric thermal face data set from the US Army Research Laboratory. Set "
        "--config.data.path to the folder that holds Registered, and --config.data.labels to "
        "your table of attributes per subject or per image."
    )
    return config
