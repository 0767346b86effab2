"""Each fast form against the plain operation, in values and gradients."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from jax import lax

from hrl_jax import devices
from hrl_jax.models.kernels import convolution
from hrl_jax.models.kernels.convolution import convolve
from hrl_jax.models.kernels.normalisation import batch_norm
from hrl_jax.models.kernels.pooling import average_pool, max_pool
from hrl_jax.models.kernels.shared_moments import batch_norm_from, channel_moments
from hrl_jax.models.kernels.widening import widen_and_norm
from hrl_jax.models.layers import BatchNorm, Conv
from hrl_jax.models.resnet import Bottleneck, ResNet


def assert_same(ours, reference, arguments, tolerance=1e-4):
    def with_gradients(function, *arguments):
        value, pull_back = jax.vjp(function, *arguments)
        cotangent = np.random.default_rng(1).standard_normal(value.shape).astype(jnp.bfloat16)
        return value, *pull_back(cotangent.astype(value.dtype))

    exact = [np.float32(argument) for argument in arguments]
    with jax.default_matmul_precision("highest"):
        found = devices.jit(lambda *a: with_gradients(ours, *a))(*arguments)
        expected = jax.jit(lambda *a: with_gradients(reference, *a))(*exact)
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(np.float32(a), b, atol=tolerance * np.abs(b).max())


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-4), (jnp.bfloat16, 2e-2)])
@pytest.mark.parametrize(
    ("shape", "outputs", "window", "stride"),
    [
        pytest.param((2, 17, 14, 3), 16, 7, 2, id="stem"),
        pytest.param((4, 14, 13, 8), 8, 3, 1, id="long sum"),
        pytest.param((3, 7, 9, 32), 8, 3, 1, id="narrowing"),
        pytest.param((3, 7, 6, 8), 48, 3, 1, id="widening"),
        pytest.param((1, 2, 3, 16), 16, 3, 1, id="few pixels"),
        pytest.param((2, 9, 12, 8), 16, 3, 2, id="strided"),
        pytest.param((1, 1, 2, 8), 16, 3, 2, id="strided, smaller than the window"),
        pytest.param((2, 7, 8, 8), 16, 1, 2, id="strided 1x1"),
        pytest.param((8, 7, 5, 8), 12, 1, 1, id="1x1"),
    ],
)
def test_convolution_equals_the_plain_one(shape, outputs, window, stride, dtype, tolerance):
    padding = ((window // 2,) * 2,) * 2
    layout = ("NHWC", "HWIO", "NHWC")
    assert_same(
        lambda x, k: convolve(x, k, stride, padding),
        lambda x, k: lax.conv_general_dilated(x, k, (stride,) * 2, padding, None, None, layout),
        [normal(*shape, dtype=dtype), normal(window, window, shape[-1], outputs, dtype=dtype)],
        tolerance,
    )


@pytest.mark.parametrize(
    ("tile", "padding"),
    [(2, ((1, 1), (1, 1))), (3, ((0, 0), (1, 2))), (4, ((1, 1), (0, 0))), (5, ((1, 1), (1, 1)))],
)
def test_winograds_convolution_equals_the_plain_one(tile, padding, monkeypatch):
    monkeypatch.setattr(convolution, "best_tile", lambda *_, **__: tile)
    layout = ("NHWC", "HWIO", "NHWC")
    assert_same(
        lambda x, k: convolve(x, k, 1, padding),
        lambda x, k: lax.conv_general_dilated(x, k, (1, 1), padding, None, None, layout),
        [normal(2, 11, 8, 6), normal(3, 3, 6, 4)],
        2e-5,
    )


@pytest.mark.parametrize("shape", [(2, 8, 8, 4), (3, 7, 10, 5), (1, 1, 2, 3)])
def test_max_pooling_equals_the_plain_one_also_on_ties(shape):
    margins = ((0, 0), (1, 1), (1, 1), (0, 0))
    assert_same(
        lambda x: max_pool(x, 3, 2, 1),
        lambda x: lax.reduce_window(x, -np.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), margins),
        [normal(*shape).round()],
    )


def test_average_pooling_drops_an_odd_edge():
    assert_same(
        lambda x: average_pool(x, 2),
        lambda x: lax.reduce_window(x, 0.0, lax.add, (1, 2, 2, 1), (1, 2, 2, 1), "VALID") / 4,
        [normal(2, 7, 6, 3)],
    )


@pytest.mark.parametrize("shape", [(4, 6, 6, 8), (3, 5, 7, 3)])
def test_batch_norm_equals_its_definition(shape):
    def definition(x, scale, bias):
        return (x - x.mean((0, 1, 2))) / jnp.sqrt(x.var((0, 1, 2)) + 1e-5) * scale + bias

    arguments = [normal(*shape) * 2 + 3, normal(shape[-1]), normal(shape[-1]) + 1]
    assert_same(lambda *a: batch_norm(*a, 1e-5)[0], definition, arguments)


@pytest.mark.parametrize(("stride", "is_product"), [(1, True), (2, False)])
def test_a_gpu_widens_by_a_product_only_where_no_strided_slice_feeds_it(
    gpu_forms, stride, is_product
):
    class Shortcut(nn.Module):
        @nn.compact
        def __call__(self, x):
            return Conv(16, 1, stride)(x, BatchNorm())

    x = np.zeros((32, 8, 8, 8), np.float32)
    variables = jax.eval_shape(Shortcut().init, jax.random.key(0), x)
    program = jax.make_jaxpr(lambda v: Shortcut().apply(v, x, mutable="batch_stats"))(variables)
    assert ("conv_general_dilated" not in str(program)) == is_product


@pytest.mark.parametrize("form", ["widening", "shared moments"])
def test_batch_norms_shortcuts_equal_its_definition_over_two_devices(form):
    x, cotangent = np.maximum(normal(4, 5, 3, 6), 0), normal(4, 5, 3, 12)
    weights = normal(6, 12), normal(12), normal(12) + 1

    def definition(x, matrix, scale, bias):
        z = x @ matrix
        mean, variance = z.mean((0, 1, 2)), z.var((0, 1, 2))
        return (z - mean) / jnp.sqrt(variance + 1e-5) * scale + bias, (mean, variance * 60 / 59)

    def shortcut(x, matrix, scale, bias):
        if form == "widening":
            y, *seen = widen_and_norm(matrix, x, scale, bias, 1e-5)
        else:
            y, *seen = batch_norm_from(channel_moments(x @ matrix), x @ matrix, scale, bias, 1e-5)
        return y, seen

    def with_gradients(function, x, cotangent):
        y, pull_back, seen = jax.vjp(function, x, *weights, has_aux=True)
        dx, *d_weights = pull_back(cotangent)
        return (y, dx), (*seen, *devices.total(d_weights))

    # A named vmap has the collectives of pmap, and needs no second device.
    on_two = jax.vmap(lambda *a: with_gradients(shortcut, *a), axis_name=devices.AXIS)
    with jax.default_matmul_precision("highest"):
        split, shared = jax.jit(on_two)(*(a.reshape(2, 2, *a.shape[1:]) for a in (x, cotangent)))
        expected = jax.jit(lambda: with_gradients(definition, x, cotangent))()
    found = [*(np.concatenate(a) for a in split), *(a[0] for a in shared)]
    for a, b in zip(found, jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-4 * np.abs(b).max())


def test_a_gpus_stem_pooling_and_widening_equal_the_plain_network(gpu_forms):
    network, x = ResNet(Bottleneck, (1,)), normal(4, 70, 66, 3)
    shapes = jax.eval_shape(network.init, {}, x)
    variables = jax.tree.map(lambda leaf: normal(*leaf.shape), shapes)

    def pooled(params):
        return network.apply(variables | {"params": params}, x, mutable=True)[0].pooled

    def plain(params):
        with devices.portable():
            return pooled(params)

    assert "reduce_window" in str(jax.make_jaxpr(plain)(variables["params"]))
    assert "reduce_window" not in str(jax.make_jaxpr(pooled)(variables["params"]))
    leaves, tree = jax.tree.flatten(variables["params"])
    ours, reference = (lambda *each, f=f: f(tree.unflatten(each)) for f in (pooled, plain))
    assert_same(ours, reference, leaves, 5e-3)
