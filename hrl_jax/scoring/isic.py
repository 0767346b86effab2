"""The figures of the ISIC challenges' scorer that differ from ours, under its own names.

It calls an image positive for every class whose probability is above 0.5, where we take the most
probable class.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from hrl_jax.data.catalog import Catalog
from hrl_jax.data.tables import parse_number
from hrl_jax.errors import UserError, some
from hrl_jax.scoring.curves import roc_curve
from hrl_jax.scoring.figures import Ranking
from hrl_jax.scoring.metrics import Scores, number

_WITHDRAWN = "ISIC_0035068"  # In the 2018 test set; the official scorer gives it no weight.


def score_weights(catalog: Catalog) -> Float[np.ndarray, " images"]:
    """Each image's weight in the scores: 1, unless an official table says otherwise."""
    written = catalog.attributes.get("score_weight", ["1"] * len(catalog))
    weights = np.array([parse_number(weight) for weight in written], float)
    if len(bad := catalog.ids[~(weights >= 0)]):
        raise UserError(f"score_weight must be a number of 0 or more, and is not for {some(bad)}.")
    return np.where(catalog.ids == _WITHDRAWN, 0.0, weights)


def official_scores(
    labels: Int[np.ndarray, " images"],
    probabilities: Float[np.ndarray, "images classes"],
    classes: Sequence[str],
    weights: Float[np.ndarray, " images"],
) -> Scores:
    """`per_category` and `macro_average`, over the classes for which the scorer is defined."""
    rows = {
        name: _category(labels == index, probabilities[:, index], weights)
        for index, name in enumerate(classes)
        if weights[labels == index].any() and weights[labels != index].any()
    }
    figures = next(iter(rows.values()), {})
    return {
        "per_category": {
            figure: {name: number(row[figure]) for name, row in rows.items()} for figure in figures
        },
        "macro_average": {
            figure: number(np.mean([row[figure] for row in rows.values()])) for figure in figures
        },
    }


def _category(
    positive: Bool[np.ndarray, " images"],
    scores: Float[np.ndarray, " images"],
    weights: Float[np.ndarray, " images"],
) -> dict[str, float]:
    tn, fp, fn, tp = np.bincount(2 * positive + (scores > 0.5), weights, 4)
    auc, average_precision = Ranking(positive, scores).areas(weights[:, None])
    return {
        "accuracy": (tp + tn) / weights.sum(),
        "sensitivity": tp / (tp + fn),
        "specificity": tn / (tn + fp),
        "dice": 2 * tp / (2 * tp + fp + fn),
        # The scorer's convention where nothing is called positive, or nothing negative.
        "ppv": tp / (tp + fp) if tp + fp else 1.0,
        "npv": tn / (tn + fn) if tn + fn else 1.0,
        "auc": auc[0],
        "auc_sens_80": _area_from(0.8, *roc_curve(positive, scores, weights)),
        "ap": average_precision[0],
    }


def _area_from(sensitivity: float, false: np.ndarray, true: np.ndarray) -> float:
    """The area under the ROC curve to the right of where it reaches `sensitivity`."""
    first = true.searchsorted(sensitivity)
    start = np.interp(sensitivity, true[first - 1 : first + 1], false[first - 1 : first + 1])
    return float(np.trapezoid([sensitivity, *true[first:]], [start, *false[first:]]))
