"""Times `densenet_ensemble`'s six depths on one trunk against six separate networks.

    python experiments/shared_trunk.py [--size 224] [--steps 3]

Weights and images are random. Compilation is not counted.
"""

import argparse
import itertools
import statistics
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hrl_jax import devices, load_config
from hrl_jax.data.sampling import Sampler
from hrl_jax.files import write_json
from hrl_jax.inference.members import Branched
from hrl_jax.inference.model import Member, Model
from hrl_jax.models.weights import load_weights, random_head
from hrl_jax.pipeline.deep import make_recipe
from hrl_jax.training.feed import Examples, Feed
from hrl_jax.training.loop import Trainer

CLASSES, BATCH = tuple("abcdefg"), 32


def seconds(calls: Iterator[Any], steps: int) -> float:
    """The median of `steps` calls, after the one that compiles."""
    times = [time.perf_counter() for _ in map(np.asarray, itertools.islice(calls, steps + 1))]
    return round(statistics.median(np.diff(times).tolist()), 3)


def compared(shared: float, separate: list[float]) -> dict[str, Any]:
    return {"shared": shared, "separate": separate, "speed_up": round(sum(separate) / shared, 2)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--steps", type=int, default=3)
    default = Path(__file__).parent / "results/shared_trunk.json"
    parser.add_argument("--out", type=Path, default=default)
    arguments = parser.parse_args()
    size, steps = arguments.size, arguments.steps
    devices.prepare()
    recipe = make_recipe(load_config("densenet_ensemble"))
    name, images = recipe.backbone, BATCH * (steps + 1)
    weights = load_weights(name, "random") | random_head(name, len(CLASSES), seed=0)
    pixels = np.random.default_rng(0).integers(0, 256, (images, size, size, 3), np.uint8)
    rows = np.arange(images)
    feed = Feed(Examples(pixels, rows, rows % len(CLASSES)), Sampler(images), BATCH)

    def training(**changes: Any) -> float:
        return seconds(Trainer(replace(recipe, **changes), weights, feed).losses(1), steps)

    def prediction(member: Member) -> float:
        model = Model(CLASSES, (member,), (1 / len(CLASSES),) * len(CLASSES))
        return seconds(model.logits(itertools.repeat({member.view: pixels[:BATCH]}), BATCH), steps)

    trainer = Trainer(recipe, weights, feed)
    function = Branched(name, size, "crop", len(recipe.branches))
    member = Member(function, trainer.frozen | trainer.tuned_weights())
    alone = [training(branches=(), frozen_paths=frozen) for frozen in recipe.branches]
    results = {
        "unit": f"seconds a batch of {BATCH} at {size} px",
        "devices": devices.describe_devices(),
        "training": compared(training(), alone),
        "prediction": compared(prediction(member), list(map(prediction, member.networks()))),
    }
    print(results)
    write_json(arguments.out, results)


if __name__ == "__main__":
    main()
