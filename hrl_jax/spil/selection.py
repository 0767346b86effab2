"""Which images confuse S-PIL."""

import numpy as np
from jaxtyping import Float, Int

from hrl_jax.spil.ridge import RidgeFit

RANKINGS = ("in_sample", "leave_one_out", "leave_group_out")


def squared_errors(
    fit: RidgeFit, labels: Int[np.ndarray, " images"], ranking: str = "in_sample"
) -> Float[np.ndarray, " images"]:
    """Each image's term of equation 12 of the HRL paper, under one of the `RANKINGS`."""
    scores = getattr(fit, ranking)
    return np.square(scores - np.eye(scores.shape[1], dtype=scores.dtype)[labels]).sum(1)


def most_confusing(errors: Float[np.ndarray, " images"], fraction: float) -> Int[np.ndarray, " n"]:
    """The rows of the given share of images with the largest error, worst first."""
    return np.argsort(-errors, kind="stable")[: round(fraction * len(errors))]
