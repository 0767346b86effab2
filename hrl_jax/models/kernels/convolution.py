"""Convolution. On a CPU each gradient is rewritten as a forward convolution or a product."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from hrl_jax import devices
from hrl_jax.models.kernels.windows import Images, Padding, interleave, pad, taps

Kernel = Float[Array, "rows columns inputs outputs"]
import os

E = lambda k, d: int(os.environ.get(k, d))


def convolve(x: Images, kernel: Kernel, stride: int, padding: Padding, groups: int = 1) -> Images:
    kernel = kernel.astype(x.dtype)
    if groups > 1 or not devices.tracing_for_cpu():
        return _plain(x, kernel, stride, padding, groups)
    if x.shape[-1] < 8 and stride > 1 and E("S2D", 1):
        x, kernel = _space_to_depth(pad(x, padding), kernel, stride)
        return _convolve(x, kernel, 1, ((0, 0), (0, 0)))
    return _convolve(x, kernel, stride, padding)


def _plain(x: Images, kernel: Kernel, stride: int, padding: Padding, groups: int = 1) -> Images:
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(
        x, kernel, (stride, stride), padding, dimension_numbers=layout, feature_group_count=groups
    )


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


def _patches(x: Images, kernel: Kernel, stride: int, padding: Padding) -> Images:
    return jnp.concatenate(taps(pad(x, padding), kernel.shape[:2], stride), -1)


def _product(x: Images, kernel: Kernel, stride: int, padding: Padding) -> Images:
    patches = _patches(x, kernel, stride, padding)
    flat = patches.reshape(-1, patches.shape[-1]) @ kernel.reshape(-1, kernel.shape[-1])
    return flat.reshape(*patches.shape[:3], -1)


def _forward(x: Images, kernel: Kernel, stride: int, padding: Padding) -> Images:
    if (kernel.shape[:2] == (1, 1) and E("DOT", 1)) or kernel.shape[2] >= E("FP", 9999):
        return _product(x, kernel, stride, padding)
    return _plain(x, kernel, stride, padding)


def _input_gradient(x: Images, kernel: Kernel, stride: int, padding: Padding, dy: Images) -> Images:
    """Pixels of one phase of the stride meet only one phase of the kernel, at stride 1."""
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
            return _forward(pad(dy, (rows, columns)), _flip(part), 1, ((0, 0), (0, 0)))
        return _forward(dy, _flip(part), 1, (rows, columns))

    dx = interleave([[phase(i, j) for j in range(stride)] for i in range(stride)])
    return dx[:, : x.shape[1], : x.shape[2]]


def _flip(kernel: Kernel) -> Kernel:
    flipped = kernel[::-1, ::-1].swapaxes(2, 3)
    return lax.optimization_barrier(flipped) if kernel.shape[:2] != (1, 1) else flipped


def _kernel_gradient(
    x: Images, kernel: Kernel, stride: int, padding: Padding, dy: Images
) -> Kernel:
    if (
        kernel.shape[:2] == (1, 1)
        or (stride > 1 and E("SP", 1))
        or kernel.shape[3] >= E("WP", 256)
        or x.shape[3] < E("STEM", 0)
    ):
        form = _product
    else:
        form = _plain
    return jax.linear_transpose(lambda k: form(x, k, stride, padding), kernel)(dy)[0]


@partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def _convolve(x: Images, kernel: Kernel, stride: int, padding: Padding) -> Images:
    return _forward(x, kernel, stride, padding)


def _backward(
    stride: int, padding: Padding, saved: tuple[Images, Kernel], dy: Images
) -> tuple[Images, Kernel]:
    return (
        _input_gradient(*saved, stride, padding, dy),
        _kernel_gradient(*saved, stride, padding, dy),
    )


_convolve.defvjp(lambda x, kernel, *static: (_forward(x, kernel, *static), (x, kernel)), _backward)
