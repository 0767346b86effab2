"""Fits PCA and an SVM to members' probabilities, and keeps only their arrays."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np
from jaxtyping import Float, Int

from hrl_jax.inference.combiners import Stack
from hrl_jax.scoring.calibration import fit_temperature

_FAR = 1e3  # The margin over a class that the SVM never saw, and of a class over itself.


def fit_stack(
    members: Sequence[Float[np.ndarray, "images classes"]],
    labels: Int[np.ndarray, " images"],
    *,
    variance: float = 0.99,
    gamma: float = 0.01,
    cost: float = 10.0,
) -> Stack:
    """Classes weigh equally, so the result assumes that they are equally frequent."""
    from sklearn.decomposition import PCA
    from sklearn.svm import SVC

    joined, classes = np.hstack(members), members[0].shape[1]
    pca = PCA(variance if variance < 1 else None, svd_solver="full").fit(joined)
    # Unscaled, the nearly even probabilities of briefly trained members look all alike to the SVM.
    components = pca.components_ / np.sqrt(pca.explained_variance_.mean() + 1e-12)
    svm = SVC(C=cost, gamma=gamma, class_weight="balanced")
    svm.fit((joined - pca.mean_) @ components.T, labels)

    seen = svm.classes_
    owner = np.repeat(np.arange(len(seen)), svm.n_support_)
    duals, intercepts = np.zeros((len(owner), classes, classes)), np.zeros((classes, classes))
    sign = -1 if len(seen) == 2 else 1  # scikit-learn turns LIBSVM's sign round for two classes.
    for pair, (a, b) in enumerate(combinations(range(len(seen)), 2)):
        coefficients = svm.dual_coef_[b - 1] * (owner == a) + svm.dual_coef_[a] * (owner == b)
        duals[:, seen[a], seen[b]] = sign * coefficients
        intercepts[seen[a], seen[b]] = sign * svm.intercept_[pair]
    duals, intercepts = duals - duals.swapaxes(1, 2), intercepts - intercepts.T
    unseen = np.setdiff1d(np.arange(classes), seen)
    intercepts[:, unseen], intercepts[unseen] = _FAR, -_FAR
    np.fill_diagonal(intercepts, _FAR)

    arrays = pca.mean_, components, svm.support_vectors_, np.array([gamma]), duals, intercepts
    stack = Stack(*arrays, np.ones(1))
    temperature = fit_temperature(stack.scores(members), labels, np.full(classes, 1 / classes))
    return replace(stack, temperature=np.array([temperature]))
