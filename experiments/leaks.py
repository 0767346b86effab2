"""What leaks are worth: one small model under three ways of splitting HAM10000.

    python experiments/leaks.py path/to/ham10000

The lesions of the usual test set are put aside first. Each protocol then splits the rest its own
way and reports its own score, and its model is also scored on those new lesions.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from hrl_jax import devices, load_config
from hrl_jax.data.options import ReadOptions
from hrl_jax.data.splits import Split, assign_splits
from hrl_jax.files import write_json
from hrl_jax.imaging.augmentation import DRAWS, Augmentation
from hrl_jax.inference.model import Model
from hrl_jax.pipeline.dataset import Dataset, load_dataset
from hrl_jax.pipeline.learner import Learner
from hrl_jax.pipeline.split_outputs import split_probabilities
from hrl_jax.pipeline.training_folder import TrainingFolder
from hrl_jax.scoring.intervals import intervals
from hrl_jax.scoring.metrics import score

SMALL = {
    "data.image_size": 64,
    "model.frozen_stages": 2,
    "model.closed_form_start": False,
    "model.closed_form_finish": False,
    "spil.enabled": False,
    "train.epochs": 3,
    "train.learning_rate": 1e-3,
    "augment.smallest_area": 0.8,
    "test_time_augmentation": False,
}
COPYING = Augmentation(0.8, rotation=20, flip_horizontal=True, flip_vertical=True)
_BATCH = 64


def resplit(dataset: Dataset, rows: np.ndarray, leaks: str) -> Dataset:
    """A fresh split of some rows of `dataset.split`."""
    catalog = replace(dataset.split.catalog.take(rows), splits=np.full(len(rows), "", "U10"))
    split = assign_splits(catalog, np.zeros((0, 2), int), seed=1, leaks=leaks)
    return replace(dataset, split=replace(split, rows=dataset.split.rows[rows][split.rows]))


def augmented_first(dataset: Dataset, rows: np.ndarray, view: tuple[int, str]) -> Dataset:
    """As many images as before, in equal classes: rare ones are filled up with changed copies."""
    catalog, random = dataset.split.catalog, np.random.default_rng(0)
    labels = catalog.labels[rows]
    by_class: list[np.ndarray] = [random.permutation(rows[labels == k]) for k in set(labels)]
    chosen = np.concatenate([np.resize(own, len(rows) // len(by_class)) for own in by_class])
    pixels = dataset.stores[view].pixels[dataset.split.rows[chosen]]
    copies, change = np.delete(np.arange(len(chosen)), np.unique(chosen, True)[1]), jax.jit(COPYING)
    for start in range(0, len(copies), _BATCH):
        batch = copies[start : start + _BATCH]
        pixels[batch] = np.round(change(pixels[batch], random.random((len(batch), DRAWS))))
    places = np.arange(len(chosen))
    split = Split(replace(catalog.take(chosen), ids=places.astype(str)), places)
    stores = {view: replace(dataset.stores[view], pixels=pixels)}
    return resplit(replace(dataset, stores=stores, split=split), places, "keep")


def scored(model: Model, dataset: Dataset) -> dict[str, Any]:
    catalog = dataset.split.catalog
    groups = catalog.groups[catalog.splits == "test"]
    cases = dataset.labels("test"), split_probabilities(model, dataset, "test"), catalog.classes
    trained = catalog.groups[catalog.splits == "train"]
    seen = np.isin(groups, trained)
    return {
        "images": len(groups),
        "share_with_lesion_in_training": round(float(seen.mean()), 3),
        "balanced_accuracy": round(score(*cases)["balanced_accuracy"], 3),
        "interval": np.round(intervals(*cases, groups)["balanced_accuracy"], 3).tolist(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results/leaks.json")
    arguments = parser.parse_args()
    devices.prepare()
    learner = Learner.of(load_config("default", SMALL))
    whole = load_dataset(arguments.data, ReadOptions(), views=learner.views)
    rest = np.flatnonzero(whole.split.catalog.splits != "test")
    protocols = {
        "grouped": resplit(whole, rest, "drop"),
        "by_image": resplit(whole, rest, "keep"),
        "augmented_first": augmented_first(whole, rest, learner.views[0]),
    }
    results: dict[str, Any] = {"config": "default", "overrides": SMALL}
    for name, dataset in protocols.items():
        with tempfile.TemporaryDirectory() as folder:
            model = learner.fit(dataset, TrainingFolder(Path(folder), {})).model
        results[name] = {
            "training_images": len(dataset.labels("train")),
            "own_test_set": scored(model, dataset),
            "new_lesions": scored(model, whole),
        }
        print(name, results[name], flush=True)
    write_json(arguments.out, results)


if __name__ == "__main__":
    main()
