"""Sliding windows as strided slices, which XLA's CPU backend vectorises well."""

import functools
from collections.abc import Iterable, Sequence

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from hrl_jax import devices

Images = Float[Array, "batch height width channels"]
Kernel = Float[Array, "rows columns inputs outputs"]
Pair = tuple[int, int]
Padding = tuple[Pair, Pair]  # (top, bottom), (left, right); a negative amount crops.


def settled[T](x: T) -> T:
    """Makes XLA store `x`. Fused into a shuffle of pixels, arithmetic runs as a scalar loop."""
    return lax.optimization_barrier(x) if devices.tracing_for_cpu() else x


def added(terms: Iterable[Array]) -> Array:
    """Their sum as one elementwise loop, where a reduction over an axis would be a scalar one."""
    return functools.reduce(jnp.add, terms)


def pad(x: Images, padding: Sequence[Pair], value: float = 0) -> Images:
    rows, columns = padding
    return lax.pad(x, jnp.array(value, x.dtype), ((0, 0, 0), (*rows, 0), (*columns, 0), (0, 0, 0)))


def taps(padded: Images, window: Sequence[int], stride: int) -> list[Images]:
    """For each position in the window, row by row, the pixel that every output sees there."""
    batch, height, width, channels = padded.shape
    return [
        lax.slice(
            padded,
            (0, i, j, 0),
            (batch, height - window[0] + i + 1, width - window[1] + j + 1, channels),
            (1, stride, stride, 1),
        )
        for i in range(window[0])
        for j in range(window[1])
    ]


def interleave(phases: Sequence[Sequence[Images]]) -> Images:
    """The image whose pixel (s·y + i, s·x + j) is pixel (y, x) of `phases[i][j]`."""
    if len(phases) == 1:
        return phases[0][0]
    batch, height, width, channels = phases[0][0].shape
    rows = jnp.stack([jnp.concatenate(settled(row), -1) for row in phases], 2)
    return settled(rows).reshape(batch, height * len(phases), width * len(phases), channels)
