"""Activations whose gradient needs their input alone, so that nothing else is stored."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from hrl_jax.models.kernels.windows import settled

type Elementwise = Callable[[Array], Array]


def _activation(value: Elementwise, slope: Elementwise) -> Elementwise:
    def forward(x: Array) -> tuple[Array, Array]:
        return value(x.astype(jnp.float32)).astype(x.dtype), x

    def backward(x: Array, dy: Array) -> tuple[Array]:
        return (settled((dy * slope(x.astype(jnp.float32))).astype(x.dtype)),)

    function = jax.custom_vjp(lambda x: forward(x)[0])
    function.defvjp(forward, backward)
    return function


def _normal_cdf(x: Array) -> Array:
    return 0.5 + 0.5 * lax.erf(x * math.sqrt(0.5))


def _sigmoid(x: Array) -> Array:
    return 0.5 + 0.5 * jnp.tanh(0.5 * x)


gelu = _activation(
    lambda x: x * _normal_cdf(x),
    lambda x: _normal_cdf(x) + x * jnp.exp(-0.5 * x * x) / math.sqrt(2 * math.pi),
)
silu = _activation(lambda x: x * _sigmoid(x), lambda x: _sigmoid(x) * (1 + x - x * _sigmoid(x)))


@jax.custom_jvp
def relu6(x: Array) -> Array:
    return jnp.clip(x, 0, 6)


relu6.defjvps(lambda dx, y, _: jnp.where((y > 0) & (y < 6), dx, 0))
