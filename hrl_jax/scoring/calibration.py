"""Whether probabilities mean what they say, under the class frequencies that they assume."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

Prior = Sequence[float] | Float[np.ndarray, " classes"]

_BINS = 10
_TEMPERATURES = 1e-12, 1e4  # A closed-form model's scores may differ by only millionths.
_LOG_SPREAD = 0.5  # Of log T around its expected value.
_LOWEST_LOGIT = -1e4
_SMALLEST = 1e-15  # Stands in for a probability of 0 under a logarithm.


def softmax(logits: Float[np.ndarray, "*images classes"]) -> Float[np.ndarray, "*images classes"]:
    odds = logits.__array_namespace__().exp(logits - logits.max(axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)


def prior_weights(
    labels: Int[np.ndarray, " images"],
    prior: Prior | None,
    weights: Float[np.ndarray, " images"] | None = None,
) -> Float[np.ndarray, " images"]:
    """Weights with sum 1 under which the classes are as frequent as `prior` says."""
    weights = np.ones(len(labels)) if weights is None else weights
    if prior is not None:
        weights = weights * np.asarray(prior)[labels] / np.bincount(labels, weights)[labels]
    return weights / weights.sum()


def fit_temperature(
    logits: Float[np.ndarray, "images classes"],
    labels: Int[np.ndarray, " images"],
    class_prior: Prior | None,
    expected: float | None = None,
) -> float:
    """The T at which softmax(logits / T) has the least log loss (Guo et al. 2017).

    The images are weighted to `class_prior`, the frequencies that the logits assume. One image of
    a rare class may then decide T, which a log-normal prior around an `expected` T prevents.
    """
    logits, labels = np.asarray(logits, float), np.asarray(labels)
    if not len(labels) or not np.ptp(logits, axis=1).any():
        return expected or 1.0
    logits = np.maximum(logits - logits.max(axis=1, keepdims=True), _LOWEST_LOGIT)
    weights = prior_weights(labels, class_prior)
    targets = np.eye(logits.shape[1])[labels]
    if (logits.argmax(axis=1) == labels).all():
        # With no mistake the best T is 0, which claims certainty. Allow for one (Platt 1999).
        doubt = 1 / (len(labels) + 2)
        targets = targets * (1 - doubt) + (1 - targets) * doubt / (logits.shape[1] - 1)
    # The loss is convex in 1/T, so its slope changes sign once.
    low, high = _TEMPERATURES
    for _ in range(40):
        temperature = (low * high) ** 0.5
        slope = weights @ ((softmax(logits / temperature) - targets) * logits).sum(axis=1)
        if expected:
            pull = np.log(expected / temperature) / _LOG_SPREAD**2
            slope += pull * temperature * (weights @ weights)  # Over the effective sample size.
        low, high = (temperature, high) if slope > 0 else (low, temperature)
    return float(temperature)


def shift_prior(
    probabilities: Float[np.ndarray, "images classes"], assumed: Prior, actual: Prior
) -> Float[np.ndarray, "images classes"]:
    """Bayes' rule for other class frequencies: p(c|x) · actual(c) / assumed(c), at the same sum."""
    odds = probabilities.clip(1e-300) * np.asarray(actual) / np.maximum(assumed, _SMALLEST)
    return odds / odds.sum(axis=1, keepdims=True) * probabilities.sum(axis=1, keepdims=True)


def calibration(
    labels: Int[np.ndarray, " images"],
    probabilities: Float[np.ndarray, "images classes"],
    prior: Prior | None,
    weights: Float[np.ndarray, " images"] | None = None,
) -> dict[str, Any]:
    """The top class's expected calibration error, its bins, log loss and Brier score.

    With no `prior`, the classes are taken to be as frequent as they are in `labels`.
    """
    weights = prior_weights(labels, prior, weights)
    probabilities = np.maximum(probabilities, _SMALLEST)
    probabilities = probabilities / probabilities.sum(axis=1, keepdims=True)
    confidence, right = probabilities.max(axis=1), probabilities.argmax(axis=1) == labels
    bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
    images, share, claimed, achieved = (
        np.bincount(bins, values, _BINS)
        for values in (None, weights, weights * confidence, weights * right)
    )
    truth = np.eye(probabilities.shape[1])[labels]
    return {
        "class_frequencies": (weights @ truth).tolist(),
        "expected_calibration_error": float(np.abs(claimed - achieved).sum()),
        "log_loss": float(-weights @ np.log((probabilities * truth).sum(axis=1))),
        "brier_score": float(weights @ ((probabilities - truth) ** 2).sum(axis=1)),
        "bins": [
            {
                "images": int(images[index]),
                "share": float(share[index]),
                "confidence": float(claimed[index] / share[index]),
                "accuracy": float(achieved[index] / share[index]),
            }
            for index in np.flatnonzero(share)
        ],
    }
