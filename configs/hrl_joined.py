"""An ablation of the HRL paper: no S-PIL, whose input goes to the deep network's head instead."""

from ml_collections import ConfigDict

from hrl_jax import load_config


def get_config() -> ConfigDict:
    return load_config("hrl", {"spil.enabled": False, "model.join_descriptors": True})
