"""How much of a picture its lesion fills."""

import numpy as np
from jaxtyping import Float, UInt8

from hrl_jax.imaging.keypoints import blur

FAR_AWAY_BELOW = 0.015


def lesion_share(pixels: UInt8[np.ndarray, "images size size 3"]) -> Float[np.ndarray, " images"]:
    """The share of the frame whose colour strays from the median by a quarter of the most.

    Only the central disc counts, since a dermoscope's corners are often black.
    """
    size = pixels.shape[1]
    colours = blur(pixels.transpose(0, 3, 1, 2).astype(np.float32), size / 80)[..., ::2, ::2]
    across = np.linspace(-1, 1, colours.shape[-1])
    disc = np.hypot(across[:, None], across) < 0.85
    colours = colours[..., disc]
    distance = np.linalg.norm(colours - np.median(colours, axis=2, keepdims=True), axis=1)
    return (distance >= distance.max(axis=1, keepdims=True) / 4).sum(axis=1) / disc.size
