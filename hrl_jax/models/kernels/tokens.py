"""What transformers do to rows of features: products, layer normalisation and attention."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from hrl_jax import devices
from hrl_jax.models.kernels.normalisation import Channels, channel_sums
from hrl_jax.models.kernels.windows import settled


def linear(x: Float[Array, "*rows inputs"], matrix: Float[Array, "outputs inputs"]) -> Array:
    return (x.reshape(-1, x.shape[-1]) @ matrix.astype(x.dtype).T).reshape(*x.shape[:-1], -1)


def _row_means(x: Array) -> Array:
    if not devices.tracing_for_cpu():
        return x.mean(-1, keepdims=True)
    width = x.shape[-1]
    return (x.reshape(-1, width) @ jnp.full(width, 1 / width)).reshape(*x.shape[:-1], 1)


@partial(jax.custom_vjp, nondiff_argnums=(3,))
def layer_norm(x: Array, scale: Channels, bias: Channels, epsilon: float) -> Array:
    return _forward(x, scale, bias, epsilon)[0]


def _forward(x: Array, scale: Channels, bias: Channels, epsilon: float) -> tuple[Array, tuple]:
    x = settled(x)
    mean = _row_means(x.astype(jnp.float32))
    inverse_deviation = settled(lax.rsqrt(_row_means(jnp.square(x - mean)) + epsilon))
    y = (x - mean) * inverse_deviation * scale + bias
    return y.astype(x.dtype), (x, mean, inverse_deviation, scale)


def _backward(_: float, saved: tuple, dy: Array) -> tuple[Array, Channels, Channels]:
    x, mean, inverse_deviation, scale = saved
    dy = settled(dy)
    unit, d_unit = (x - mean) * inverse_deviation, dy * scale
    dx = (d_unit - _row_means(d_unit) - unit * _row_means(d_unit * unit)) * inverse_deviation
    return dx.astype(x.dtype), channel_sums(jnp.multiply, dy, unit), channel_sums(lambda d: d, dy)


layer_norm.defvjp(_forward, _backward)


def attend(
    queries: Float[Array, "batch queries heads depth"],
    keys: Float[Array, "batch tokens heads depth"],
    values: Float[Array, "batch tokens heads depth"],
) -> Float[Array, "batch queries heads depth"]:
    return jax.nn.dot_product_attention(queries, keys, values)
