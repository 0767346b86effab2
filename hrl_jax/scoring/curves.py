"""The ROC curve, and the threshold on it that reaches a chosen sensitivity."""

import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

SENSITIVITY = 0.9


def roc_curve(
    positive: Bool[np.ndarray, " images"],
    scores: Float[np.ndarray, " images"],
    weights: Float[np.ndarray, " images"] | None = None,
) -> tuple[Float[np.ndarray, " points"], Float[np.ndarray, " points"]]:
    """False and true positive rates, from (0, 0) to (1, 1). Both classes must occur."""
    weights = np.ones(len(scores)) if weights is None else weights
    step = np.unique(-scores, return_inverse=True)[1] + 1
    false, true = (np.bincount(step, weights * side).cumsum() for side in (~positive, positive))
    return false / false[-1], true / true[-1]


def choose_thresholds(
    labels: Int[np.ndarray, " images"],
    probabilities: Float[np.ndarray, "images classes"],
    classes: Sequence[str],
    sensitivity: float = SENSITIVITY,
) -> dict[str, float]:
    """For each class present, the highest probability that this share of its images reach."""
    thresholds = {}
    for index in np.unique(labels):
        descending = np.sort(probabilities[labels == index, index])[::-1]
        needed = max(1, math.ceil(round(sensitivity * len(descending), 9)))
        thresholds[classes[index]] = float(descending[needed - 1])
    return thresholds
