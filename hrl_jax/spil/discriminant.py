"""Better class scores from a ridge fit, still in closed form."""

import numpy as np
from jaxtyping import Float, Int

from hrl_jax.spil.ridge import RidgeFit

_FEWEST_IMAGES = 20


def has_small_class(labels: Int[np.ndarray, " images"], classes: int) -> bool:
    """Holding a group out of such a class pushes its scores away from that class."""
    return bool(np.bincount(labels, minlength=classes).min() < _FEWEST_IMAGES)


def as_discriminant(
    fit: RidgeFit, labels: Int[np.ndarray, " images"], class_prior: Float[np.ndarray, " classes"]
) -> RidgeFit:
    """The same network with linear discriminant analysis of its scores folded into W¹.

    Least squares lets a class that lies between two others be masked by them. This undoes that
    (Hastie, Tibshirani and Buja 1994). It goes by held-out scores, which spread as new images' do.
    """
    if has_small_class(labels, len(class_prior)):
        return fit
    scores, one_hot = fit.leave_group_out.astype(float), np.eye(len(class_prior))[labels]
    counts = one_hot.sum(0)
    means = one_hot.T @ scores / counts[:, None]
    residuals = scores - means[labels]
    within = (residuals.T * (class_prior / counts)[labels]) @ residuals
    # The scores sum to about 1, so one direction has almost no variance.
    within += (1e-3 * np.trace(within) / len(within) + 1e-9) * np.eye(len(within))
    gain = np.linalg.solve(within, means.T)
    offset = np.log(class_prior) - np.sum(means * gain.T, 1) / 2
    # Back on the scale of ridge scores, for which a temperature is then sought.
    scale = np.abs(gain).max() or 1
    gain, offset = np.float32(gain / scale), np.float32(offset / scale)
    output = np.asarray(fit.network.output) @ gain
    output[-1] += offset
    held_out = (part @ gain + offset for part in fit[2:])
    return RidgeFit(fit.network._replace(output=output), fit.ridge, *held_out)
