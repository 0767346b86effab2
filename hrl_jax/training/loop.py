"""Epochs of steps, with validation, early stopping and checkpoints."""

import math
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import numpy as np

from hrl_jax import devices
from hrl_jax.console import progress, say
from hrl_jax.errors import UserError
from hrl_jax.imaging.augmentation import Augmentation
from hrl_jax.interrupts import deferred_interrupts
from hrl_jax.models.branches import tuned_copies
from hrl_jax.models.network import HEAD_BIAS, HEAD_WEIGHT, Weights
from hrl_jax.models.weights import fold_norms
from hrl_jax.spil.descriptors import Descriptor
from hrl_jax.training.center_loss import CENTRES, CenterLoss
from hrl_jax.training.checkpoints import Checkpoints, Position
from hrl_jax.training.feed import Feed
from hrl_jax.training.optimizers import Optimizer
from hrl_jax.training.step import Constants, make_step, start_state

type Row = dict[str, Any]

_PROFILED_STEPS = range(2, 7)  # After compilation, and few enough for XProf to open.
_STOPPING = "Saving a checkpoint, then stopping. The same command goes on from there."


@dataclass(frozen=True)
class Recipe:
    backbone: str
    epochs: int
    patience: int = 0  # Epochs without a better validation score before stopping; 0 never stops.
    keeps_last: bool = False  # Whether the final epoch, once reached, wins over the best one.
    optimizer: Optimizer = field(default_factory=Optimizer)
    augmentation: Augmentation | None = None
    frozen_paths: Collection[str] = ()
    class_correction: bool = False
    precision: str = "auto"
    checkpoint_seconds: float = 300
    center_loss: CenterLoss | None = None
    # To train several networks on one trunk: the paths that each freezes, for `frozen_paths`.
    branches: Sequence[Collection[str]] = ()
    joined: Descriptor | None = None  # What the head sees beside the network's own features.


class Trainer:
    """The compiled step and its state on the devices."""

    def __init__(self, recipe: Recipe, weights: Weights, feed: Feed) -> None:
        self.recipe, self.feed = recipe, feed
        self.steps_per_epoch = feed.sampler.steps(feed.batch_size)
        optimizer = recipe.optimizer.build(
            recipe.epochs * self.steps_per_epoch, self.steps_per_epoch
        )
        dtype = devices.compute_dtype(recipe.precision)
        self.step = make_step(
            recipe.backbone,
            recipe.augmentation,
            optimizer,
            dtype,
            recipe.center_loss,
            len(recipe.branches),
            recipe.joined,
        )
        prior = stream_frequencies(feed, len(weights[HEAD_BIAS]))
        frozen = max(recipe.branches, key=len, default=recipe.frozen_paths)
        self.frozen = {path: weights[path] for path in frozen}
        if recipe.center_loss is not None:
            weights = weights | {CENTRES: np.zeros_like(weights[HEAD_WEIGHT])}
        if recipe.branches:
            weights = tuned_copies(weights, recipe.branches)
        self.state = start_state(weights, self.frozen, optimizer)
        log_prior = np.log(prior, dtype=np.float32) * recipe.class_correction
        self.constants = devices.replicate(
            Constants(
                fold_norms(recipe.backbone, self.frozen, recipe.precision),
                log_prior,
                feed.resident_images(),
            )
        )

    def losses(self, epoch: int, first_step: int = 0) -> Iterator[jax.Array]:
        """Launches a step for each item taken, and never waits for the device."""
        self.state = devices.replicate(self.state)
        for batch in self.feed.batches(epoch, first_step):
            self.state, loss = self.step(self.state, self.constants, batch)
            yield loss

    def tuned_weights(self) -> Weights:
        stats = {path: w for path, w in self.state.stats.items() if not path.endswith(CENTRES)}
        return jax.tree.map(np.array, jax.device_get(self.state.params | stats))


def stream_frequencies(feed: Feed, classes: int) -> np.ndarray:
    """Class frequencies as the network meets them, repeats included."""
    counts = np.bincount(feed.examples.labels[feed.sampler.rows()], minlength=classes)
    counts = np.maximum(counts, 0.5)  # A class without images must not have a log of −∞.
    return counts / counts.sum()


