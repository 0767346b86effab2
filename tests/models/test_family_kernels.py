"""The kernels that the families beyond ResNet need, against their definitions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from hrl_jax.models.kernels.activations import relu6
from hrl_jax.models.kernels.averaging import neighbourhood_mean
from hrl_jax.models.kernels.convolution import convolve
from hrl_jax.models.kernels.grouped import convolve_groups
from hrl_jax.models.kernels.pooling import max_pool
from hrl_jax.models.kernels.tokens import linear
from tests.models.test_kernels import assert_same, normal


@pytest.mark.parametrize(
    ("shape", "kernel", "stride", "dtype"),
    [
        pytest.param((2, 9, 5, 24), (7, 7, 1, 24), 1, np.float32, id="depthwise"),
        pytest.param((3, 8, 7, 16), (3, 3, 1, 16), 2, np.float32, id="strided"),
        pytest.param((2, 7, 2, 20), (5, 5, 1, 20), 2, jnp.bfloat16, id="strided, narrow image"),
        pytest.param((2, 5, 6, 32), (3, 3, 2, 64), 1, np.float32, id="narrow groups"),
        pytest.param((2, 7, 6, 32), (3, 3, 16, 64), 2, np.float32, id="wide groups, strided"),
    ],
)
def test_grouped_convolution_equals_the_plain_one(shape, kernel, stride, dtype):
    padding, groups = ((kernel[0] // 2,) * 2,) * 2, shape[-1] // kernel[2]
    options = None, None, ("NHWC", "HWIO", "NHWC"), groups
    assert_same(
        lambda x, k: convolve_groups(x, k, stride, padding),
        lambda x, k: lax.conv_general_dilated(x, k, (stride,) * 2, padding, *options),
        [normal(*shape, dtype=dtype), normal(*kernel, dtype=dtype)],
        1e-4 if dtype is np.float32 else 2e-2,
    )


@pytest.mark.parametrize(
    ("shape", "kernel", "stride", "margins"),
    [
        pytest.param((2, 33, 30, 3), (11, 11, 3, 8), 4, (2, 2), id="AlexNet's stem"),
        pytest.param((2, 33, 30, 3), (14, 14, 3, 8), 14, (0, 0), id="patches"),
        pytest.param((2, 5, 5, 16), (1, 7, 16, 24), 1, (0, 3), id="row"),
        pytest.param((2, 9, 5, 24), (7, 1, 24, 8), 1, (3, 0), id="column"),
        pytest.param((2, 8, 9, 8), (3, 3, 8, 16), 2, (0, 0), id="unpadded, strided"),
        pytest.param((4, 17, 16, 80), (3, 3, 80, 192), 1, (0, 0), id="unpadded"),
    ],
)
def test_the_other_convolutions_equal_the_plain_ones(shape, kernel, stride, margins):
    padding = tuple((margin, margin) for margin in margins)
    options = (stride,) * 2, padding, None, None, ("NHWC", "HWIO", "NHWC")
    assert_same(
        lambda x, k: convolve(x, k, stride, padding),
        lambda x, k: lax.conv_general_dilated(x, k, *options),
        [normal(*shape), normal(*kernel)],
    )


@pytest.mark.parametrize(("window", "stride", "margin"), [(3, 1, 1), (3, 2, 0), (2, 2, 0)])
def test_the_other_max_poolings_equal_the_plain_ones(window, stride, margin):
    sizes = (1, window, window, 1), (1, stride, stride, 1)
    margins = ((0, 0), (margin, margin), (margin, margin), (0, 0))
    assert_same(
        lambda x: max_pool(x, window, stride, margin),
        lambda x: lax.reduce_window(x, -np.inf, lax.max, *sizes, margins),
        [normal(2, 7, 8, 3).round()],
    )


def test_the_neighbourhood_mean_can_leave_the_padding_out():
    def sums(x):
        return lax.reduce_window(x, 0.0, lax.add, (1, 3, 3, 1), (1,) * 4, "SAME")

    assert_same(
        lambda x: neighbourhood_mean(x, counts_padding=False),
        lambda x: sums(x) / sums(jnp.ones_like(x)),
        [normal(2, 5, 1, 3)],
    )


def test_relu6_equals_jaxs():
    assert_same(relu6, jax.nn.relu6, [5 * normal(100)])


@pytest.mark.parametrize("rows", [70, 2100])
def test_a_linear_layer_of_many_rows_equals_the_product(rows):
    assert_same(linear, lambda x, matrix: x @ matrix.T, [normal(2, rows, 12), normal(20, 12)])
