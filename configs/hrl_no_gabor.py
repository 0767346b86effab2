"""An ablation of the HRL paper: S-PIL sees the frozen network's features alone."""

from ml_collections import ConfigDict

from hrl_jax import load_config


def get_config() -> ConfigDict:
    return load_config("hrl", {"spil.gabor.enabled": False})
