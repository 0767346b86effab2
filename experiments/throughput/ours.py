"""This package's side: the same trainer, predictor and S-PIL that `hrl train` runs."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np

from experiments.throughput import work
from experiments.throughput.work import CLASSES, Job, Workload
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


def training(job: Job, folder: Path) -> Workload:
    weights, streamed = _start(job), job.line == "files"
    if streamed:
        pixels = open_store(work.jpegs(folder, job.images), job.size).pixels
    else:
        pixels = work.pixels(job)
    examples = Examples(pixels, np.arange(job.images), work.labels(job))
    feed = Feed(examples, Sampler(job.images), job.batch, resident=not streamed)
    augmentation = Augmentation(**work.AUGMENTATION, flip_horizontal=True, flip_vertical=True)
    recipe = Recipe(job.model, epochs=1, augmentation=None if job.line == "bare" else augmentation)
    trainer = Trainer(recipe, weights, feed)
    losses = itertools.chain.from_iterable(map(trainer.losses, itertools.count()))
    return Workload(map(float, devices.run_ahead(losses)), lambda _: None, job.batch)


def inference(job: Job, _: Path) -> Workload:
    member = Member(FineTuned(job.model, job.size, "squash"), _start(job))
    model = Model(tuple(map(str, range(CLASSES))), (member,), (1 / CLASSES,) * CLASSES)
    batches = itertools.repeat({member.view: work.pixels(job)[: job.batch]})
    return Workload(model.logits(batches, job.batch, "auto"), lambda _: None, job.batch)


def spil(job: Job, _: Path) -> Workload:
    weights, pixels, labels = _start(job), work.pixels(job), work.labels(job)
    descriptor = Descriptor(job.model, gabor=GaborBank(), precision="auto")

    def confusing() -> Iterator[np.ndarray]:
        while True:
            x = np.concatenate(list(descriptor.stream(weights, pixels, np.arange(job.images))))
            fit = fit_ridge(x, labels, CLASSES, RidgeOptions())
            yield most_confusing(squared_errors(fit, labels), 0.1)

    return Workload(confusing(), lambda _: None, job.images)


def trace(workload: Workload, folder: Path) -> None:
    for _ in itertools.islice(devices.profiled(workload.steps, range(3), folder), 4):
        pass


def peak_device_bytes() -> int:
    return (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use", 0)


def hardware() -> str:
    return jax.local_devices()[0].device_kind
