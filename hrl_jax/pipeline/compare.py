"""Paired differences between runs that were scored on the same images."""

from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from hrl_jax.data.catalog import Catalog
from hrl_jax.data.classes import class_key
from hrl_jax.data.groups import join, sharing
from hrl_jax.errors import UserError, some, suggest
from hrl_jax.files import Given
from hrl_jax.pipeline.finished import HELD_OUT, FinishedRun, aligned
from hrl_jax.pipeline.predictions import match_names, read_predictions
from hrl_jax.scoring.assessment import scored_rows
from hrl_jax.scoring.intervals import intervals, paired_differences
from hrl_jax.scoring.isic import score_weights
from hrl_jax.scoring.metrics import score

_SAME_SPLIT = "Train them on the same data with the same data.split_seed and data.split_fractions."


def compare(*runs: Given, split: str = "") -> dict[str, Any]:
    """Each run's scores and, after the first, its `differences` from the first.

    All but one of `runs` may be predictions files instead. `split` is `test` or `validation`.
    """
    paths = [Path(run).expanduser() for run in runs]
    if len(paths) < 2:
        raise UserError("name two runs or more, as in: hrl compare runs/a runs/b")
    if split not in ("", *HELD_OUT):
        raise UserError(f"--split cannot be {split!r}. {suggest(split, HELD_OUT)}")
    finished = {path: FinishedRun(path) for path in paths if not path.is_file()}
    if not finished:
        raise UserError("at least one must be a run folder, which has the labels and the groups.")
    split = split or (
        "test" if all("test" in r.scores for r in finished.values()) else "validation"
    )

    first, *others = finished.values()
    rows, _ = first.predictions(split)
    rows = rows[np.argsort(first.catalog.ids[rows])]
    catalog = first.catalog.take(rows)
    groupings = [catalog.groups, *(_groups_in(run, first, rows, split) for run in others)]
    links = chain.from_iterable(sharing(zip(groups)) for groups in groupings)
    groups = np.array(join(catalog.ids.tolist(), links))
    files = [finished[p].predictions_file(split) if p in finished else p for p in paths]
    owner = f"the {split} set of {first.folder}"
    counted = scored_rows(catalog)
    predictions = [aligned(read_predictions(file), catalog, owner)[counted] for file in files]

    catalog, groups = catalog.take(counted), groups[counted]
    labels, classes, weights = catalog.labels, catalog.classes, score_weights(catalog)
    differences = [None, *paired_differences(labels, predictions, classes, groups, weights)]
    return {
        "split": split,
        "images": len(catalog),
        "groups": len(set(groups)),
        "runs": [
            {
                "name": name,
                "leaky": path in finished and finished[path].metrics["leaky"],
                **score(labels, probabilities, classes, weights),
                "intervals": intervals(labels, probabilities, classes, groups, weights),
                "differences": difference,
            }
            for path, name, probabilities, difference in zip(
                paths, _names(paths), predictions, differences, strict=True
            )
        ],
    }


def _groups_in(run: FinishedRun, first: FinishedRun, rows: np.ndarray, split: str) -> np.ndarray:
    """`run`'s groups for these rows of `first`, provided that it scored just those images."""
    ours, theirs = first.catalog.take(rows), run.predictions(split)[0]
    ids, both = run.catalog.ids[theirs], f"{first.folder} and {run.folder}"
    found = match_names(ours.ids, ids)
    unshared = [*ours.ids[found < 0], *np.delete(ids, found[found >= 0])]
    if unshared:
        raise UserError(
            f"{both} were scored on different {split} images; only one has {some(unshared, 3)}. "
            + _SAME_SPLIT
        )
    theirs = theirs[found]
    digests = np.stack([first.column("digest")[rows], run.column("digest")[theirs]])
    if len(changed := ours.ids[(digests[0] != digests[1]) & (digests != "").all(axis=0)]):
        raise UserError(
            f"{both} were scored on different images under the same names: {some(changed, 3)}. "
            + _SAME_SPLIT
        )
    if len(changed := ours.ids[_label_keys(ours) != _label_keys(run.catalog.take(theirs))]):
        raise UserError(
            f"{both} give different labels to {some(changed, 3)}. Train both on the same task."
        )
    return run.catalog.groups[theirs]


def _label_keys(catalog: Catalog) -> np.ndarray:
    return np.array([class_key(name) for name in catalog.classes])[catalog.labels]


def _names(paths: list[Path]) -> list[str]:
    """The shortest endings of the paths that tell them apart."""
    parts = [path.resolve().parts for path in paths]
    for depth in range(1, max(map(len, parts)) + 1):
        names = ["/".join(path[-depth:]) for path in parts]
        if len(set(names)) == len(set(parts)):
            break
    return names
