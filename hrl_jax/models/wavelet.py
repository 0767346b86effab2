"""Wavelet down-sampling with attention, and Hard-Swish: equations 1–9 of the wavelet paper."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import linen as nn

from hrl_jax.models.kernels.channels import excite, scale_channels, squeeze
from hrl_jax.models.kernels.windows import Images, interleave, settled, taps
from hrl_jax.models.layers import BatchNorm, Conv, Layer, relu

_REDUCTION, _NARROWEST = 16, 32  # The paper's r and L.


def haar(even: Images, odd: Images) -> tuple[Images, Images]:
    """The low and the high band of pairs of samples, equation 6."""
    return (even + odd) * math.sqrt(0.5), (even - odd) * math.sqrt(0.5)


def haar_2d(x: Images) -> tuple[Images, ...]:
    """The low band and the horizontal, vertical and diagonal details, equation 1.

    An odd side has its last pixel repeated.
    """
    for axis in (1, 2):
        if x.shape[axis] % 2:
            x = jnp.concatenate([x, jax.lax.slice_in_dim(x, -1, None, axis=axis)], axis)
    return _bands(x)


def _butterfly(corners: Sequence[Images]) -> tuple[Images, ...]:
    """Orthogonal and symmetric, so it is also its own inverse and its own transpose."""
    top, bottom = haar(*corners[:2]), haar(*corners[2:])
    return (*haar(top[0], bottom[0]), *haar(top[1], bottom[1]))


@jax.custom_vjp
def _bands(x: Images) -> tuple[Images, ...]:
    return settled(_butterfly(taps(settled(x), (2, 2), 2)))


def _pixels(_: None, bands: Sequence[Images]) -> tuple[Images]:
    corners = _butterfly(settled(bands))
    return (interleave([corners[:2], corners[2:]]),)


_bands.defvjp(lambda x: (_bands(x), None), _pixels)


class BandAttention(nn.Module):
    """A mean of the bands, weighted for each image and channel as in SKNet (Li et al. 2019)."""

    @nn.compact
    def __call__(self, *bands: Images) -> Images:
        channels = bands[0].shape[-1]
        reduce = Conv(max(channels // _REDUCTION, _NARROWEST), 1, name="reduce")
        summary = relu(reduce(squeeze(sum(bands[1:], bands[0])), BatchNorm(name="bn")))
        scores = Conv(len(bands) * channels, 1, name="select")(summary)
        shares = jax.nn.softmax(jnp.stack(jnp.split(scores, len(bands), -1)), 0)
        first, *others = map(excite, bands, shares)
        return sum(others, first)


class WaveletDown(nn.Module):
    """Halves the height and the width, and keeps the channels."""

    @nn.compact
    def __call__(self, x: Images) -> Images:
        low, *details = haar_2d(x)
        texture = BandAttention(name="details")(*(jnp.abs(d) * d + low for d in details))
        return BandAttention(name="bands")(*haar(texture, low))


class HardSwish(Layer):
    """2x · clip(0.2λx + 0.5, 0, 1), which is equation 9 with β = λ."""

    @nn.compact
    def __call__(self, x: Images) -> Images:
        slope = jnp.broadcast_to(0.4 * self.weight("slope", 1), x.shape[-1:])
        return x * _clipped(scale_channels(x, slope) + 1)


@jax.custom_jvp
def _clipped(x: Images) -> Images:
    return jnp.clip(x, 0, 2)


_clipped.defjvps(lambda dx, y, _: jnp.where((y > 0) & (y < 2), dx, 0))
