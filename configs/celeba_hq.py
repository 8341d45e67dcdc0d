"""The paper's CelebA-HQ model: photos and sketches at 256 px."""

from ml_collections import ConfigDict

from mmface_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("base")
    config.data.attributes = "Male,Young,Smiling,Mouth_Open,No_Beard"
    config.data.age = False
    config.data.help = (
        "Download CelebAMask-HQ from https://github.com/switchablenorms/CelebAMask-HQ (for "
        "non-commercial research), and set --config.data.path to the zip or to the folder that "
        "holds CelebA-HQ-img. To try training with no data, use --config=demo."
    )
    return config
