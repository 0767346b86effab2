"""Averages over windows that overlap."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hrl_jax import devices
from hrl_jax.models.kernels.windows import Images, pad, settled, taps


def neighbourhood_mean(x: Images, *, counts_padding: bool) -> Images:
    """The mean of the 3×3 pixels around each one. Beyond the edge they are 0, or left out."""
    rows, columns = (np.convolve(np.ones(size), np.ones(3))[1:-1] for size in x.shape[1:3])
    counts = 9 if counts_padding else np.outer(rows, columns)[..., None]
    return (_neighbourhood_sum(x) * np.float32(1 / counts)).astype(x.dtype)


@jax.custom_vjp
def _neighbourhood_sum(x: Images) -> Images:
    padded = pad(x, ((1, 1), (1, 1)))
    if devices.tracing_for_cpu():
        total = sum(tap.astype(jnp.float32) for tap in taps(settled(padded), (3, 3), 1))
    else:
        window = (1, 3, 3, 1)
        total = lax.reduce_window(
            padded.astype(jnp.float32), 0.0, lax.add, window, (1,) * 4, "VALID"
        )
    return settled(jnp.asarray(total, x.dtype))


# The sum is its own transpose.
_neighbourhood_sum.defvjp(
    lambda x: (_neighbourhood_sum(x), None), lambda _, dy: (_neighbourhood_sum(settled(dy)),)
)


def adaptive_mean(x: Images, rows: int, columns: int) -> Images:
    """PyTorch's adaptive average pooling: each cell is the mean of the pixels that it touches."""
    if x.shape[1:3] == (rows, columns):
        return x

    def shares(cells: int, pixels: int) -> jax.Array:
        cell, pixel = np.ogrid[:cells, :pixels]
        touches = ((pixel + 1) * cells > cell * pixels) & (pixel * cells < (cell + 1) * pixels)
        return jnp.asarray(touches / touches.sum(1, keepdims=True), x.dtype)

    return jnp.einsum("ih,bhwc,jw->bijc", shares(rows, x.shape[1]), x, shares(columns, x.shape[2]))
