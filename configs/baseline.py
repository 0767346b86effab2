"""`hrl` without S-PIL: plain fine-tuning, the paper's point of comparison."""

from ml_collections import ConfigDict

from hrl_jax import load_config


def get_config() -> ConfigDict:
    return load_config("hrl", {"spil.enabled": False})
