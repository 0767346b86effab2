"""The HRL paper's run on ISIC 2018: a fifth of the training set validates."""

from ml_collections import ConfigDict

from hrl_jax import load_config


def get_config() -> ConfigDict:
    return load_config("hrl", {"model.name": "senet154", "data.split_fractions": (0.8, 0.2, 0)})
