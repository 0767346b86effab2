"""The wavelet paper's parts against PyWavelets and its equations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import pywt
from flax.traverse_util import flatten_dict
from safetensors.numpy import save_file
from scipy.special import softmax

import hrl_jax
from hrl_jax import devices
from hrl_jax.errors import UserError
from hrl_jax.models.backbones import find_backbone
from hrl_jax.models.wavelet import HardSwish, WaveletDown, haar, haar_2d
from hrl_jax.models.weights import fresh_paths, load_weights, outline, to_timm
from hrl_jax.pipeline.shallow import Extractor


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


@pytest.mark.parametrize("shape", [(2, 8, 6, 3), (1, 5, 7, 2)])
def test_the_2d_transform_equals_pywavelets(shape):
    low, details = pywt.dwt2(normal(*shape), "haar", axes=(1, 2))
    np.testing.assert_allclose(devices.jit(haar_2d)(normal(*shape)), [low, *details], atol=1e-6)


def test_its_gradient_is_pywavelets_inverse():
    bands = normal(4, 2, 3, 5, 3)
    pull_back = devices.jit(lambda x, bands: jax.vjp(haar_2d, x)[1](tuple(bands))[0])
    expected = pywt.idwt2((bands[0], bands[1:]), "haar", axes=(1, 2))
    np.testing.assert_allclose(pull_back(normal(2, 6, 10, 3), bands), expected, atol=1e-6)


def test_the_1d_transform_equals_pywavelets():
    x = normal(3, 10)
    np.testing.assert_allclose(haar(x[:, ::2], x[:, 1::2]), pywt.dwt(x, "haar"), atol=1e-6)


def test_down_sampling_follows_equations_1_to_8():
    x, generator = normal(2, 6, 4, 5), np.random.default_rng(0)
    shapes = jax.eval_shape(lambda: WaveletDown().init({}, x))
    variables = jax.tree.map(lambda s: generator.uniform(-1, 1, s.shape).astype("f"), shapes)
    variables["batch_stats"] = jax.tree.map(np.abs, variables["batch_stats"])
    w = flatten_dict(variables["params"], sep="/") | flatten_dict(variables["batch_stats"], sep="/")

    def attention(name, bands):
        z = sum(bands).mean((1, 2)) @ w[f"{name}/reduce/weight"][0, 0]
        z = (z - w[f"{name}/bn/running_mean"]) / np.sqrt(w[f"{name}/bn/running_var"] + 1e-5)
        z = np.maximum(z * w[f"{name}/bn/weight"] + w[f"{name}/bn/bias"], 0)
        q = softmax((z @ w[f"{name}/select/weight"][0, 0]).reshape(2, len(bands), 5), 1)
        return np.einsum("bkc,kbhwc->bhwc", q, bands)

    low, details = pywt.dwt2(x, "haar", axes=(1, 2))
    texture = attention("details", [np.abs(band) * band + low for band in details])
    paired = np.stack([texture, low], -1).reshape(2, 3, 2, 10)
    expected = attention("bands", pywt.dwt(paired, "haar"))
    np.testing.assert_allclose(devices.jit(WaveletDown().apply)(variables, x), expected, atol=1e-4)


def test_hard_swish_follows_equation_9_and_learns_its_slope():
    def ours(x, slope):
        return HardSwish().apply({"params": {"slope": slope}}, x)

    def equation(x, slope):
        edge = 5 / (2 * slope)
        return jnp.where(x >= edge, 2 * x, jnp.where(x <= -edge, 0, 0.4 * slope * x**2 + x))

    def outcome(function):
        y, pull_back = jax.vjp(function, 2 * normal(2, 4, 4, 3), np.float32([1.3]))
        return y, *pull_back(normal(2, 4, 4, 3))

    found, expected = devices.jit(lambda: (outcome(ours), outcome(equation)))()
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("ending", "new_stem", "new_blocks"),
    [("wavelet", True, True), ("wavelet_stem", True, False), ("wavelet_block", False, True)],
)
def test_the_stem_and_the_block_are_separate_switches(ending, new_stem, new_blocks):
    name = f"resnet18_{ending}"
    fresh, paths = fresh_paths(name), outline(name).shapes
    assert ("stem/conv_dw/weight" in fresh) == new_stem != ("conv1/weight" in paths)
    assert any(path.startswith("layer") for path in fresh) == new_blocks
    assert ("layer1.0/bn1/weight" in paths) != new_blocks


def test_the_stages_keep_resnet_50s_shapes():
    def shapes(name):
        module, x = find_backbone(name).module, jnp.zeros((1, 45, 45, 3))
        return [s.shape for s in jax.eval_shape(lambda: module.init_with_output({}, x))[0].stages]

    assert shapes("resnet50_wavelet") == shapes("resnet50")


def test_the_plain_resnet_lends_its_weights_and_serves_s_pil(tmp_path):
    plain, file = load_weights("resnet18", "random", seed=5), tmp_path / "plain.safetensors"
    save_file(to_timm(plain), file)
    changes = {"model.name": "resnet18_wavelet", "model.weights": file, "spil.enabled": True}
    config = hrl_jax.load_config("wavelet", changes)
    model = Extractor.of_model(config)
    spil = Extractor.of_spil(config, model)
    assert spil.descriptor.extractor == "resnet18"
    for weights in (model.weights, spil.weights):
        np.testing.assert_array_equal(
            weights["layer3.0/conv1/weight"], plain["layer3.0/conv1/weight"]
        )
    assert model.weights["layer1.0/act0/slope"] == 1


def test_new_layers_are_never_frozen():
    with pytest.raises(UserError, match=r"frozen_stages=0 .*closed_form_start=False"):
        hrl_jax.load_config("default", {"model.name": "resnet18_wavelet"})
    with pytest.raises(UserError, match=r"Use resnet18\."):
        hrl_jax.load_config("default", {"spil.extractor": "resnet18_wavelet"})
