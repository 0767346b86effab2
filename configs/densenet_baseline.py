"""The baseline of `densenet_ensemble`: the whole DenseNet-121, with two convolutions tuned."""

from ml_collections import ConfigDict

from hrl_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("densenet_ensemble")
    config.model.name = "densenet121"
    config.model.tuned_convolutions = (2,)
    config.ensemble.combine = "mean"
    return config
