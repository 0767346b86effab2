"""The scores of one set of predictions, ready for JSON."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from hrl_jax.scoring.figures import UNDECIDED, Figures, Scorer, decide

Scores = dict[str, Any]

# The scores of a whole set, in the order in which they are shown.
TITLES = {
    "balanced_accuracy": "Balanced accuracy",
    "mean_auc": "Mean AUC",
    "isic2017_mean_auc": "ISIC 2017 mean AUC",
    "accuracy": "Accuracy",
    "macro_f1": "Macro F1",
    "macro_precision": "Macro precision",
}
CLASS_TITLES = {
    "auc": "AUC",
    "average_precision": "Average precision",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
}


def score(
    labels: Int[np.ndarray, " images"],
    probabilities: Float[np.ndarray, "images classes"],
    classes: Sequence[str],
    weights: Float[np.ndarray, " images"] | None = None,
) -> Scores:
    """Scores without intervals. An undefined one is None, and means leave absent classes out."""
    labels, probabilities = np.asarray(labels), np.asarray(probabilities, float)
    if not np.isfinite(probabilities).all():
        raise ValueError("probabilities must be finite")
    weights = np.ones(len(labels)) if weights is None else np.asarray(weights, float)
    figures = Scorer(labels, probabilities, classes)(weights[:, None])
    scores = by_name(figures, classes, lambda values: number(values[0]))

    counted = weights > 0
    labels, called = labels[counted], decide(probabilities[counted])
    decided = called != UNDECIDED
    confusion = np.zeros((len(classes), len(classes)), int)
    np.add.at(confusion, (labels[decided], called[decided]), 1)
    counts = np.bincount(labels, minlength=len(classes)).tolist()
    for name, count in zip(classes, counts, strict=True):
        scores["per_class"][name]["images"] = count
    return {
        "images": len(labels),
        **scores,
        "classes": list(classes),
        "classes_in_means": [name for name, count in zip(classes, counts, strict=True) if count],
        "confusion_matrix": confusion.tolist(),  # A row a true class, a column a predicted one.
        "ties": int((~decided).sum()),
    }


def by_name(figures: Figures, classes: Sequence[str], form: Callable[[np.ndarray], Any]) -> Scores:
    """Lays figures out as the JSON files do, with `form` applied to each one's last axis."""
    whole = {name: form(values) for name, values in figures.items() if values.ndim == 1}
    per_class = {
        label: {name: form(values[index]) for name, values in figures.items() if values.ndim == 2}
        for index, label in enumerate(classes)
    }
    return {**whole, "per_class": per_class}


def number(value: Any) -> float | None:
    return float(value) if np.isfinite(value) else None
