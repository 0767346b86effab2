"""What each lever of `default` is worth on validation. Runs every trial that is not yet on disk.

    python -m experiments.recipe.levers --data=HAM10000 --out=runs/levers

Each trial leaves one lever out of a small `default`.
"""

import argparse
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import softmax

from experiments.given_split import split_catalog, split_fingerprint
from experiments.output import table
from experiments.processes import in_own_process
from experiments.recipe import trial
from hrl_jax import load_config
from hrl_jax.data.catalog import Catalog
from hrl_jax.errors import UserError
from hrl_jax.files import atomic, fingerprint, write_text
from hrl_jax.scoring.intervals import paired_differences

_SMALL = {"data.image_size": 64, "train.epochs": 3, "precision": "float32"}
LEVERS: dict[str, dict[str, Any]] = {
    "Nothing": {},
    "S-PIL and its 2:1": {"spil.enabled": False},
    "The closed-form start": {"model.closed_form_start": False},
    "The closed-form finish": {"model.closed_form_finish": False},
    "Flips at test time": {"test_time_augmentation": False},
    "The Gabor bank": {"spil.gabor.enabled": False},
    "The frozen stage": {"model.frozen_stages": 0},
}


def markdown(logits: Mapping[str, np.ndarray], validation: Catalog) -> str:
    """Each trial against the first, on the same resamples of the groups."""
    probabilities = [softmax(own.astype(float), axis=1) for own in logits.values()]
    differences = paired_differences(
        validation.labels, probabilities, validation.classes, validation.groups
    )
    gains = [found[trial.auc_name(validation)] for found in differences]
    texts = ["{:+.3f} ({:+.3f} to {:+.3f})".format(g["difference"], *g["interval"]) for g in gains]
    rows = []
    for (title, own), text in zip(logits.items(), ["", *texts], strict=True):
        found = trial.scores(own, validation)
        rows.append([title, f"{found['balanced_accuracy']:.3f}", f"{found['mean_auc']:.3f}", text])
    return (
        table(["Left out", "Balanced accuracy", "Mean AUC", "Difference in mean AUC"], rows) + "\n"
    )


def _logits(wanted: trial.Trial, catalog: Catalog, folder: Path) -> np.ndarray:
    changes = {**wanted.settings, "seed": wanted.seed}
    key = fingerprint(load_config("default", changes).to_json(), split_fingerprint(catalog))
    path = folder / f"{key}.npy"
    if not path.exists():
        logits = in_own_process(trial.validation_logits, wanted, catalog)
        with atomic(path) as scratch, scratch.open("wb") as file:
            np.save(file, logits.astype(np.float32))
    return np.load(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="any source that hrl train takes")
    parser.add_argument("--out", required=True, type=Path, help="the folder for the results")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    catalog = in_own_process(split_catalog, arguments.data, arguments.out / "links.npz")
    logits = {
        title: _logits(trial.Trial("ours", _SMALL | change, arguments.seed), catalog, arguments.out)
        for title, change in LEVERS.items()
    }
    text = markdown(logits, trial.part(catalog, "validation"))
    write_text(arguments.out / "levers.md", text)
    print(text)


if __name__ == "__main__":
    try:
        main()
    except UserError as error:
        sys.exit(f"error: {error}")
