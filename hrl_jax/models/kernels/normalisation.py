"""Batch normalisation in training, over the batches of all devices, in one pass each way."""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from hrl_jax import devices
from hrl_jax.models.kernels.windows import Images, added, settled

Channels = Float[Array, " channels"]
# The normalised batch, and its mean and unbiased variance, which carry no gradient.
Normalised = tuple[Images, Channels, Channels]


def channel_sums(term: Callable[..., Array], *images: Images) -> Channels:
    """The float32 sum of `term(*images)` over all axes but the last."""
    rows = [x.reshape(-1, x.shape[-1]) for x in images]
    if not devices.tracing_for_cpu():
        return term(*(x.astype(jnp.float32) for x in rows)).sum(0)
    # XLA's CPU reductions are scalar loops. Adding slices is not, and nor is a product with ones.
    pieces = math.gcd(len(rows[0]), 8)
    rows = [x.reshape(pieces, -1, x.shape[-1]) for x in rows]
    folded = added(term(*(x[i].astype(jnp.float32) for x in rows)) for i in range(pieces))
    return jnp.ones(len(folded)) @ folded


def pixel_count(x: Images) -> int:
    return x.size // x.shape[-1] * devices.mapped_count()


def mean_and_mean_square(x: Images) -> Float[Array, "2 channels"]:
    sums = jnp.stack([channel_sums(lambda x: x, x), channel_sums(jnp.square, x)])
    return devices.total(sums) / pixel_count(x)


def unbiased(variance: Channels, x: Images) -> Channels:
    return variance * (pixel_count(x) / max(pixel_count(x) - 1, 1))


@partial(jax.custom_vjp, nondiff_argnums=(3,))
def batch_norm(x: Images, scale: Channels, bias: Channels, epsilon: float) -> Normalised:
    return _forward(x, scale, bias, epsilon)[0]


def _forward(x: Images, scale: Channels, bias: Channels, epsilon: float) -> tuple[tuple, tuple]:
    mean, mean_square = mean_and_mean_square(x)
    variance = jnp.maximum(mean_square - mean**2, 0)
    inverse_deviation = lax.rsqrt(variance + epsilon)
    gain = scale * inverse_deviation
    y = (x * gain + (bias - mean * gain)).astype(x.dtype)
    return (y, mean, unbiased(variance, x)), (x, mean, inverse_deviation, gain)


def _backward(_: float, saved: tuple, cotangents: tuple) -> tuple[Images, Channels, Channels]:
    x, mean, inverse_deviation, gain = saved
    dy = settled(cotangents[0])
    d_bias = channel_sums(lambda dy: dy, dy)
    d_scale = (channel_sums(jnp.multiply, dy, x) - mean * d_bias) * inverse_deviation
    bias_mean, scale_mean = devices.total(jnp.stack([d_bias, d_scale])) / pixel_count(x)
    slope = gain * inverse_deviation * scale_mean
    dx = dy * gain - x * slope + (mean * slope - gain * bias_mean)
    return dx.astype(x.dtype), d_scale, d_bias


batch_norm.defvjp(_forward, _backward)
