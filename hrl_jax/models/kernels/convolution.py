"""Convolution. On a CPU each gradient is rewritten as a forward convolution or a product."""

import math
from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from hrl_jax import devices
from hrl_jax.models.kernels.windows import (
    Images,
    Kernel,
    Padding,
    Pair,
    added,
    interleave,
    pad,
    settled,
    taps,
)
from hrl_jax.models.kernels.winograd import best_tile, winograd, winograd_gradients

_NO_PADDING = ((0, 0), (0, 0))


def convolve(x: Images, kernel: Kernel, stride: int, padding: Padding) -> Images:
    kernel = kernel.astype(x.dtype)
    is_stem = x.shape[-1] < 8 and stride > 1
    if is_stem and devices.tracing_for_gpu():
        x, kernel = _space_to_depth(pad(x, padding), kernel, stride)
        # Tensor cores take channels by the eight.
        none, spare = (0, 0), (0, -x.shape[-1] % 8)
        x, kernel = (
            jnp.pad(x, (none, none, none, spare)),
            jnp.pad(kernel, (none, none, spare, none)),
        )
        return _plain(x, kernel, 1, _NO_PADDING)
    if not devices.tracing_for_cpu():
        return _plain(x, kernel, stride, padding)
    if is_stem:
        x, kernel = _space_to_depth(pad(settled(x), padding), kernel, stride)
        return _convolve(x, kernel, 1, _NO_PADDING)
    return _convolve(x, kernel, stride, padding)


def _plain(x: Images, kernel: Kernel, stride: int, padding: Padding) -> Images:
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, kernel, (stride, stride), padding, dimension_numbers=layout)


