"""One config's stages, from S-PIL to a calibrated model."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self, cast

import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict

from hrl_jax.console import say
from hrl_jax.data.decoding import View
from hrl_jax.data.taxonomy import partition
from hrl_jax.data.taxonomy_sources import AUTO, find_tree
from hrl_jax.errors import some
from hrl_jax.inference.members import ClosedForm, with_ridge_network
from hrl_jax.inference.model import Member, Model, spread_over
from hrl_jax.inference.stacking import fit_stack
from hrl_jax.models.network import Weights
from hrl_jax.models.weights import random_head
from hrl_jax.pipeline.dataset import Dataset, timed
from hrl_jax.pipeline.deep import fine_tune, make_feed, make_recipe
from hrl_jax.pipeline.shallow import Extractor, Fit, closed_form_head, fit_on_training_set
from hrl_jax.pipeline.split_outputs import split_logits
from hrl_jax.pipeline.training_folder import TrainingFolder
from hrl_jax.scoring.calibration import fit_temperature, softmax
from hrl_jax.spil.ridge import RidgeOptions
from hrl_jax.spil.selection import most_confusing, squared_errors
from hrl_jax.training.feed import check_batch_size
from hrl_jax.training.loop import Recipe, Trainer

_LEAST_PARTS = 20  # No merged class holds more than this part of a small set.


class Trained(NamedTuple):
    model: Model
    validation: Float[np.ndarray, "images classes"]  # Its probabilities there.


def joined(model: Model, members: list[Trained]) -> Trained:
    """A model that is made of `members`, without predicting anything again."""
    return Trained(model, model.combine([member.validation for member in members]))


def stacked(config: ConfigDict, model: Model, inputs: list[np.ndarray], dataset: Dataset) -> Model:
    """The model's members under an SVM, fitted to their probabilities on validation."""
    svm, labels = config.ensemble.svm, dataset.labels("validation")
    stack = fit_stack(inputs, labels, variance=svm.variance, gamma=svm.gamma, cost=svm.cost)
    if unseen := [name for label, name in enumerate(model.classes) if label not in labels]:
        say(f"Note: validation has no image of {some(unseen)}, so the SVM never predicts it.")
    prior = (1 / len(model.classes),) * len(model.classes)
    return replace(model, combiner=stack, class_prior=prior, temperature=1.0)


@dataclass(frozen=True)
class Learner:
    config: ConfigDict
    recipe: Recipe
    network: Extractor
    spil: Extractor | None

    @classmethod
    def of(cls, config: ConfigDict) -> Self:
        """Tries all that can be refused, so that nothing is after the long work."""
        if config.train.epochs:
            check_batch_size(config.train.batch_size, config.train.accumulation)
        recipe, network = make_recipe(config), Extractor.of_model(config)
        spil = Extractor.of_spil(config, network) if config.spil.enabled else None
        return cls(config, recipe, network, spil)

    @property
    def task(self) -> str:
        return self.config.model.task

    @property
    def views(self) -> list[View]:
        return [extractor.view for extractor in (self.network, self.spil) if extractor]

    @property
    def starting_weights(self) -> list[Weights]:
        return [extractor.weights for extractor in (self.network, self.spil) if extractor]

    def fit(self, dataset: Dataset, folder: TrainingFolder) -> Trained:
        if self.task or not self.config.model.max_class_size:
            return self._fit_classes(dataset, folder)
        classes = dataset.split.catalog.classes
        counts = np.bincount(dataset.labels("train"), minlength=len(classes))
        largest = min(self.config.model.max_class_size, int(counts.sum()) // _LEAST_PARTS)
        merger = partition(dataset.tree or find_tree(AUTO, classes), counts, largest)
        say(
            f"With at most {largest:,} images in a merged class, the tree's {len(classes):,} "
            f"labels make {len(merger.names):,} training classes."
        )
        if len(merger.names) == len(classes):
            return self._fit_classes(dataset, folder)
        inner = self._fit_classes(dataset.relabelled(merger), folder)
        return joined(spread_over(classes, inner.model, merger.shares(counts)), [inner])

    def _fit_classes(self, dataset: Dataset, folder: TrainingFolder) -> Trained:
        config, confusing = self.config, []
        if self.spil:
            with timed(dataset.seconds, "Descriptors and S-PIL"):
                spil = config.spil
                options = RidgeOptions(
                    spil.hidden, spil.class_weight_power, spil.ridge, config.seed
                )
                fit = fit_on_training_set(dataset, self.spil, options)
                confusing = self._find_confusing(dataset, fit, folder)
        if self.spil and not config.train.epochs:
            fit = fit.as_discriminant() if config.spil.discriminant else fit
            model = _closed_form_model(self.spil, fit, dataset.split.catalog.classes)
        else:
            weights = self.network.weights | self._head(dataset)
            with timed(dataset.seconds, "Training"):
                trainer = Trainer(self.recipe, weights, make_feed(config, dataset, confusing))
                model = fine_tune(config, dataset, trainer, folder)
                del trainer
            if config.model.closed_form_finish and not self.recipe.branches:
                with timed(dataset.seconds, "Closed-form finish"):
                    model = self._finished(model, dataset)
        with timed(dataset.seconds, "Prediction"):
            return self._calibrated(model.with_flips(config.test_time_augmentation), dataset)

    def _find_confusing(self, dataset: Dataset, fit: Fit, folder: TrainingFolder) -> list[str]:
        catalog = dataset.split.catalog
        errors = squared_errors(fit.ridge, fit.labels, self.config.spil.ranking)
        worst = most_confusing(errors, self.config.spil.confusing_fraction)
        say(f"S-PIL finds {len(worst):,} of {len(errors):,} training images confusing.")
        ids = catalog.ids[catalog.splits == "train"]
        return folder.keep_confusing(ids[worst], errors[worst].astype(float).round(6))

    def _head(self, dataset: Dataset) -> Weights:
        config = self.config
        if not config.model.closed_form_start:
            return random_head(config.model.name, len(dataset.split.catalog.classes), config.seed)
        with timed(dataset.seconds, "Closed-form start"):
            return closed_form_head(dataset, self.network, self.spil, is_balanced(config))

    def _finished(self, model: Model, dataset: Dataset) -> Model:
        """Averages the trained head with the ridge solution on the trained features."""
        function, weights = cast(Member, model.members[0])
        tuned = replace(self.network, weights=weights)
        refitted = closed_form_head(dataset, tuned, None, is_balanced(self.config))
        head = {path: (weights[path] + refitted[path]) / 2 for path in refitted}
        return replace(model, members=(Member(function, weights | head),))

    def _calibrated(self, model: Model, dataset: Dataset) -> Trained:
        logits, labels = split_logits(model, dataset, "validation"), dataset.labels("validation")
        networks = list(logits.swapaxes(0, 1))
        if self.config.ensemble.combine == "svm":
            model = stacked(self.config, model, list(map(softmax, networks)), dataset)
        elif len(labels):
            temperature = fit_temperature(logits.mean(1), labels, model.class_prior)
            model = replace(model, temperature=temperature)
        return Trained(model, model.combine(networks))


def is_balanced(config: ConfigDict) -> bool:
    return config.train.class_correction or config.train.balance_classes


def _closed_form_model(spil: Extractor, fit: Fit, classes: tuple[str, ...]) -> Model:
    descriptor = spil.descriptor
    function = ClosedForm(descriptor.extractor, *spil.view, descriptor.stages, descriptor.gabor)
    member = Member(function, with_ridge_network(spil.weights, fit.ridge.network))
    return Model(classes, (member,), tuple(fit.class_prior.tolist()), fit.temperature())
