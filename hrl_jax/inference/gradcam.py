"""Grad-CAM (Selvaraju et al. 2017): where in an image a class's score comes from."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt8
from PIL import Image

from hrl_jax import devices
from hrl_jax.inference.members import FineTuned
from hrl_jax.models.network import Pixels, Weights

# From cold to hot, ever brighter, so that the map also reads in grey print.
_RAMP = np.array([(20, 20, 90), (35, 110, 170), (50, 190, 130), (255, 235, 40)])
_TINT = 0.55


def class_activation(
    function: FineTuned, weights: Weights, pixels: Pixels, classes: Int[Array, " batch"]
) -> Float[Array, "batch rows columns"]:
    """ReLU(Σₖ αₖ Aᵏ) on the last stage A, where αₖ is the mean gradient of the class's score.

    The score is the logit less the mean of all logits, which the softmax ignores.
    """
    *earlier, last = function.stages(weights, pixels)

    def score(stage: Array) -> Array:
        logits = function.finish(weights, pixels, (*earlier, stage)).logits
        return (logits[jnp.arange(len(logits)), classes] - logits.mean(1)).sum()

    importance = jax.grad(score)(last).mean((1, 2), keepdims=True)
    return jax.nn.relu((importance * last).sum(-1))


@functools.cache
def _compiled(function: FineTuned) -> Callable[..., Array]:
    return devices.jit(functools.partial(class_activation, function))


def heat(
    function: FineTuned, weights: Weights, pixels: np.ndarray, classes: np.ndarray, size: int
) -> Float[np.ndarray, "batch size size"]:
    """The maps, enlarged to `size`, each with its peak at 1."""
    maps = np.asarray(_compiled(function)(weights, pixels, classes), np.float32)
    method = Image.Resampling.BICUBIC
    return _scaled(np.array([Image.fromarray(m).resize((size, size), method) for m in maps]))


def overlay(
    picture: UInt8[np.ndarray, "size size 3"], warmth: Float[np.ndarray, "size size"]
) -> UInt8[np.ndarray, "size size 3"]:
    """Over the picture in grey, since a lesion's own reds and browns would pass for heat."""
    steps = np.linspace(0, 1, len(_RAMP))
    colours = np.stack([np.interp(_scaled(warmth), steps, channel) for channel in _RAMP.T], axis=-1)
    return (_TINT * colours + (1 - _TINT) * picture.mean(axis=-1, keepdims=True)).astype(np.uint8)


def _scaled(maps: np.ndarray) -> np.ndarray:
    return np.maximum(maps, 0) / np.maximum(maps.max(axis=(-2, -1), keepdims=True), 1e-12)
