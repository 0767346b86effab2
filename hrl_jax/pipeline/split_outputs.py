"""A model's outputs on one split of a data set. Each host predicts its share; all get the whole."""

from collections.abc import Callable, Iterator

import numpy as np
from jaxtyping import Float

from hrl_jax import devices
from hrl_jax.console import progress
from hrl_jax.inference.model import Model
from hrl_jax.pipeline.dataset import Dataset


def split_logits(
    model: Model, dataset: Dataset, split: str, precision: str = "float32"
) -> Float[np.ndarray, "images networks classes"]:
    networks = sum(len(member.networks()) for member, _ in model.all_members())
    return _outputs(model.logits, (networks,), model, dataset, split, precision)


def split_probabilities(
    model: Model, dataset: Dataset, split: str
) -> Float[np.ndarray, "images classes"]:
    return _outputs(model.probabilities, (), model, dataset, split, "float32")


def _outputs(
    predict: Callable[..., Iterator[np.ndarray]],
    shape: tuple[int, ...],
    model: Model,
    dataset: Dataset,
    split: str,
    precision: str,
) -> np.ndarray:
    rows = dataset.split.rows[dataset.split.catalog.splits == split]
    own = devices.host_share(np.arange(len(rows)))
    outputs = [np.zeros((0, *shape, len(model.classes)))]
    if len(own):
        size, views = model.batch_size(len(own)), model.views
        batches = (
            {view: dataset.stores[view].pixels[rows[own[start : start + size]]] for view in views}
            for start in range(0, len(own), size)
        )
        with progress("Predicting", len(own)) as advance:
            for values in predict(batches, size, precision):
                outputs.append(values)
                advance(len(values))
    return devices.gather_rows(np.concatenate(outputs), own, len(rows)).astype(float)