def fit(
    trainer: Trainer,
    folder: Path,
    validate: Callable[[Weights], Row],
    record: Callable[[list[Row]], None],
    profile: Path | None = None,
) -> Weights:
    """Trains, or resumes from the checkpoints in `folder`, and returns the best epoch's weights.

    `validate` gives an epoch's validation columns, and `record` is handed the history so far.
    """
    recipe = trainer.recipe
    with deferred_interrupts(_STOPPING) as is_interrupted, Checkpoints(folder) as checkpoints:
        start: dict[str, Any] = {"state": trainer.state, "best": trainer.tuned_weights()}
        restored, position = checkpoints.restore(start)
        trainer.state, best = restored["state"], restored["best"]
        del start, restored
        if position.history or position.steps:
            say(f"Resuming epoch {len(position.history) + 1} after {position.steps} steps.")

        def save() -> None:
            if not all(np.isfinite(w).all() for w in trainer.tuned_weights().values()):
                raise _diverged(position)
            checkpoints.save({"state": trainer.state, "best": best}, position)
            if devices.on_any_host(is_interrupted()):
                raise KeyboardInterrupt

        while not _is_finished(recipe, position):
            row = _train_epoch(trainer, position, save, is_interrupted, profile)
            profile = None
            weights = trainer.tuned_weights()
            try:
                row |= validate(trainer.frozen | weights)
            except FloatingPointError:
                raise _diverged(position) from None
            history, best_epoch = position.history, position.best_epoch
            is_kept = not best_epoch or (recipe.keeps_last and row["epoch"] == recipe.epochs)
            if is_kept or _merit(row) > _merit(history[best_epoch - 1]):
                best, best_epoch = weights, row["epoch"]
            position = Position([*history, row], best_epoch)
            save()
            record(position.history)
            say(_describe(row, recipe.epochs))
        record(position.history)
    say(f"Keeping the weights of epoch {position.best_epoch}.")
    return trainer.frozen | best


def _train_epoch(
    trainer: Trainer,
    position: Position,
    save: Callable[[], None],
    is_interrupted: Callable[[], bool],
    profile: Path | None,
) -> Row:
    epoch, feed = len(position.history) + 1, trainer.feed
    images, batch_size = len(feed.sampler), feed.batch_size
    losses = trainer.losses(epoch, position.steps)
    if profile is not None:
        losses = devices.profiled(losses, _PROFILED_STEPS, profile)

    def is_due() -> bool:
        return is_interrupted() or time.monotonic() - started > trainer.recipe.checkpoint_seconds

    task = f"Epoch {epoch}/{trainer.recipe.epochs}"
    with progress(task, images, done=min(images, position.steps * batch_size)) as advance:
        while True:
            started = time.monotonic()
            for loss in devices.run_ahead(devices.until(losses, is_due)):
                counted = min(batch_size, images - position.steps * batch_size)
                position.loss += float(loss) * counted
                if not math.isfinite(position.loss):
                    raise _diverged(position)
                position.steps += 1
                advance(counted)
            position.seconds += time.monotonic() - started
            if position.steps == trainer.steps_per_epoch:
                break
            save()
    return {
        "epoch": epoch,
        "images": images,
        "seconds": round(position.seconds, 3),
        "train_loss": position.loss / images,
    }


def _is_finished(recipe: Recipe, position: Position) -> bool:
    epochs = len(position.history)
    return epochs >= recipe.epochs or 0 < recipe.patience <= epochs - position.best_epoch


def _merit(row: Row) -> tuple[float, float, int]:
    """Mean AUC decides, then loss. With no validation set, the latest epoch wins."""
    return row.get("validation_mean_auc") or 0, -row.get("validation_loss", 0), row["epoch"]


def _diverged(position: Position) -> UserError:
    return UserError(
        f"training diverged in epoch {len(position.history) + 1}: the loss or the weights are no "
        "longer finite. The last good checkpoint is kept. Train in a new folder with a lower "
        "train.learning_rate."
    )


def _describe(row: Row, epochs: int) -> str:
    scores = (
        f"{name.removeprefix('validation_').replace('_', ' ').replace('auc', 'AUC')} {value:.3f}"
        for name, value in row.items()
        if name.startswith("validation_") and value is not None
    )
    validation = ", ".join(scores)
    return (
        f"Epoch {row['epoch']}/{epochs}: {row['images'] / row['seconds']:,.0f} images/s, "
        f"loss {row['train_loss']:.3f}" + (f"; validation {validation}" if validation else "")
    )
