"""What transformers do to rows of features: products and layer normalisation."""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from hrl_jax import devices
from hrl_jax.models.kernels.normalisation import Channels, channel_sums
from hrl_jax.models.kernels.windows import settled

Matrix = Float[Array, "rows columns"]

_FEWEST_ROWS, _LONGEST_SUM = 128, 4096  # For a product to run faster as a convolution.


def linear(x: Float[Array, "*rows inputs"], matrix: Float[Array, "outputs inputs"]) -> Array:
    rows, matrix = x.reshape(-1, x.shape[-1]), matrix.astype(x.dtype)
    as_convolution = devices.tracing_for_cpu() and x.dtype == jnp.float32
    y = _linear(rows, matrix) if as_convolution and len(rows) >= _FEWEST_ROWS else rows @ matrix.T
    return y.reshape(*x.shape[:-1], -1)


def _product(left: Matrix, right: Matrix) -> Matrix:
    """With AVX2, oneDNN's 1×1 convolution is up to a third faster than its matrix product."""
    layout = ("NHWC", "HWIO", "NHWC")
    y = lax.conv_general_dilated(
        left[None, :, None], right[None, None], (1, 1), "VALID", dimension_numbers=layout
    )
    return y[0, :, 0]


@jax.custom_vjp
def _linear(x: Matrix, matrix: Matrix) -> Matrix:
    return _product(x, matrix.T)


def _linear_backward(saved: tuple[Matrix, Matrix], dy: Matrix) -> tuple[Matrix, Matrix]:
    (x, matrix), dy = saved, settled(dy)
    if len(x) <= _LONGEST_SUM:
        return _product(dy, matrix), _product(dy.T, x)
    pieces = (side.reshape(math.gcd(len(x), 8), -1, side.shape[1]) for side in (dy, x))
    first, *others = jnp.einsum("pmo,pmi->poi", *pieces)
    return _product(dy, matrix), sum(others, first)


_linear.defvjp(lambda x, matrix: (_linear(x := settled(x), matrix), (x, matrix)), _linear_backward)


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
