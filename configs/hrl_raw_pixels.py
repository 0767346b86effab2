"""An ablation of the HRL paper: raw pixels pick the confusing images."""

from ml_collections import ConfigDict

from hrl_jax import load_config


def get_config() -> ConfigDict:
    return load_config("hrl", {"spil.extractor": "pixels", "spil.gabor.enabled": False})
