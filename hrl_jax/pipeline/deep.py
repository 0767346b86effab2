"""The stage with gradient steps: fine-tuning the network on the 2:1 stream."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Int
from ml_collections import ConfigDict

from hrl_jax.data.balancing import BalancedSampler
from hrl_jax.data.decoding import method
from hrl_jax.data.sampling import Sampler
from hrl_jax.imaging.augmentation import Augmentation
from hrl_jax.inference.members import Branched, FineTuned, Joined
from hrl_jax.inference.model import Member, Model
from hrl_jax.models.backbones import find_backbone
from hrl_jax.models.network import Weights, is_running_statistic
from hrl_jax.models.weights import frozen_before_last, frozen_paths, outline
from hrl_jax.pipeline.dataset import Dataset
from hrl_jax.pipeline.split_outputs import split_logits
from hrl_jax.pipeline.training_folder import TrainingFolder
from hrl_jax.scoring.calibration import prior_weights, softmax
from hrl_jax.scoring.metrics import score
from hrl_jax.training.center_loss import CenterLoss
from hrl_jax.training.feed import Examples, Feed
from hrl_jax.training.loop import Recipe, Trainer, fit, stream_frequencies
from hrl_jax.training.optimizers import Optimizer

_UNNORMALISED_RATE = 0.2  # Of the backbone's own, which diverges under frozen statistics.


def make_recipe(config: ConfigDict) -> Recipe:
    train, name = config.train, config.model.name
    optimizer = Optimizer(
        train.optimizer,
        train.learning_rate or find_backbone(name).tuning_rate,
        train.schedule,
        train.warmup,
        train.momentum,
        train.weight_decay,
        train.divide_every,
        train.divide_by,
    )
    stages = frozen_paths(name, config.model.frozen_stages)
    depths = [
        max(stages, frozen_before_last(name, count), key=len)
        for count in config.model.tuned_convolutions
    ]
    least = find_backbone(name).smallest_image / config.data.image_size
    augmentation = Augmentation(**dict(config.augment, window=max(config.augment.window, least)))
    return Recipe(
        backbone=name,
        epochs=train.epochs,
        patience=train.patience,
        optimizer=optimizer,
        augmentation=augmentation,
        frozen_paths=depths[0] if depths else stages,
        class_correction=train.class_correction,
        precision=config.precision,
        checkpoint_seconds=train.checkpoint_seconds,
        center_loss=CenterLoss(train.center_loss, train.center_rate) if train.center_loss else None,
        branches=depths if len(depths) > 1 else (),
    )


def for_few_images(config: ConfigDict, recipe: Recipe) -> Recipe:
    """A small validation set picks an epoch by chance, so the annealed one is kept.

    Batch statistics would move the features from under the head, which few images cannot mend.
    """
    recipe = replace(recipe, keeps_last=config.train.schedule == "one_cycle")
    name, optimizer = config.model.name, recipe.optimizer
    statistics = [path for path in outline(name).shapes if is_running_statistic(path)]
    is_pretrained = config.model.weights != "random" and not find_backbone(name).base
    if not statistics or not is_pretrained or recipe.branches:
        return recipe
    rate = config.train.learning_rate or optimizer.learning_rate * _UNNORMALISED_RATE
    frozen = [*recipe.frozen_paths, *statistics]
    return replace(recipe, frozen_paths=frozen, optimizer=replace(optimizer, learning_rate=rate))


def make_feed(config: ConfigDict, dataset: Dataset, confusing: Sequence[str]) -> Feed:
    catalog = dataset.split.catalog
    training = catalog.splits == "train"
    resize = method(config.data.resize, config.data.remove_hair)
    pixels = dataset.stores[config.data.image_size, resize].pixels
    examples = Examples(pixels, dataset.split.rows[training], catalog.labels[training])
    repeated = np.flatnonzero(np.isin(catalog.ids[training], confusing))
    sampler = Sampler(len(examples.rows), repeated, config.spil.repeat, config.seed)
    if config.train.balance_classes:
        sampler = BalancedSampler(**vars(sampler), labels=examples.labels)
    resident = {"resident": True, "streamed": False}.get(config.train.images)
    return Feed(examples, sampler, config.train.batch_size, config.train.accumulation, resident)


def as_model(config: ConfigDict, dataset: Dataset, trainer: Trainer, weights: Weights) -> Model:
    """The trainer's network with these weights, not yet calibrated."""
    classes, recipe = dataset.split.catalog.classes, trainer.recipe
    prior = stream_frequencies(trainer.feed, len(classes))
    if recipe.class_correction:
        prior = np.full(len(classes), 1 / len(classes))
    resize = method(config.data.resize, config.data.remove_hair)
    plain = recipe.backbone, config.data.image_size, resize
    function = Branched(*plain, len(recipe.branches)) if recipe.branches else FineTuned(*plain)
    if joined := recipe.joined:
        function = Joined(*plain, joined.extractor, joined.stages, joined.gabor)
    return Model(classes, (Member(function, weights),), tuple(prior.tolist()))


def fine_tune(
    config: ConfigDict, dataset: Dataset, trainer: Trainer, folder: TrainingFolder
) -> Model:
    """The model of the epoch that scored best on validation."""
    labels = dataset.labels("validation")

    def validate(weights: Weights) -> dict[str, Any]:
        if not len(labels):
            return {}
        model = as_model(config, dataset, trainer, weights)
        logits = split_logits(model, dataset, "validation", config.precision).mean(1)
        return _validation_columns(logits, labels, model.classes, np.array(model.class_prior))

    with folder.history() as record:
        best = fit(trainer, folder.checkpoints, validate, record, folder.profile)
    return as_model(config, dataset, trainer, best)


def _validation_columns(
    logits: np.ndarray, labels: Int[np.ndarray, " n"], classes: tuple[str, ...], prior: np.ndarray
) -> dict[str, Any]:
    if not np.isfinite(logits).all():
        raise FloatingPointError
    probabilities = softmax(logits.astype(float))
    scores = score(labels, probabilities, classes)
    surprise = -np.log(np.maximum(probabilities[np.arange(len(labels)), labels], 1e-12))
    return {
        "validation_loss": float(np.average(surprise, weights=prior_weights(labels, prior))),
        "validation_balanced_accuracy": scores["balanced_accuracy"],
        "validation_mean_auc": scores["mean_auc"],
    }
