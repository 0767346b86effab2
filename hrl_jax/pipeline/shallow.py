"""The stages with no gradient step: S-PIL, and the closed-form fit of a network's head."""

from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Float, Int
from ml_collections import ConfigDict

from hrl_jax import devices
from hrl_jax.data.decoding import View, method
from hrl_jax.imaging.gabor import GaborBank
from hrl_jax.models.backbones import frozen_form
from hrl_jax.models.network import HEAD_BIAS, HEAD_WEIGHT, Weights
from hrl_jax.models.weights import load_weights, outline
from hrl_jax.pipeline.dataset import Dataset
from hrl_jax.scoring.calibration import fit_temperature
from hrl_jax.spil.descriptors import Descriptor, describe
from hrl_jax.spil.discriminant import as_discriminant, has_small_class
from hrl_jax.spil.ridge import RidgeFit, RidgeOptions, class_shares, fit_ridge

_USUAL_TEMPERATURE = 0.25  # Of ridge scores: a logistic curve has a slope of a quarter.


@dataclass(frozen=True, eq=False)
class Extractor:
    """A frozen network, and how it sees and describes images."""

    descriptor: Descriptor
    weights: Weights
    view: View

    @classmethod
    def of_model(cls, config: ConfigDict) -> Self:
        name = config.model.name
        weights = load_weights(name, config.model.weights, config.seed)
        view = config.data.image_size, method(config.data.resize, config.data.remove_hair)
        return cls(Descriptor(name, precision=config.precision), weights, view)

    @classmethod
    def of_spil(cls, config: ConfigDict, model: "Extractor") -> Self:
        spil = config.spil
        name = spil.extractor or frozen_form(config.model.name)
        is_the_model = name == config.model.name and not spil.weights
        source = spil.weights or config.model.weights * (name == frozen_form(config.model.name))
        weights = model.weights if is_the_model else load_weights(name, source, config.seed)
        bank = GaborBank(**{key.name: spil.gabor[key.name] for key in fields(GaborBank)})
        gabor = bank if spil.gabor.enabled else None
        view = spil.image_size or config.data.image_size, model.view[1]
        return cls(Descriptor(name, spil.stages, gabor, config.precision), weights, view)


class Fit(NamedTuple):
    """A ridge fit with every training image's scores, the same on all hosts."""

    ridge: RidgeFit
    labels: Int[np.ndarray, " images"]
    class_prior: Float[np.ndarray, " classes"]  # The classes' shares of the weight in the solve.

    def as_discriminant(self) -> Self:
        return self._replace(ridge=as_discriminant(self.ridge, self.labels, self.class_prior))

    def temperature(self) -> float:
        """What makes logits of the scores, found without the validation set."""
        is_biased = has_small_class(self.labels, len(self.class_prior))
        expected = _USUAL_TEMPERATURE if is_biased else None
        return fit_temperature(self.ridge.leave_group_out, self.labels, self.class_prior, expected)


def fit_on_training_set(
    dataset: Dataset, extractor: Extractor, options: RidgeOptions, columns: int | None = None
) -> Fit:
    """Each host describes and sums its own share of the groups."""
    catalog = dataset.split.catalog
    training = np.flatnonzero(catalog.splits == "train")
    labels, groups = catalog.labels[training], np.unique_inverse(catalog.groups[training])[1]
    own = np.flatnonzero(groups % jax.process_count() == jax.process_index())
    store, rows = dataset.stores[extractor.view], dataset.split.rows[training[own]]
    x = describe(extractor.descriptor, extractor.weights, store, rows)[:, :columns]
    classes = len(catalog.classes)
    fit = fit_ridge(x, labels[own], classes, options, groups[own], devices.sum_over_hosts)
    scores = (devices.gather_rows(part, own, len(training)) for part in fit[2:])
    whole = RidgeFit(fit.network, fit.ridge, *scores)
    return Fit(whole, labels, class_shares(labels, classes, options))


def closed_form_head(
    dataset: Dataset, model: Extractor, spil: Extractor, balanced: bool
) -> Weights:
    """The linear ridge solution on the pooled features, scaled to logits."""
    # Where S-PIL has looked through the same network, its cached first columns are these features.
    shared = spil.weights is model.weights and spil.view == model.view
    options = RidgeOptions(hidden=0, class_weight_power=float(balanced))
    width = outline(model.descriptor.extractor).pooled_width
    fit = fit_on_training_set(dataset, spil if shared else model, options, width)
    fit = fit.as_discriminant()
    mean, deviation, _, output = (np.asarray(array) for array in fit.ridge.network)
    output = output / np.float32(fit.temperature())
    weight = output[:-1].T / deviation
    return {HEAD_WEIGHT: weight, HEAD_BIAS: output[-1] - weight @ mean}
