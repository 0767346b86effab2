"""A 1×1 convolution to more channels and its batch normalisation, as one matrix product.

If x has mean μ and covariance Σ, then xW has mean μW and variance diag(WᵀΣW). So the statistics
come from the narrow input and fold into W, and the wide map is never stored before it is
normalised, nor is its gradient.
"""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from hrl_jax import devices
from hrl_jax.models.kernels.normalisation import (
    Channels,
    Normalised,
    channel_sums,
    pixel_count,
    unbiased,
)
from hrl_jax.models.kernels.windows import Images, Kernel, settled

Matrix = Float[Array, "inputs outputs"]


def is_worth_widening(x: Images, kernel: Kernel, stride: int) -> bool:
    """The extra products must cost less than the passes that they save: on a CPU they are dear."""
    (rows, columns, inputs, outputs), on_cpu = kernel.shape, devices.tracing_for_cpu()
    widens = rows == columns == 1 and outputs >= (6 if on_cpu else 2) * inputs
    # XLA aborts at some sizes when it fuses a strided slice into a GPU's matrix product.
    on_gpu = devices.tracing_for_gpu() and stride == 1
    return (on_cpu or on_gpu) and widens and x.size >= 16 * inputs**2


@partial(jax.custom_vjp, nondiff_argnums=(4,))
def widen_and_norm(
    matrix: Matrix, x: Images, scale: Channels, bias: Channels, epsilon: float
) -> Normalised:
    """`batch_norm` of `x @ matrix`."""
    return _forward(matrix, x, scale, bias, epsilon)[0]


def _sums(rows: Array, other: Array) -> tuple[Matrix, Channels]:
    # A long sum into a small result gives a CPU's threads nothing to share, unless it is cut up.
    pieces = math.gcd(len(rows), 8) if devices.tracing_for_cpu() else 1
    sides = (side.reshape(pieces, -1, side.shape[1]) for side in (rows, other))
    products = jnp.einsum("pmi,pmo->pio", *sides, preferred_element_type=jnp.float32)
    return sum(products[1:], products[0]), channel_sums(lambda x: x, other)


def _forward(
    matrix: Matrix, x: Images, scale: Channels, bias: Channels, epsilon: float
) -> tuple[Normalised, tuple]:
    def fold(sums: tuple, matrix: Matrix, scale: Channels, bias: Channels) -> tuple:
        outer, centre = (total / pixel_count(x) for total in sums)
        spread = jnp.dot(outer - centre[:, None] * centre, matrix, precision="highest")
        mean = channel_sums(lambda x: x, centre[:, None] * matrix)
        variance = jnp.maximum(channel_sums(jnp.multiply, matrix, spread), 0)
        gain = scale * lax.rsqrt(variance + epsilon)
        return (matrix * gain, bias - mean * gain), (mean, unbiased(variance, x))

    x = settled(x)
    rows = x.reshape(-1, x.shape[-1])
    sums = devices.total(_sums(rows, rows))
    both: tuple
    seen: tuple
    both, unfold, seen = jax.vjp(fold, sums, matrix, scale, bias, has_aux=True)
    folded, offset = (part.astype(x.dtype) for part in both)
    return ((rows @ folded + offset).reshape(*x.shape[:3], -1), *seen), (x, folded, unfold)


def _backward(_: float, saved: tuple, cotangents: tuple) -> tuple:
    x, folded, unfold = saved
    rows = x.reshape(-1, x.shape[-1])
    dy = settled(cotangents[0]).reshape(len(rows), -1)
    d_sums, d_matrix, d_scale, d_bias = unfold(_sums(rows, dy))
    d_outer, d_centre = devices.total(d_sums)
    through_statistics = rows @ (d_outer + d_outer.T).astype(x.dtype) + d_centre.astype(x.dtype)
    return d_matrix, (dy @ folded.T + through_statistics).reshape(x.shape), d_scale, d_bias


widen_and_norm.defvjp(_forward, _backward)
