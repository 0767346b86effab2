"""The HRL paper as written, on ResNet-50. The base config holds the paper's settings."""

from ml_collections import ConfigDict

from hrl_jax.pipeline.settings import base_config


def get_config() -> ConfigDict:
    return base_config()
