"""Esteva et al.: Inception-v3 on training classes cut from a tree of diseases."""

from ml_collections import ConfigDict

from hrl_jax.pipeline.settings import without_augmentation


def get_config() -> ConfigDict:
    config = without_augmentation()
    config.data.taxonomy = "auto"
    config.data.filter_held_out = True
    config.data.image_size = 299
    config.model.name = "inception_v3"
    config.model.max_class_size = 1000

    config.train.epochs = 90
    config.train.patience = 0
    config.train.optimizer = "rmsprop"
    config.train.schedule = "steps"
    config.train.divide_every = 30.0
    config.train.divide_by = 16.0

    config.augment.update(rotation=180.0, inscribe=True, flip_vertical=True)
    return config
