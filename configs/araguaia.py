"""The Araguaia lab's entry to ISIC 2017: two binary tasks, on AlexNet and GoogLeNet."""

from ml_collections import ConfigDict

from hrl_jax.pipeline.settings import without_augmentation


def get_config() -> ConfigDict:
    config = without_augmentation()
    config.model.name = "alexnet"
    config.model.task = "melanoma"
    config.train.epochs = 30
    config.train.patience = 0
    config.train.schedule = "steps"
    config.augment.update(shear=10.0, smallest_area=0.64, largest_area=1.44, shift=0.1)
    config.augment.update(flip_horizontal=True, flip_vertical=True)

    googlenet = {"model.name": "googlenet"}
    halving = {"train.learning_rate": 0.005, "train.divide_every": 0.2, "train.divide_by": 2}
    keratosis = "seborrheic keratosis|benign keratosis|keratosis"
    config.ensemble.members = (
        googlenet | {"train.epochs": 72, "data.image_size": 256, "augment.window": 224 / 256},
        googlenet | {"train.epochs": 50} | halving,
        {},
        {"model.task": keratosis, "data.image_size": 350, "data.resize": "pad"},
    )
    return config
