"""One number a channel, added or multiplied. Each gradient is a sum, which is slow on a CPU."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from hrl_jax import devices
from hrl_jax.models.kernels.normalisation import Channels, channel_sums
from hrl_jax.models.kernels.windows import Images, added, settled

Summary = Float[Array, "batch 1 1 channels"]


@jax.custom_vjp
def add_bias(x: Array, bias: Channels) -> Array:
    return x + bias.astype(x.dtype)


def _bias_backward(_: None, dy: Array) -> tuple[Array, Channels]:
    dy = settled(dy)
    return dy, channel_sums(lambda dy: dy, dy)


add_bias.defvjp(lambda x, bias: (add_bias(x, bias), None), _bias_backward)


@jax.custom_vjp
def scale_channels(x: Array, scale: Channels) -> Array:
    return (x * scale).astype(x.dtype)


scale_channels.defvjp(
    lambda x, scale: (scale_channels(x, scale), (x, scale)),
    lambda saved, dy: (scale_channels(dy, saved[1]), channel_sums(jnp.multiply, dy, saved[0])),
)


def _image_sums(term: Callable[..., Array], *images: Images) -> Summary:
    """The float32 sum of `term(*images)` over each image's pixels."""
    if not devices.tracing_for_cpu():
        return term(*(x.astype(jnp.float32) for x in images)).sum((1, 2), keepdims=True)
    batch, height, width, channels = images[0].shape
    pieces = max(n for n in range(1, 9) if height * width % n == 0)
    parts = [x.reshape(batch, pieces, -1, channels) for x in images]
    folded = added(term(*(x[:, i].astype(jnp.float32) for x in parts)) for i in range(pieces))
    return (jnp.ones((batch, 1, height * width // pieces)) @ folded)[:, None]


@jax.custom_vjp
def squeeze(x: Images) -> Summary:
    """Each image's mean."""
    return (_image_sums(lambda x: x, x) / math.prod(x.shape[1:3])).astype(x.dtype)


squeeze.defvjp(
    lambda x: (squeeze(x), x),
    lambda x, dy: (jnp.broadcast_to(dy / math.prod(x.shape[1:3]), x.shape),),
)


@jax.custom_vjp
def excite(x: Images, gate: Summary) -> Images:
    return x * gate


excite.defvjp(
    lambda x, gate: (x * gate, (x, gate)),
    lambda saved, dy: (dy * saved[1], _image_sums(jnp.multiply, dy, saved[0]).astype(dy.dtype)),
)
