"""95% intervals by a bootstrap that resamples whole groups.

Images of one lesion or patient are right and wrong together, so resampling images would make the
intervals too narrow.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int, Shaped

from hrl_jax.scoring.figures import MEANS, Figures, Scorer, ratio
from hrl_jax.scoring.metrics import Scores, by_name

RESAMPLES = 2000
_Z = 1.959963984540054
_WEIGHTS_A_BATCH = 2**20  # Bounds the memory, whatever the number of images.


def bootstrap(
    scorers: Sequence[Scorer],
    groups: Shaped[np.ndarray, " images"],
    weights: Float[np.ndarray, " images"],
    resamples: int,
) -> list[tuple[Figures, Figures]]:
    """For each scorer, its figures on the set and on the same resamples of it."""
    # Numbered as they first appear, so that what the groups are called changes nothing.
    names, first, member = np.unique(groups, return_index=True, return_inverse=True)
    member = first.argsort().argsort()[member]
    random = np.random.default_rng(0)
    wholes = [scorer(weights[:, None]) for scorer in scorers]
    batches: list[list[Figures]] = [[] for _ in scorers]
    batch = max(16, _WEIGHTS_A_BATCH // len(groups))
    for start in range(0, resamples, batch):
        size = min(batch, resamples - start)
        drawn = random.integers(len(names), size=(size, len(names)))
        cells = drawn * size + np.arange(size)[:, None]
        counts = np.bincount(cells.ravel(), minlength=cells.size).reshape(-1, size)
        resampled = counts[member] * weights[:, None]
        for scorer, whole, results in zip(scorers, wholes, batches, strict=True):
            results.append(scorer(resampled, whole))
    return [
        (whole, {name: np.concatenate([part[name] for part in parts], axis=-1) for name in whole})
        for whole, parts in zip(wholes, batches, strict=True)
    ]


def intervals(
    labels: Int[np.ndarray, " images"],
    probabilities: Float[np.ndarray, "images classes"],
    classes: Sequence[str],
    groups: Shaped[np.ndarray, " images"],
    weights: Float[np.ndarray, " images"] | None = None,
    thresholds: dict[str, float] | None = None,
    resamples: int = RESAMPLES,
) -> Scores:
    """`[low, high]`, or None, under the same keys as `score` uses."""
    weights = np.ones(len(labels)) if weights is None else weights
    scorer = Scorer(labels, probabilities, classes, thresholds)
    [(whole, resampled)] = bootstrap([scorer], groups, weights, resamples)
    evidence = _groups_behind(labels, probabilities.argmax(axis=1), groups, len(classes))
    bounds = {
        name: _wilson(values[..., 0], _variance(resampled[name]), evidence[name])
        for name, values in whole.items()
    }
    return by_name(bounds, classes, lambda pair: pair.tolist() if np.isfinite(pair).all() else None)


def paired_differences(
    labels: Int[np.ndarray, " images"],
    predictions: Sequence[Float[np.ndarray, "images classes"]],
    classes: Sequence[str],
    groups: Shaped[np.ndarray, " images"],
    weights: Float[np.ndarray, " images"] | None = None,
    resamples: int = RESAMPLES,
) -> list[Scores]:
    """Each later set of predictions minus the first, on the same resamples."""
    weights = np.ones(len(labels)) if weights is None else weights
    scorers = [Scorer(labels, probabilities, classes) for probabilities in predictions]
    (first, first_resampled), *others = bootstrap(scorers, groups, weights, resamples)
    return [
        by_name(
            {
                name: np.stack(
                    [
                        (whole[name] - first[name])[..., 0],
                        _variance(resampled[name] - first_resampled[name]) ** 0.5,
                    ],
                    axis=-1,
                )
                for name in whole
            },
            classes,
            lambda pair: _verdict(*pair.tolist()),
        )
        for whole, resampled in others
    ]


def _verdict(difference: float, error: float) -> dict[str, Any] | None:
    if math.isnan(difference + error):
        return None
    # No spread means equal predictions, or too few groups to see any: neither shows a difference.
    p_value = math.erfc(abs(difference) / error / math.sqrt(2)) if error > 1e-12 else 1.0
    return {
        "difference": difference,
        "interval": [difference - _Z * error, difference + _Z * error],
        "p_value": p_value,
        "within_noise": p_value >= 0.05,
    }


def _variance(values: Float[np.ndarray, "*figures resamples"]) -> Float[np.ndarray, " *figures"]:
    """Over the resamples in which the figure is defined."""
    count = np.isfinite(values).sum(axis=-1)
    mean = ratio(np.nansum(values, axis=-1), count)
    return ratio(np.nansum((values - mean[..., None]) ** 2, axis=-1), count - 1)


def _wilson(value: np.ndarray, variance: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Wilson's interval for the sample size that the bootstrap's variance implies.

    Percentiles cover rare classes too seldom, and give 10 right out of 10 no interval at all.
    The term in 1/groups² makes up for the variance that a bootstrap of few groups cannot see.
    `groups` has a last axis for the classes that a figure is the mean of.
    """
    value, groups, classes = np.clip(value, 0, 1), np.maximum(groups, 1.0), groups.shape[-1]
    binomial, unseen = ((groups**power).sum(axis=-1) / classes**2 for power in (-1, -2))
    implied = ratio(variance, value * (1 - value)) + unseen
    spread = _Z**2 * np.where((variance > 1e-20) & np.isfinite(implied), implied, binomial)
    centre, half = value + spread / 2, np.sqrt(spread * value * (1 - value) + spread**2 / 4)
    low, high = (centre - half) / (1 + spread), (centre + half) / (1 + spread)
    return np.stack([np.clip(low, 0, value), np.clip(high, value, 1)], axis=-1)


def _groups_behind(
    labels: np.ndarray, called: np.ndarray, groups: np.ndarray, classes: int
) -> dict[str, np.ndarray]:
    """How many independent cases each figure rests on."""
    member = np.unique(groups, return_inverse=True)[1]

    def count(chosen: np.ndarray) -> np.ndarray:
        return np.array([[np.count_nonzero(np.bincount(member[rows]))] for rows in chosen])

    indices = np.arange(classes)[:, None]
    inside, outside = count(labels == indices), count(labels != indices)
    return {
        **dict.fromkeys([*MEANS, "isic2017_mean_auc"], inside[inside > 0]),
        **dict.fromkeys(["sensitivity", "sensitivity_at_threshold"], inside),
        **dict.fromkeys(["specificity", "specificity_at_threshold"], outside),
        **dict.fromkeys(["average_precision", "f1"], inside),
        "auc": np.minimum(inside, outside),
        "precision": count(called == indices),
        "accuracy": np.array([member.max() + 1]),
    }
