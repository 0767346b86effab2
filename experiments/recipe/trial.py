"""One whole run on the training images, scored on validation. No trial sees a test image."""

import importlib
import time
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import softmax

from experiments.given_split import is_isic2017
from experiments.processes import empty_cache
from experiments.recipe.source_changes import CHANGES, Changed
from hrl_jax.data.catalog import Catalog, ImageFile
from hrl_jax.scoring.metrics import score

type Predict = Callable[[Sequence[ImageFile]], Float[np.ndarray, "images classes"]]  # Logits.


class Trial(NamedTuple):
    side: str  # The module that trains: ours or expert.
    settings: Mapping[str, Any]  # Ours are changes to `default`, or to the config under "config".
    seed: int = 0


def part(catalog: Catalog, split: str) -> Catalog:
    return catalog.take(np.flatnonzero(catalog.splits == split))


def auc_name(catalog: Catalog) -> str:
    return "isic2017_mean_auc" if is_isic2017(catalog) else "mean_auc"


def scores(logits: np.ndarray, catalog: Catalog) -> dict[str, float]:
    found = score(catalog.labels, softmax(logits.astype(float), axis=1), catalog.classes)
    auc = found[auc_name(catalog)]
    return {"mean_auc": round(auc, 5), "balanced_accuracy": round(found["balanced_accuracy"], 5)}


def run(trial: Trial, catalog: Catalog, change_source: bool = False) -> dict[str, Any]:
    """The seconds go from the first import to the validation images' logits."""
    training, validation = part(catalog, "train"), part(catalog, "validation")
    started = time.perf_counter()
    side = _side(trial)
    predict: Predict = side.train(trial.settings, trial.seed, training)
    result = scores(predict(list(validation.files)), validation)
    result["seconds"] = round(time.perf_counter() - started, 1)
    for name in CHANGES if change_source else ():
        changed = [Changed(file, name) for file in validation.files]
        result[name] = scores(predict(changed), validation)["mean_auc"]
    return {**trial._asdict(), "hardware": side.hardware(), **result}


def validation_logits(trial: Trial, catalog: Catalog) -> Float[np.ndarray, "images classes"]:
    predict: Predict = _side(trial).train(trial.settings, trial.seed, part(catalog, "train"))
    return predict(list(part(catalog, "validation").files))


def _side(trial: Trial) -> ModuleType:
    return importlib.import_module(f"experiments.recipe.{trial.side}")


def cold(trial: Trial, catalog: Catalog) -> dict[str, Any]:
    """For a process of its own."""
    with empty_cache():
        return run(trial, catalog, change_source=True)
