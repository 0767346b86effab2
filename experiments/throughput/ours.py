"""This package's side: the same trainer, predictor and S-PIL that `hrl train` runs."""

import itertools
from pathlib import Path

import jax
import numpy as np

from experiments.throughput import work
from experiments.throughput.work import CLASSES, Job, Line, timed
from hrl_jax import devices
from hrl_jax.data.sampling import Sampler
from hrl_jax.data.store import open_store
from hrl_jax.imaging.augmentation import Augmentation
from hrl_jax.imaging.gabor import GaborBank
from hrl_jax.inference.members import FineTuned
from hrl_jax.inference.model import Member, Model
from hrl_jax.models.network import Weights
from hrl_jax.models.weights import load_weights, random_head
from hrl_jax.spil.descriptors import Descriptor
from hrl_jax.spil.ridge import RidgeOptions, fit_ridge
from hrl_jax.spil.selection import most_confusing, squared_errors
from hrl_jax.training.feed import Examples, Feed
from hrl_jax.training.loop import Recipe, Trainer


def _start(job: Job) -> Weights:
    devices.prepare()
    return load_weights(job.model, "random") | random_head(job.model, CLASSES, seed=0)


def training(job: Job, folder: Path) -> dict[str, Line]:
    """`files` decodes the JPEGs into the cache and streams from there."""
    weights, (name,) = _start(job), job.lines
    if name == "files":
        pixels = open_store(work.jpegs(folder, job.images), job.size).pixels
    else:
        pixels = work.pixels(job)
    examples = Examples(pixels, np.arange(job.images), work.labels(job))
    feed = Feed(examples, Sampler(job.images), job.batch, resident=name == "device")
    augmentation = Augmentation(**work.AUGMENTATION, flip_horizontal=True, flip_vertical=True)
    trainer = Trainer(Recipe(job.model, epochs=1, augmentation=augmentation), weights, feed)
    losses = itertools.chain.from_iterable(map(trainer.losses, itertools.count()))

    def run(steps: int) -> None:
        for loss in devices.run_ahead(itertools.islice(losses, steps)):
            float(loss)

    return {name: timed(run)}


def inference(job: Job, _: Path) -> dict[str, Line]:
    member = Member(FineTuned(job.model, job.size, "squash"), _start(job))
    model = Model(tuple(map(str, range(CLASSES))), (member,), (1 / CLASSES,) * CLASSES)
    batches = itertools.repeat({member.view: work.pixels(job)[: job.batch]})
    logits = model.logits(batches, job.batch, "auto")
    line = timed(lambda steps: list(itertools.islice(logits, steps)))

    def after_the_waiting_batches(steps: int) -> float:
        if hardware() != "cpu":
            line(devices.LEAD + 1)  # These were computed while the other side had its turn.
        return line(steps)

    return {"bare": after_the_waiting_batches}


def spil(job: Job, _: Path) -> dict[str, Line]:
    weights, pixels, labels = _start(job), work.pixels(job), work.labels(job)
    descriptor = Descriptor(job.model, gabor=GaborBank(), precision="auto")

    def confusing() -> np.ndarray:
        x = np.concatenate(list(descriptor.stream(weights, pixels, np.arange(job.images))))
        fit = fit_ridge(x, labels, CLASSES, RidgeOptions())
        return most_confusing(squared_errors(fit, labels), 0.1)

    return {"bare": timed(lambda steps: [confusing() for _ in range(steps)])}


def trace(line: Line, folder: Path) -> None:
    with jax.profiler.trace(folder):
        line(3)


def rest() -> None:
    """Lets the batches that were launched ahead finish."""
    jax.block_until_ready(jax.live_arrays())


def peak_device_bytes() -> int:
    return (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use", 0)


def hardware() -> str:
    return jax.local_devices()[0].device_kind
