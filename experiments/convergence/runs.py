"""One arm's curves, or its seconds. Each of these functions runs in a process of its own."""

import importlib
import itertools
import time
from typing import Any

import numpy as np
from scipy.special import log_softmax

from experiments.convergence.protocol import Arm, Study, watched_rows
from experiments.processes import empty_cache
from hrl_jax.console import say
from hrl_jax.data.catalog import Catalog
from hrl_jax.data.classes import class_key
from hrl_jax.scoring.metrics import score


def native_precision() -> str:
    from hrl_jax import devices

    return np.dtype(devices.compute_dtype()).name


def _side(arm: Arm) -> Any:
    return importlib.import_module(f"experiments.convergence.{arm.side}")


def curves(study: Study, arm: Arm, seed: int, catalog: Catalog) -> dict[str, Any]:
    """The training loss is over unaugmented images, each once, with the epoch's final weights."""
    side, rows = _side(arm), list[dict[str, Any]]()
    for epoch in side.epochs(study, arm, seed, catalog):
        row: dict[str, Any] = {"images": epoch.images}
        for split, watched in watched_rows(catalog.splits).items():
            labels = catalog.labels[watched]
            logs = log_softmax(epoch.logits(watched).astype(float), axis=1)
            scores = score(labels, np.exp(logs), catalog.classes)
            row[f"{split}_loss"] = -logs[np.arange(len(labels)), labels].mean()
            row[f"{split}_score"] = scores[study.score]
            for name, own in scores["per_class"].items():
                if split == "test" and class_key(name) == "melanoma":
                    row["test_melanoma_auc"] = own["auc"]
        rows.append({key: round(value, 5) for key, value in row.items()})
        say(f"{arm.title}, seed {seed}, epoch {len(rows)}: {row['validation_score']:.3f}")
    columns = {key: [row[key] for row in rows] for key in rows[0]}
    return {"hardware": f"{side.hardware()}, {study.precision}", **columns}


def seconds(study: Study, arm: Arm, seed: int, catalog: Catalog) -> dict[str, Any]:
    """From empty caches, so the first epoch includes imports, decoding, S-PIL and compiling."""
    with empty_cache():
        started, side = time.perf_counter(), _side(arm)
        first_two = itertools.islice(side.epochs(study, arm, seed, catalog), 2)
        ends = [time.perf_counter() - started for _ in first_two]
    return {
        "hardware": f"{side.hardware()}, {study.precision}",
        "first_epoch": round(ends[0], 2),
        "later_epoch": round(ends[-1] - ends[0], 2),
    }
