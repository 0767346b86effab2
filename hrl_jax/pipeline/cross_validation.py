"""Trains a plan on each fold, and predicts every image with the model that has not seen it."""

from dataclasses import replace

import numpy as np
from ml_collections import ConfigDict

from hrl_jax.console import say
from hrl_jax.data.folds import Folds, make_folds
from hrl_jax.data.splits import Split
from hrl_jax.inference.model import Model, mean_of
from hrl_jax.pipeline.dataset import Dataset, timed
from hrl_jax.pipeline.ensembles import Plan
from hrl_jax.pipeline.held_out import Reasons, without
from hrl_jax.pipeline.split_outputs import split_probabilities
from hrl_jax.pipeline.training_folder import TrainingFolder


def divide(config: ConfigDict, pool: Split, unclear: Reasons) -> Folds:
    """Unclear images train the other folds' models, and are never scored."""
    reasons = np.full(pool.rows.max() + 1, "", unclear.dtype)
    reasons[pool.rows] = unclear
    data = config.data
    folds = make_folds(without(pool, unclear), config.folds, data.split_seed, data.split_fractions)
    splits = tuple(without(split, reasons[split.rows]) for split in folds.splits)
    whole, faults = folds.whole, reasons[folds.whole.rows]
    catalog, is_unclear = whole.catalog, faults != ""
    unscored = dict(zip(catalog.ids[is_unclear].tolist(), faults[is_unclear].tolist(), strict=True))
    notes = [
        f"{config.folds} folds of {np.count_nonzero(folds.of_image >= 0):,} images in all. Each is "
        "predicted by a model that trains and validates on the others.",
        *([f"{len(unscored):,} blurry or far-away images only train."] if unscored else []),
    ]
    whole = replace(
        whole,
        catalog=replace(catalog, splits=np.where(is_unclear, "train", catalog.splits)),
        unscored={**whole.unscored, **unscored},
        notes=(*whole.notes, *notes),
    )
    return Folds(whole, folds.of_image, splits)


def cross_validate(
    plan: Plan, dataset: Dataset, folds: Folds, folder: TrainingFolder
) -> tuple[Model, dict[str, np.ndarray]]:
    """The mean of the folds' models, and probabilities by split, with NaN in other images' rows.

    Where the source has a test set, that mean predicts it, and the folds are the validation set.
    """
    catalog, models = folds.whole.catalog, []
    out_of_fold, inner = np.full((2, len(catalog), len(catalog.classes)), np.nan)
    for fold, split in enumerate(folds.splits):
        say(f"Fold {fold + 1} of {len(folds.splits)}.")
        own = replace(dataset, split=split)
        model, validation = plan.fit(own, folder.part(f"fold{fold}"))
        models.append(model)
        inner[folds.places(fold, "validation")] = validation
        with timed(dataset.seconds, "Prediction"):
            out_of_fold[folds.places(fold, "test")] = split_probabilities(model, own, "test")
    model = mean_of(models)
    if not folds.has_own_test:
        return model, {"validation": inner, "test": out_of_fold}
    test = np.full_like(inner, np.nan)
    with timed(dataset.seconds, "Prediction"):
        test[catalog.splits == "test"] = split_probabilities(model, dataset, "test")
    return model, {"validation": out_of_fold, "test": test}
