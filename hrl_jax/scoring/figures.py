"""Scores as functions of the images' weights, so that one pass serves many resamples.

A weight matrix has one column a resample. Whatever is undefined in a column is NaN.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from hrl_jax.data.classes import class_key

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


def decide(probabilities: Float[np.ndarray, "images classes"]) -> Int[np.ndarray, " images"]:
    """The most probable class. A tie is `UNDECIDED`, and so wrong, as in the ISIC challenges."""
    tied = (probabilities == probabilities.max(axis=1, keepdims=True)).sum(axis=1) > 1
    return np.where(tied, UNDECIDED, probabilities.argmax(axis=1))


def ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(bottom > 0, top / bottom, np.nan)


class Ranking:
    """One class against the rest, sorted once by its probability."""

    def __init__(
        self, positive: Bool[np.ndarray, " images"], scores: Float[np.ndarray, " images"]
    ) -> None:
        order = np.argsort(-scores, kind="stable")
        positives, negatives = order[positive[order]], order[~positive[order]]
        # Both areas change only at a positive's score, so only those thresholds are visited.
        thresholds = np.unique(-scores[positives])
        found = np.searchsorted(-scores[positives], thresholds, "right")
        above = np.searchsorted(-scores[negatives], thresholds, "left")
        reached = np.searchsorted(-scores[negatives], thresholds, "right")
        self._positives = _RunningSums(positives, np.r_[0, found])
        self._negatives = _RunningSums(negatives, np.r_[above, reached, len(negatives)])

    def areas(self, weights: Weights) -> tuple[np.ndarray, np.ndarray]:
        """The area under the ROC curve, in which a tie counts half, and average precision."""
        true, negatives = self._positives(weights), self._negatives(weights)
        above, false = np.split(negatives[:-1], 2)
        gained = np.diff(true, axis=0)
        outranked = np.einsum("tr,tr->r", gained, above + false) / 2
        precision = true[1:] / np.maximum(true[1:] + false, 1e-300)
        return (
            1 - ratio(outranked, true[-1] * negatives[-1]),
            ratio(np.einsum("tr,tr->r", gained, precision), true[-1]),
        )


class _RunningSums:
    """`weights[rows[:stop]].sum(axis=0)` for each stop.

    `np.cumsum` adds one number at a time. Summing within blocks first adds whole arrays.
    """

    def __init__(self, rows: np.ndarray, stops: np.ndarray, block: int = 16) -> None:
        padded = np.pad(rows, (1, -(len(rows) + 1) % block))
        self._rows = np.ascontiguousarray(padded.reshape(-1, block).T)
        self._block, self._place = np.divmod(stops, block)

    def __call__(self, weights: Weights) -> Float[np.ndarray, "stops resamples"]:
        if not len(weights):
            return np.zeros((len(self._block), weights.shape[1]))
        sums = weights.take(self._rows, axis=0)
        sums[0, 0] = 0
        for place in range(1, len(sums)):
            sums[place] += sums[place - 1]
        earlier = np.cumulative_sum(sums[-1], axis=0, include_initial=True)
        return sums[self._place, self._block] + earlier.take(self._block, axis=0)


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
    ) -> None:
        indices = np.arange(len(classes))[:, None]
        truth, called = labels == indices, decide(probabilities) == indices
        self._rankings = [Ranking(*pair) for pair in zip(truth, probabilities.T, strict=True)]
        counted = [truth, called, truth & called]
        if thresholds:
            cuts = np.array([thresholds.get(name, np.nan) for name in classes])[:, None]
            flagged = cuts <= probabilities.T
            counted += [flagged, truth & flagged]
            self._has_threshold = np.where(np.isnan(cuts), np.nan, 1.0)
        self._counted = [[np.flatnonzero(rows) for rows in masks] for masks in counted]
        self._two_tasks = isic2017_tasks(classes)

    def by_class(self, weights: Weights) -> Figures:
        total = weights.sum(axis=0)
        # Not a matrix product: on a busy machine, BLAS's threads make that ten times slower.
        present, called, right, *at_threshold = np.array(
            [[weights.take(rows, axis=0).sum(axis=0) for rows in kind] for kind in self._counted]
        )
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


def isic2017_tasks(classes: Sequence[str]) -> np.ndarray | None:
    """The columns of melanoma and of seborrheic keratosis, if there are both."""
    keys, tasks = list(map(class_key, classes)), ("melanoma", "seborrheic keratosis")
    return np.array([keys.index(task) for task in tasks]) if set(tasks) <= set(keys) else None
