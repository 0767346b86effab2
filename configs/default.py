"""HRL sized so that a laptop finishes HAM10000."""

from ml_collections import ConfigDict

from hrl_jax.pipeline.settings import base_config


def get_config() -> ConfigDict:
    config = base_config()
    config.data.image_size = 160
    config.model.name = "resnet18"
    config.model.frozen_stages = 1
    config.model.closed_form_start = True
    config.model.closed_form_finish = True

    config.spil.stages = 3
    config.spil.hidden = 0
    config.spil.class_weight_power = 0.5
    config.spil.ranking = "leave_group_out"

    config.train.epochs = 8
    config.train.few_images = 500
    config.train.optimizer = "adamw"
    config.train.learning_rate = 0.0  # The backbone's own.
    config.train.schedule = "one_cycle"
    config.train.weight_decay = 0.05
    config.train.class_correction = True

    config.augment.smallest_area = 0.5
    config.augment.transpose = True
    config.test_time_augmentation = True
    return config
