"""An ablation of the HRL paper: S-PIL is the classifier."""

from ml_collections import ConfigDict

from hrl_jax import load_config


def get_config() -> ConfigDict:
    return load_config("hrl", {"train.epochs": 0})
