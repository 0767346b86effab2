"""An arm on this package's own S-PIL and trainer."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from experiments.convergence.protocol import Arm, Epoch, Study, control
from experiments.given_split import as_dataset
from hrl_jax import devices, load_config
from hrl_jax.data.catalog import Catalog
from hrl_jax.data.splits import Split
from hrl_jax.inference.model import Model
from hrl_jax.pipeline.deep import as_model
from hrl_jax.pipeline.learner import Learner
from hrl_jax.pipeline.split_outputs import split_logits


def epochs(study: Study, arm: Arm, seed: int, catalog: Catalog) -> Iterator[Epoch]:
    devices.prepare()
    changes = {"model.name": study.model, "model.weights": study.weights, "seed": seed}
    changes |= {"data.image_size": study.size, "precision": study.precision}
    config = load_config(arm.config, changes)
    learner = Learner.of(config)
    dataset = as_dataset(catalog, learner.views)

    def logits(model: Model, rows: np.ndarray) -> np.ndarray:
        some = replace(dataset, split=Split(catalog.take(rows), rows))
        values = split_logits(model, some, catalog.splits[rows[0]], config.precision)
        return values[:, 0] / model.temperature

    training, repeated = catalog.take(np.flatnonzero(catalog.splits == "train")), []
    if config.spil.enabled:
        fit = learner.fit_spil(dataset)
        if not config.train.epochs:
            yield Epoch(len(training), partial(logits, learner.closed_form(dataset, fit)))
            return
        rows = np.flatnonzero(np.isin(training.ids, learner.confusing(dataset, fit)[0]))
        if arm.repeats != "confusing":
            rows = control(arm.repeats, rows, training.labels, seed)
        repeated = training.ids[rows].tolist()
    trainer = learner.trainer(dataset, repeated)
    for epoch in range(1, study.epochs + 1):
        for loss in devices.run_ahead(trainer.losses(epoch)):
            float(loss)
        model = as_model(config, dataset, trainer, trainer.frozen | trainer.tuned_weights())
        yield Epoch(len(trainer.feed.sampler), partial(logits, model))


def hardware() -> str:
    return devices.describe_devices()["kind"]
