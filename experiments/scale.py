"""Seconds and memory of each stage of training, at 10,000 and 100,000 small images.

    python -m experiments.scale

Memory is the peak of anonymous memory, which leaves out the mapped cache. The weights are random
and the images generated, which changes neither figure.
"""

import json
import multiprocessing
import os
import re
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from hrl_jax import devices
from hrl_jax.data.sampling import Sampler
from hrl_jax.data.store import open_store
from hrl_jax.files import write_json
from hrl_jax.imaging.augmentation import Augmentation
from hrl_jax.imaging.gabor import GaborBank
from hrl_jax.models.weights import frozen_paths, load_weights, random_head
from hrl_jax.spil.descriptors import Descriptor, describe
from hrl_jax.spil.ridge import RidgeOptions, fit_ridge
from hrl_jax.spil.selection import most_confusing, squared_errors
from hrl_jax.training.feed import Examples, Feed
from hrl_jax.training.loop import Recipe, Trainer

RESULTS = Path(__file__).parent / "results" / "scale.json"
MODEL, SIZE, BATCH, CLASSES = "resnet18", 32, 128, 7


def anonymous_megabytes() -> int:
    status = Path("/proc/self/status").read_text()
    return int(re.findall(r"RssAnon:\s*(\d+)", status)[0]) // 1024


@contextmanager
def measured(results: dict[str, Any], stage: str) -> Iterator[None]:
    finished, samples = threading.Event(), []

    def watch() -> None:
        while not finished.wait(0.05):
            samples.append(anonymous_megabytes())

    threading.Thread(target=watch, daemon=True).start()
    started = time.perf_counter()
    yield
    finished.set()
    seconds = round(time.perf_counter() - started, 1)
    results[stage] = {"seconds": seconds, "megabytes": max([anonymous_megabytes(), *samples])}


def stages(count: int, root: Path) -> dict[str, Any]:
    os.environ["HRL_CACHE"] = str(root / "cache")
    devices.prepare()
    files, generator = [root / f"{index}.jpg" for index in range(count)], np.random.default_rng(0)
    for file in files:
        Image.fromarray(generator.integers(256, size=(36, 48, 3), dtype=np.uint8)).save(file)
    rows, results = np.arange(count), dict[str, Any]()
    labels = rows % CLASSES
    weights = load_weights(MODEL, "random")
    with measured(results, "decoding"):
        store = open_store(files, SIZE)
    with measured(results, "descriptors"):
        x = describe(Descriptor(MODEL, gabor=GaborBank(), precision="auto"), weights, store, rows)
    with measured(results, "spil"):
        fit = fit_ridge(x, labels, CLASSES, RidgeOptions(hidden=1000))
        confusing = most_confusing(squared_errors(fit, labels), 0.1)
    with measured(results, "epoch"):
        feed = Feed(Examples(store.pixels, rows, labels), Sampler(count, confusing), BATCH)
        frozen = frozen_paths(MODEL, 4)
        recipe = Recipe(MODEL, 1, augmentation=Augmentation(rotation=90), frozen_paths=frozen)
        trainer = Trainer(recipe, weights | random_head(MODEL, CLASSES, 0), feed)
        for loss in devices.run_ahead(trainer.losses(1)):
            float(loss)
    return results


def main() -> None:
    results = {}
    for count in (10_000, 100_000):
        fresh_process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        with tempfile.TemporaryDirectory() as scratch, fresh_process:
            results[str(count)] = fresh_process.submit(stages, count, Path(scratch)).result()
    write_json(RESULTS, results)
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
