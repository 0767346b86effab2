"""Probably wrong labels: those that S-PIL, fitted without the image's group, rejects most."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from hrl_jax.spil.descriptors import Descriptor
from hrl_jax.spil.ridge import RidgeOptions, fit_ridge

DESCRIPTOR = Descriptor("resnet18", stages=3, precision="auto")

# Unweighted, every rare class looks wrong. Fully weighted, a rare class's wrong labels are learnt.
_RIDGE = RidgeOptions(hidden=0, class_weight_power=0.5)
_DUPLICATES_VOTE = 0.5  # What another label on the same lesion is worth; a sure class scores 1.
_FLAGGED_ABOVE = 0.5


class Suspects(NamedTuple):
    scores: Float[np.ndarray, " images"]  # By how much the best other class beats the label.
    suggested: Int[np.ndarray, " images"]  # That class.
    flagged: Bool[np.ndarray, " images"]

    @property
    def worst_first(self) -> Int[np.ndarray, " images"]:
        return np.argsort(-self.scores, kind="stable")


def rank_labels(
    descriptors: Float[np.ndarray, "images inputs"],
    labels: Int[np.ndarray, " images"],
    groups: Shaped[np.ndarray, " images"],
    lesions: Shaped[np.ndarray, " images"],
) -> Suspects:
    """`groups` are held out together. `lesions` are equal where the images show the same skin."""
    classes = int(labels.max()) + 1
    if classes == 1:
        return Suspects(np.zeros(len(labels)), labels, np.zeros(len(labels), bool))
    given = np.eye(classes, dtype=bool)[labels]
    _, lesion, sizes = np.unique(lesions, return_inverse=True, return_counts=True)

    def lesion_sums(values: np.ndarray) -> np.ndarray:
        sums = np.zeros((len(sizes), classes))
        np.add.at(sums, lesion, values)
        return sums[lesion]

    predicted = fit_ridge(descriptors, labels, classes, _RIDGE, groups).leave_group_out
    votes = lesion_sums(given) - given
    # Duplicates vote only where they disagree, since a copy inherits its original's wrong label.
    disputed = (votes * ~given).any(axis=1)
    votes *= _DUPLICATES_VOTE * disputed[:, None] / np.maximum(sizes[lesion, None] - 1, 1)
    support = lesion_sums(predicted) / sizes[lesion, None] + votes
    rivals = np.where(given, -np.inf, support)
    margins = rivals.max(axis=1) - support[given]
    outvoted = disputed & (margins > _DUPLICATES_VOTE / 2)
    # A class too rare or too hard to learn is not thereby wrong: only what exceeds its usual
    # margin counts.
    for label in np.unique(labels):
        margins[labels == label] -= max(np.median(margins[labels == label]), 0)
    return Suspects(margins, rivals.argmax(axis=1), outvoted | (margins > _FLAGGED_ABOVE))
