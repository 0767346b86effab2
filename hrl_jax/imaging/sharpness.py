"""How much fine detail an image holds, whatever its contrast."""

import numpy as np
from jaxtyping import Float, UInt8

from hrl_jax.imaging.keypoints import blur, log_grey

BLURRY_BELOW = 1.5  # For images of 160 pixels a side.

_MARGIN = 0.15  # The lens's rim is sharp even where the skin is not.
_NOISE = 0.0007  # Keeps the rounding noise of a flat image from passing for detail.


def sharpness(pixels: UInt8[np.ndarray, "images size size 3"]) -> Float[np.ndarray, " images"]:
    """The factor by which further blur weakens the Laplacian: near 1 if the image was blurred."""
    margin = round(_MARGIN * pixels.shape[1])
    grey = log_grey(pixels[:, margin:-margin, margin:-margin])

    def strength(sigma: float) -> np.ndarray:
        smooth = blur(grey, sigma)[:, 6:-6, 6:-6]
        laplacian = np.diff(smooth[:, :, 1:-1], 2, axis=1) + np.diff(smooth[:, 1:-1], 2, axis=2)
        # Squared, a dark lesion's outline would outweigh all the texture.
        return np.abs(laplacian).mean(axis=(1, 2))

    return strength(0.7) / (strength(1.4) + _NOISE)
