"""The HRL paper's run on ISIC 2017, whose official split is kept."""

from ml_collections import ConfigDict

from hrl_jax import load_config


def get_config() -> ConfigDict:
    return load_config("hrl", {"model.name": "resnet152", "train.epochs": 50})
