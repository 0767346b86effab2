"""Depthwise and grouped convolution.

On a CPU only the forward convolution is fast, and only in float32: XLA computes the kernel's
gradient as that of a dense one. So each gradient is a forward convolution too, or a product.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hrl_jax import devices
from hrl_jax.models.kernels.windows import Images, Kernel, Padding, interleave, pad, settled, taps

_NARROWEST_GROUP = 16  # Fewer channels fill no vector.
_FEW_PIXELS = 50


def convolve_groups(x: Images, kernel: Kernel, stride: int, padding: Padding) -> Images:
    """The kernel has the inputs of one group, and the outputs of all."""
    if not devices.tracing_for_cpu():
        return _plain(x, kernel.astype(x.dtype), padding, stride)
    kernel = _merge_groups(kernel.astype(jnp.float32), x.shape[-1])
    return _convolve(x.astype(jnp.float32), kernel, stride, padding).astype(x.dtype)


def _plain(x: Images, kernel: Kernel, padding: Padding, stride: int = 1, gap: int = 1) -> Images:
    groups, layout = x.shape[-1] // kernel.shape[2], ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(
        x, kernel, (stride, stride), padding, None, (gap, gap), layout, groups
    )


def _merge_groups(kernel: Kernel, channels: int) -> Kernel:
    """The same convolution in fewer and wider groups, with zeros between the old ones."""
    rows, columns, inputs, outputs = kernel.shape
    groups = channels // inputs
    merged = np.gcd(groups, max(1, _NARROWEST_GROUP // inputs))
    if inputs == 1 or merged == 1:
        return kernel
    place = np.arange(outputs) // (outputs // groups) % merged
    is_own = np.float32(place == np.arange(merged)[:, None, None])
    return (kernel[:, :, None] * is_own).reshape(rows, columns, -1, outputs)


@partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def _convolve(x: Images, kernel: Kernel, stride: int, padding: Padding) -> Images:
    return _forward(x, kernel, stride, padding)[0]


def _forward(x: Images, kernel: Kernel, stride: int, padding: Padding) -> tuple[Images, tuple]:
    x = settled(x)
    return settled(_plain(x, kernel, padding, stride)), (x, kernel)


def _backward(stride: int, padding: Padding, saved: tuple, dy: Images) -> tuple[Images, Kernel]:
    x, kernel = saved
    dy = settled(dy)
    is_depthwise = kernel.shape[2:] == (1, x.shape[3])
    kernel_gradient = _depthwise_gradient if is_depthwise else _grouped_gradient
    return (
        _input_gradient(x, kernel, stride, padding, dy),
        kernel_gradient(x, kernel, stride, padding, dy),
    )


_convolve.defvjp(_forward, _backward)


def _input_gradient(x: Images, kernel: Kernel, stride: int, padding: Padding, dy: Images) -> Images:
    """One convolution of dy for each phase of the stride, by the kernel's matching phase."""
    rows, columns, inputs, _ = kernel.shape
    by_group = kernel.reshape(rows, columns, inputs, x.shape[3] // inputs, -1)
    turned = by_group.transpose(0, 1, 4, 3, 2).reshape(rows, columns, -1, x.shape[3])

    def along(axis: int, offset: int) -> tuple[slice, tuple[int, int]]:
        shift, first = divmod(offset + padding[axis][0], stride)
        before = len(range(first, kernel.shape[axis], stride)) - 1 - shift
        after = -(-x.shape[1 + axis] // stride) + shift - dy.shape[1 + axis]
        return slice(first, None, stride), (before, after)

    def phase(row: int, column: int) -> Images:
        (down, vertical), (across, horizontal) = along(0, row), along(1, column)
        part = settled(turned[down, across][::-1, ::-1])
        return settled(_plain(dy, part, (vertical, horizontal)))

    dx = interleave([[phase(i, j) for j in range(stride)] for i in range(stride)])
    return dx[:, : x.shape[1], : x.shape[2]]


def _depthwise_gradient(
    x: Images, kernel: Kernel, stride: int, padding: Padding, dy: Images
) -> Kernel:
    """dy is the kernel of a depthwise convolution, in which each image has its own channels.

    Large images take turns, which needs no transposing and keeps each in the cache.
    """
    rows, columns, _, channels = kernel.shape

    def add(total: Kernel, images: tuple[Images, Images]) -> tuple[Kernel, None]:
        x, dy = (part.transpose(1, 2, 0, 3).reshape(*part.shape[1:3], -1) for part in images)
        sums = _plain(x[None], dy[:, :, None], padding, gap=stride)
        sums = settled(sums)[0, :rows, :columns].reshape(rows, columns, -1, channels)
        return sum(jnp.split(sums, sums.shape[2], 2), total), None

    if x.shape[1] * x.shape[2] <= _FEW_PIXELS:
        return add(jnp.zeros_like(kernel), (x, dy))[0]
    return lax.scan(add, jnp.zeros_like(kernel), (x[:, None], dy[:, None]))[0]


def _grouped_gradient(
    x: Images, kernel: Kernel, stride: int, padding: Padding, dy: Images
) -> Kernel:
    """One product a group."""
    rows, columns, inputs, _ = kernel.shape
    groups = x.shape[3] // inputs

    def by_group(images: Images) -> Images:
        split = images.reshape(*images.shape[:3], groups, -1).transpose(3, 0, 1, 2, 4)
        return settled(split.reshape(-1, *split.shape[2:]))

    patches = jnp.concatenate(taps(by_group(pad(x, padding)), (rows, columns), stride), -1)
    left, right = (side.reshape(groups, -1, side.shape[-1]) for side in (patches, by_group(dy)))
    # Fused with the transposing, the product would fall back on oneDNN's reference code.
    sums = settled(jnp.einsum("gmi,gmo->gio", left, right))
    return sums.swapaxes(0, 1).reshape(kernel.shape)