def _space_to_depth(padded: Images, kernel: Kernel, stride: int) -> tuple[Images, Kernel]:
    """The same convolution at stride 1 on blocks of pixels: three channels fill no vector."""
    window = [-(-size // stride) for size in kernel.shape[:2]]
    blocks = [
        (padded.shape[1 + axis] - kernel.shape[axis]) // stride + window[axis] for axis in (0, 1)
    ]

    def stack(x: Images, rows: int, columns: int) -> Images:
        x = pad(x, ((0, rows * stride - x.shape[1]), (0, columns * stride - x.shape[2])))
        x = x.reshape(len(x), rows, stride, columns, -1).swapaxes(2, 3)
        return x.reshape(len(x), rows, columns, -1)

    return stack(padded, *blocks), stack(kernel.transpose(3, 0, 1, 2), *window).transpose(
        1, 2, 3, 0
    )


def _patches(x: Images, window: Sequence[int], stride: int, padding: Sequence[Pair]) -> Images:
    return jnp.concatenate(taps(pad(x, padding), window, stride), -1)


def _rows(x: Array) -> Array:
    return x.reshape(-1, x.shape[-1])


def _product(x: Images, kernel: Kernel, stride: int, padding: Padding) -> Images:
    patches = _patches(x, kernel.shape[:2], stride, padding)
    return (_rows(patches) @ _rows(kernel)).reshape(*patches.shape[:3], -1)


def _prefers_product(x: Images, kernel: Kernel) -> bool:
    """Patches cost a copy of the pixels, but oneDNN's convolution costs one of the kernel."""
    return kernel.shape[:2] == (1, 1) or len(_rows(x)) <= 2 * kernel.shape[3]


def _forward(x: Images, kernel: Kernel, stride: int, padding: Padding) -> Images:
    if _prefers_product(x, kernel):
        return _product(x, kernel, stride, padding)
    return _plain(x, kernel, stride, padding)


def _input_gradient(x: Images, kernel: Kernel, stride: int, padding: Padding, dy: Images) -> Images:
    """Pixels of one phase of the stride meet only one phase of the kernel, at stride 1."""
    if stride == 1 and _prefers_product(x, kernel):
        return jax.linear_transpose(lambda x: _product(x, kernel, 1, padding), x)(dy)[0]
    sizes = [-(-size // stride) for size in x.shape[1:3]]

    def phase(*offsets: int) -> Images:
        shifts, firsts = zip(
            *(divmod(offsets[axis] + padding[axis][0], stride) for axis in (0, 1)), strict=True
        )
        part = kernel[firsts[0] :: stride, firsts[1] :: stride]
        if not part.size:
            return jnp.zeros((len(x), *sizes, x.shape[3]), x.dtype)
        rows, columns = (
            (part.shape[axis] - 1 - shifts[axis], sizes[axis] + shifts[axis] - dy.shape[1 + axis])
            for axis in (0, 1)
        )
        if min(*rows, *columns) < 0:
            return _forward(pad(dy, (rows, columns)), _flip(part), 1, _NO_PADDING)
        return _forward(dy, _flip(part), 1, (rows, columns))

    dx = interleave([[phase(i, j) for j in range(stride)] for i in range(stride)])
    return dx[:, : x.shape[1], : x.shape[2]]


def _flip(kernel: Kernel) -> Kernel:
    flipped = kernel[::-1, ::-1].swapaxes(2, 3)
    return settled(flipped) if kernel.shape[:2] != (1, 1) else flipped


def _kernel_gradient(
    x: Images, kernel: Kernel, stride: int, padding: Padding, dy: Images
) -> Kernel:
    """One product of shifted copies. At stride 1 each axis may shift either x or dy."""
    rows, columns, inputs, outputs = kernel.shape

    def copied(on_x: Pair) -> int:
        shifts = math.prod(on_x), rows * columns // math.prod(on_x)
        return inputs * shifts[0] * (shifts[0] > 1) + outputs * shifts[1] * (shifts[1] > 1)

    choices = [(rows, columns), (1, columns), (1, 1)]
    on_x = min(choices, key=copied) if stride == 1 else choices[0]
    on_dy = rows // on_x[0], columns // on_x[1]
    x_padding, dy_padding = list(padding), list(_NO_PADDING)
    for axis in (0, 1):
        if on_dy[axis] > 1:
            x_padding[axis] = (0, 0)
            dy_padding[axis] = (
                on_dy[axis] - 1 - padding[axis][0],
                on_dy[axis] - 1 - padding[axis][1],
            )
    left = _rows(_patches(x, on_x, stride, x_padding))
    right = _rows(_patches(dy, on_dy, 1, dy_padding))
    # A long sum into a small result gives the threads nothing to share, unless it is cut up.
    pieces = math.gcd(len(left), 8) if len(left) > 8 * left.shape[1] + 8 * right.shape[1] else 1
    left, right = (side.reshape(pieces, -1, side.shape[1]) for side in (left, right))
    parts = jnp.einsum("pmi,pmo->pio", left, right) if pieces > 1 else [left[0].T @ right[0]]
    total = added(part.astype(jnp.float32) for part in parts).astype(kernel.dtype)
    by_shift = total.reshape(*on_x, inputs, *on_dy, outputs)[:, :, :, ::-1, ::-1]
    return by_shift.transpose(0, 3, 1, 4, 2, 5).reshape(kernel.shape)


@partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def _convolve(x: Images, kernel: Kernel, stride: int, padding: Padding) -> Images:
    return _forward_and_save(x, kernel, stride, padding)[0]


def _backward(
    stride: int, padding: Padding, saved: tuple[Images, Kernel], dy: Images
) -> tuple[Images, Kernel]:
    dy = settled(dy)
    if tile := best_tile(*saved, stride, padding, backward=True):
        return winograd_gradients(*saved, padding, tile, dy)
    return (
        _input_gradient(*saved, stride, padding, dy),
        _kernel_gradient(*saved, stride, padding, dy),
    )


def _forward_and_save(x: Images, kernel: Kernel, stride: int, padding: Padding) -> tuple:
    x = settled(x)
    if tile := best_tile(x, kernel, stride, padding, backward=False):
        return winograd(x, kernel, padding, tile), (x, kernel)
    return _forward(x, kernel, stride, padding), (x, kernel)


_convolve.defvjp(_forward_and_save, _backward)
