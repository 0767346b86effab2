"""S-PIL alone: a usable classifier with no gradient step."""

from ml_collections import ConfigDict

from hrl_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("default")
    config.train.epochs = 0
    config.spil.class_weight_power = 1.0
    config.spil.discriminant = True
    config.test_time_augmentation = False
    return config
