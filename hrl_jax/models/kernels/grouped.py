"""Depthwise and grouped convolution."""

from jax import lax

from hrl_jax.models.kernels.convolution import Kernel
from hrl_jax.models.kernels.windows import Images, Padding


def convolve_groups(x: Images, kernel: Kernel, stride: int, padding: Padding) -> Images:
    """The kernel has the inputs of one group, and the outputs of all."""
    return lax.conv_general_dilated(
        x,
        kernel.astype(x.dtype),
        (stride, stride),
        padding,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=x.shape[-1] // kernel.shape[2],
    )
