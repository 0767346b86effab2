"""Scores as functions of the images' weights, so that one pass serves many resamples.

A weight matrix has one column a resample. Whatever is undefined in a column is NaN.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

Weights = Float[np.ndarray, "images resamples"]
# Each is [resamples] for a score of the whole set, and [classes, resamples] for one by class.
Figures = dict[str, np.ndarray]

UNDECIDED = -1
MEANS = {
    "balanced_accuracy": "sensitivity",
    "mean_auc": "auc",
    "macro_f1": "f1",
    "macro_precision": "precision",
    "mean_average_precision": "average_precision",
}
_MELANOMA = {"melanoma", "mel"}
_KERATOSIS = {"seborrheickeratosis", "seborrhoeickeratosis", "sk"}


def decide(probabilities: Float[np.ndarray, "images classes"]) -> Int[np.ndarray, " images"]:
    """The most probable class. A tie is `UNDECIDED`, and so wrong, as in the ISIC challenges."""
    tied = (probabilities == probabilities.max(axis=1, keepdims=True)).sum(axis=1) > 1
    return np.where(tied, UNDECIDED, probabilities.argmax(axis=1))


def ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(bottom > 0, top / bottom, np.nan)


class Ranking:
    """One class against the rest, sorted once by its probability."""

    def __init__(self, positive: Bool[np.ndarray, " images"], scores: Float[np.ndarray, " images"]):
        order = np.argsort(-scores, kind="stable")
        self._positives, self._negatives = order[positive[order]], order[~positive[order]]
        # Both areas change only at a positive's score, so only those thresholds are visited.
        thresholds = np.unique(-scores[self._positives])
        self._positives_reached = np.searchsorted(-scores[self._positives], thresholds, "right")
        self._negatives_above = np.searchsorted(-scores[self._negatives], thresholds, "left")
        self._negatives_reached = np.searchsorted(-scores[self._negatives], thresholds, "right")

    def areas(self, weights: Weights) -> tuple[np.ndarray, np.ndarray]:
        """The area under the ROC curve, in which a tie counts half, and average precision."""
        positives = _running_sum(weights[self._positives])
        negatives = _running_sum(weights[self._negatives])
        true, false = positives[self._positives_reached], negatives[self._negatives_reached]
        gained = np.diff(true, axis=0, prepend=0)
        outranked_by = (negatives[self._negatives_above] + false) / 2
        auc = 1 - ratio((gained * outranked_by).sum(axis=0), positives[-1] * negatives[-1])
        precision = true / np.maximum(true + false, np.finfo(true.dtype).tiny)
        return auc, ratio((gained * precision).sum(axis=0), positives[-1])


def _running_sum(weights: Weights) -> np.ndarray:
    return np.cumulative_sum(weights, axis=0, include_initial=True)


class Scorer:
    """Calling it with weights gives every score of one set of predictions.

    `thresholds` gives some classes a probability at or above which an image counts as positive.
    """

    def __init__(
        self,
        labels: Int[np.ndarray, " images"],
        probabilities: Float[np.ndarray, "images classes"],
        classes: Sequence[str],
        thresholds: Mapping[str, float] | None = None,
    ):
        indices = np.arange(len(classes))[:, None]
        truth, called = labels == indices, decide(probabilities) == indices
        self._rankings = [Ranking(*pair) for pair in zip(truth, probabilities.T, strict=True)]
        counted = [truth, called, truth & called]
        if thresholds:
            cuts = np.array([thresholds.get(name, np.nan) for name in classes])[:, None]
            flagged = cuts <= probabilities.T
            counted += [flagged, truth & flagged]
            self._has_threshold = np.where(np.isnan(cuts), np.nan, 1.0)
        self._counted = np.stack(counted).astype(float)
        self._two_tasks = _isic2017_tasks(classes)

    def by_class(self, weights: Weights) -> Figures:
        total = weights.sum(axis=0)
        present, called, right, *at_threshold = self._counted @ weights
        # Rounding must not leave a trace of other classes where there are none.
        others = np.where(np.isclose(present, total), 0, total - present)
        auc, average_precision = np.stack([rank.areas(weights) for rank in self._rankings], axis=1)
        figures = {
            "accuracy": ratio(right.sum(axis=0), total),
            "auc": auc,
            "average_precision": average_precision,
            "sensitivity": ratio(right, present),
            "specificity": 1 - ratio(called - right, others),
            "precision": ratio(right, called),
            "f1": ratio(2 * right, np.where(present > 0, present + called, 0)),
        }
        if at_threshold:
            flagged, found = at_threshold * self._has_threshold
            figures["sensitivity_at_threshold"] = ratio(found, present)
            figures["specificity_at_threshold"] = 1 - ratio(flagged - found, others)
        return figures

    def __call__(self, weights: Weights, whole: Figures | None = None) -> Figures:
        """`whole` is the result for the set itself, of which `weights` are resamples.

        A mean covers the same classes in every resample: one that a resample lacks stands in
        with its score on the whole set. A class that is never predicted has precision 0 there.
        """
        figures = self.by_class(weights)
        whole = whole or figures

        def mean(name: str, rows: np.ndarray) -> np.ndarray:
            values, absent = figures[name], np.isnan(figures["sensitivity"])
            if name == "precision":
                values = np.where(absent, np.nan_to_num(whole[name]), np.nan_to_num(values))
            values = np.where(np.isnan(values), whole[name], values)[rows]
            return ratio(values.sum(axis=0), np.array(len(values)))

        present = np.flatnonzero(~np.isnan(whole["sensitivity"][:, 0]))
        means = {name: mean(figure, present) for name, figure in MEANS.items()}
        if self._two_tasks is not None:
            means["isic2017_mean_auc"] = mean("auc", self._two_tasks)
        return means | figures


def _isic2017_tasks(classes: Sequence[str]) -> np.ndarray | None:
    """The columns of melanoma and of seborrheic keratosis, if there are both."""
    keys = ["".join(filter(str.isalpha, name.casefold())) for name in classes]
    columns = [[i for i, key in enumerate(keys) if key in task] for task in (_MELANOMA, _KERATOSIS)]
    return np.concatenate(columns) if all(len(found) == 1 for found in columns) else None
