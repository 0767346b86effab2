"""One config's stages, from S-PIL to a calibrated model."""

from collections.abc import Sequence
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
from hrl_jax.pipeline.deep import fine_tune, for_few_images, make_feed, make_recipe
from hrl_jax.pipeline.shallow import Extractor, Fit, closed_form_head, fit_on_training_set
from hrl_jax.pipeline.split_outputs import split_logits
from hrl_jax.pipeline.training_folder import TrainingFolder
from hrl_jax.scoring.calibration import fit_temperature, softmax
from hrl_jax.spil.joining import joined_weights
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
    spil: Extractor  # The network itself, where nothing reads descriptors.

    @classmethod
    def of(cls, config: ConfigDict) -> Self:
        """Tries all that can be refused, so that nothing is after the long work."""
        if config.train.epochs:
            check_batch_size(config.train.batch_size, config.train.accumulation)
        recipe, network = make_recipe(config), Extractor.of_model(config)
        describes = config.spil.enabled or config.model.join_descriptors
        spil = Extractor.of_spil(config, network) if describes else network
        return cls(config, recipe, network, spil)

    @property
    def task(self) -> str:
        return self.config.model.task

    @property
    def views(self) -> list[View]:
        return [self.network.view, self.spil.view]

    @property
    def starting_weights(self) -> list[Weights]:
        return [self.network.weights, self.spil.weights]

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
        if config.spil.enabled:
            with timed(dataset.seconds, "Descriptors and S-PIL"):
                fit = self.fit_spil(dataset)
                confusing = folder.keep_confusing(*self.confusing(dataset, fit))
        if not config.train.epochs:
            model = self.closed_form(dataset, fit)
        else:
            trainer = self.trainer(dataset, confusing)
            with timed(dataset.seconds, "Training"):
                model = fine_tune(config, dataset, trainer, folder)
            del trainer
            if config.model.closed_form_finish and not self.recipe.branches:
                with timed(dataset.seconds, "Closed-form finish"):
                    model = self.finished(model, dataset)
        with timed(dataset.seconds, "Prediction"):
            return self._calibrated(model.with_flips(config.test_time_augmentation), dataset)

    def fit_spil(self, dataset: Dataset) -> Fit:
        spil = self.config.spil
        options = RidgeOptions(spil.hidden, spil.class_weight_power, spil.ridge, self.config.seed)
        return fit_on_training_set(dataset, self.spil, options)

    def confusing(self, dataset: Dataset, fit: Fit) -> tuple[np.ndarray, np.ndarray]:
        """Their ids and errors, worst first."""
        catalog = dataset.split.catalog
        errors = squared_errors(fit.ridge, fit.labels, self.config.spil.ranking)
        worst = most_confusing(errors, self.config.spil.confusing_fraction)
        say(f"S-PIL finds {len(worst):,} of {len(errors):,} training images confusing.")
        return catalog.ids[catalog.splits == "train"][worst], errors[worst].astype(float).round(6)

    def closed_form(self, dataset: Dataset, fit: Fit) -> Model:
        """S-PIL as the classifier."""
        fit = fit.as_discriminant() if self.config.spil.discriminant else fit
        descriptor, weights, view = self.spil.descriptor, self.spil.weights, self.spil.view
        function = ClosedForm(descriptor.extractor, *view, descriptor.stages, descriptor.gabor)
        member = Member(function, with_ridge_network(weights, fit.ridge.network))
        prior = tuple(fit.class_prior.tolist())
        return Model(dataset.split.catalog.classes, (member,), prior, fit.temperature())

    def trainer(self, dataset: Dataset, repeated: Sequence[str]) -> Trainer:
        """At its first step. `repeated` are the ids of the images that an epoch holds again."""
        config, recipe, weights, joined_width = self.config, self.recipe, self.network.weights, 0
        counts = np.bincount(dataset.labels("train"))
        if counts.sum() - counts.max() < config.train.few_images:
            say("With so few images, also try --config=closed_form. It is often better.")
            recipe = for_few_images(config, recipe)
        if config.model.join_descriptors:
            fitted = fit_on_training_set(dataset, self.spil, RidgeOptions(hidden=0)).ridge.network
            joined, joined_width = joined_weights(self.spil.weights, fitted), len(fitted.mean)
            frozen, weights = [*recipe.frozen_paths, *joined], weights | joined
            recipe = replace(recipe, frozen_paths=frozen, joined=self.spil.descriptor)
        if config.model.closed_form_start:
            with timed(dataset.seconds, "Closed-form start"):
                head = closed_form_head(dataset, self.network, self.spil, is_balanced(config))
        else:
            classes = len(dataset.split.catalog.classes)
            head = random_head(config.model.name, classes, config.seed, joined_width)
        return Trainer(recipe, weights | head, make_feed(config, dataset, repeated))

    def finished(self, model: Model, dataset: Dataset) -> Model:
        """Averages the trained head with the ridge solution on the trained features."""
        function, weights = cast(Member, model.members[0])
        tuned = replace(self.network, weights=weights)
        refitted = closed_form_head(dataset, tuned, tuned, is_balanced(self.config))
        head = {path: (weights[path] + refitted[path]) / 2 for path in refitted}
        return replace(model, members=(Member(function, weights | head),))

    def _calibrated(self, model: Model, dataset: Dataset) -> Trained:
        logits, labels = split_logits(model, dataset, "validation"), dataset.labels("validation")
        networks = list(logits.swapaxes(0, 1))
        if self.config.ensemble.combine == "svm":
            model = stacked(self.config, model, list(map(softmax, networks)), dataset)
        elif len(labels):
            temperature = fit_temperature(
                logits.mean(1), labels, model.class_prior, model.temperature
            )
            model = replace(model, temperature=temperature)
        return Trained(model, model.combine(networks))


def is_balanced(config: ConfigDict) -> bool:
    return config.train.class_correction or config.train.balance_classes
