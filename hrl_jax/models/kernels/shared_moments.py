"""Batch normalisation from moments that are known beforehand.

Each layer of a dense block normalises all earlier layers' channels again. With the moments as a
differentiable input, they are measured once, and their gradient is applied once.
"""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from hrl_jax import devices
from hrl_jax.models.kernels.normalisation import (
    Channels,
    Normalised,
    channel_sums,
    mean_and_mean_square,
    pixel_count,
    unbiased,
)
from hrl_jax.models.kernels.windows import Images, settled

Moments = Float[Array, "2 channels"]


@jax.custom_vjp
def channel_moments(x: Images) -> Moments:
    return mean_and_mean_square(x)


def _moments_backward(x: Images, d_moments: Moments) -> tuple[Images]:
    d_mean, d_mean_square = devices.total(d_moments) / pixel_count(x)
    return ((x * (2 * d_mean_square) + d_mean).astype(x.dtype),)


channel_moments.defvjp(lambda x: (mean_and_mean_square(x), x), _moments_backward)


def batch_norm_from(
    moments: Moments, x: Images, scale: Channels, bias: Channels, epsilon: float
) -> Normalised:
    mean, mean_square = moments
    variance = jnp.maximum(mean_square - mean**2, 0)
    gain = scale * lax.rsqrt(variance + epsilon)
    return _affine(x, gain, bias - mean * gain), *lax.stop_gradient((mean, unbiased(variance, x)))


@jax.custom_vjp
def _affine(x: Images, gain: Channels, offset: Channels) -> Images:
    return (x * gain + offset).astype(x.dtype)


def _affine_backward(saved: tuple, dy: Images) -> tuple[Images, Channels, Channels]:
    (x, gain), dy = saved, settled(dy)
    dx = (dy * gain).astype(x.dtype)
    return dx, channel_sums(jnp.multiply, dy, x), channel_sums(lambda dy: dy, dy)


_affine.defvjp(lambda x, gain, offset: (_affine(x, gain, offset), (x, gain)), _affine_backward)
