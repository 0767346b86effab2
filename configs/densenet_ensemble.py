"""A truncated DenseNet-121, tuned to six depths with center loss, under PCA and an SVM."""

from ml_collections import ConfigDict

from hrl_jax.pipeline.settings import without_augmentation


def get_config() -> ConfigDict:
    config = without_augmentation()
    config.folds = 5
    config.data.resize = "crop"
    config.model.name = "densenet121_cut12"
    config.model.tuned_convolutions = (2, 4, 6, 8, 10, 12)
    config.ensemble.combine = "svm"

    config.train.epochs = 360  # The paper's 75,000 steps, on a fold of HAM10000.
    config.train.patience = 0
    config.train.learning_rate = 0.01
    config.train.weight_decay = 1e-4
    config.train.schedule = "steps"
    config.train.divide_every = 20_000 / 75_000
    config.train.center_loss = 0.008
    config.train.balance_classes = True

    config.augment.update(rotation=180.0, flip_horizontal=True, flip_vertical=True)
    config.augment.update(shear=10.0, smallest_area=0.8)
    return config
