"""The wavelet paper: ResNet-50 with wavelet down-sampling, on images without their hair."""

from ml_collections import ConfigDict

from hrl_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("baseline")
    config.data.remove_hair = True
    config.model.name = "resnet50_wavelet"
    config.train.balance_classes = True
    # The paper only rotates, crops and flips.
    config.augment.update(brightness=0.0, contrast=0.0, saturation=0.0, hue=0.0)
    return config
