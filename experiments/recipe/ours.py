"""A config's stages as `hrl train` runs them, without the run folder and the report."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from experiments.given_split import as_dataset
from experiments.recipe.trial import Predict
from hrl_jax import devices, load_config
from hrl_jax.data.catalog import Catalog, ImageFile
from hrl_jax.data.store import open_store
from hrl_jax.inference.model import Model
from hrl_jax.pipeline.deep import as_model
from hrl_jax.pipeline.learner import Learner


def train(settings: Mapping[str, Any], seed: int, training: Catalog) -> Predict:
    devices.prepare()
    changes = {**settings, "seed": seed}
    config = load_config(changes.pop("config", "default"), changes)
    learner, repeated = Learner.of(config), []
    dataset = as_dataset(training, learner.views)
    if config.spil.enabled:
        repeated = learner.confusing(dataset, learner.fit_spil(dataset))[0].tolist()
    trainer = learner.trainer(dataset, repeated)
    for epoch in range(1, config.train.epochs + 1):
        for loss in devices.run_ahead(trainer.losses(epoch)):
            float(loss)
    model = as_model(config, dataset, trainer, trainer.frozen | trainer.tuned_weights())
    if config.model.closed_form_finish:
        model = learner.finished(model, dataset)
    return partial(logits, model.with_flips(config.test_time_augmentation))


def logits(model: Model, files: Sequence[ImageFile]) -> np.ndarray:
    (view,), size = model.views, model.batch_size(len(files))
    pixels = open_store(files, *view).pixels
    batches = ({view: pixels[start : start + size]} for start in range(0, len(files), size))
    return np.concatenate(list(model.logits(batches, size, "auto")))[:, 0]


def hardware() -> str:
    return devices.describe_devices()["kind"]
