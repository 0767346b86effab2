"""Pooling. On a CPU, windows are slices: XLA's gradient of max pooling is 20 times slower."""

import functools

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from hrl_jax import devices
from hrl_jax.models.kernels.windows import Images, Padding, added, interleave, pad, settled, taps


def max_pool(x: Images, window: int, stride: int, margin: int) -> Images:
    padding = ((margin, margin), (margin, margin))
    if devices.tracing_for_cpu() or devices.tracing_for_gpu():
        return _max_pool(x, window, stride, padding, x.shape[1:3])
    windows, strides = (1, window, window, 1), (1, stride, stride, 1)
    return lax.reduce_window(x, -jnp.inf, lax.max, windows, strides, ((0, 0), *padding, (0, 0)))


def average_pool(x: Images, window: int) -> Images:
    """The mean of each square of a grid."""
    batch, height, width, channels = x.shape
    x = x[:, : height - height % window, : width - width % window]
    squares = x.reshape(batch, height // window, window, width // window, window, channels)
    return _mean_of_squares(squares)


@jax.custom_vjp
def _mean_of_squares(squares: Array) -> Images:
    window = squares.shape[2]
    corners = (squares[:, :, i, :, j] for i in range(window) for j in range(window))
    return (added(c.astype(jnp.float32) for c in corners) / window**2).astype(squares.dtype)


_mean_of_squares.defvjp(
    lambda squares: (_mean_of_squares(squares), squares),
    lambda squares, dy: (
        jnp.broadcast_to(dy[:, :, None, :, None] / squares.shape[2] ** 2, squares.shape),
    ),
)


def spatial_mean(x: Images) -> Float[Array, "batch channels"]:
    return x.astype(jnp.float32).mean((1, 2))


@functools.partial(jax.custom_vjp, nondiff_argnums=(1, 2, 3, 4))
def _max_pool(x: Images, window: int, stride: int, padding: Padding, size: tuple) -> Images:
    return _forward(x, window, stride, padding, size)[0]


def _forward(
    x: Images, window: int, stride: int, padding: Padding, size: tuple
) -> tuple[Images, Array]:
    candidates = taps(settled(pad(x, padding, -jnp.inf)), (window, window), stride)
    largest = functools.reduce(jnp.maximum, (c.astype(jnp.float32) for c in candidates))
    y = settled(largest.astype(x.dtype))
    # The first of equal values wins, as in PyTorch and in XLA's own gradient.
    winner = jnp.zeros(y.shape, jnp.int8)
    for position, candidate in reversed(list(enumerate(candidates))):
        winner = jnp.where(candidate == y, position, winner)
    return lax.optimization_barrier((y, winner))


def _backward(
    window: int, stride: int, padding: Padding, size: tuple, winner: Array, dy: Images
) -> tuple[Images]:
    dy = settled(dy)
    blocks = [-(-length // stride) for length in size]

    def phase(row: int, column: int) -> Images:
        dx = jnp.zeros((len(dy), *blocks, dy.shape[3]), jnp.float32)
        for i in range((row + padding[0][0]) % stride, window, stride):
            for j in range((column + padding[1][0]) % stride, window, stride):
                down = (i - row - padding[0][0]) // stride
                right = (j - column - padding[1][0]) // stride
                shift = (
                    (down, blocks[0] - dy.shape[1] - down),
                    (right, blocks[1] - dy.shape[2] - right),
                )
                dx += pad(jnp.where(winner == i * window + j, dy, 0), shift)
        return dx.astype(dy.dtype)

    dx = interleave([[phase(i, j) for j in range(stride)] for i in range(stride)])
    return (dx[:, : size[0], : size[1]],)


_max_pool.defvjp(_forward, _backward)
