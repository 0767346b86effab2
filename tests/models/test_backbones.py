"""Backbones against timm."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import save_file

from hrl_jax import devices
from hrl_jax.errors import UserError
from hrl_jax.models.backbones import BACKBONES
from hrl_jax.models.network import frozen_features, training_features
from hrl_jax.models.weights import fold_norms, from_timm, frozen_paths, load_weights, to_timm


@pytest.fixture(scope="module")
def torch():
    pytest.importorskip("timm", reason="timm is the oracle: install the torch extra")
    import torch

    return torch


def timm_model(torch, name, pretrained=False):
    import timm

    torch.manual_seed(0)
    model = timm.create_model(name, pretrained=pretrained, num_classes=0)
    for key, value in model.state_dict().items():
        if not pretrained and value.ndim == 1:
            is_scale = key.endswith(("weight", "running_var"))
            value.uniform_(0.5, 1) if is_scale else value.uniform_(-0.2, 0.2)
    return model, {key: value.numpy().copy() for key, value in model.state_dict().items()}


def images(torch, count, size):
    pixels = np.random.default_rng(0).integers(0, 256, (count, size, size, 3), np.uint8)
    normalised = (pixels / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    return pixels, torch.tensor(normalised).permute(0, 3, 1, 2).float()


def relative_error(found, expected):
    return np.linalg.norm(np.float32(found) - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("name", BACKBONES)
def test_features_match_timm(torch, name):
    model, state = timm_model(torch, name)
    pixels, tensor = images(torch, 2, 45)
    run = devices.jit(lambda w, x: frozen_features(name, w, x, jnp.float32).pooled)
    expected = model.eval()(tensor).detach().numpy()
    assert relative_error(run(from_timm(name, state, "timm"), pixels), expected) < 1e-4


@pytest.mark.parametrize(("name", "frozen"), [("resnet18", 0), ("resnet50", 3), ("densenet121", 3)])
def test_gradients_and_running_statistics_match_timm(torch, name, frozen):
    model, state = timm_model(torch, name)
    weights = from_timm(name, state, "timm")
    fixed = {path: weights.pop(path) for path in frozen_paths(name, frozen)}
    stats = {path: weights.pop(path) for path in list(weights) if "running" in path}
    pixels, tensor = images(torch, 4, 64)
    for path in fixed:
        model.get_submodule(path.rpartition("/")[0].replace("/", ".")).eval()
    model.double()(tensor.double()).sin().sum().backward()

    def loss(params):
        features, updated = training_features(name, params, stats, fixed, pixels, jnp.float32)
        return jnp.sin(features.pooled).sum(), updated

    gradients, updated = jax.device_get(devices.jit(jax.grad(loss, has_aux=True))(weights))
    assert gradients.keys() == weights.keys() and updated.keys() == stats.keys()
    for key, gradient in to_timm(gradients).items():
        # One ReLU input that rounds to the other side of 0 moves a gradient by about this much.
        assert relative_error(gradient, model.get_parameter(key).grad.numpy()) < 1e-2, key
    for key, value in to_timm(updated).items():
        assert relative_error(value, model.get_buffer(key).numpy()) < 1e-4, key


def test_downloaded_weights_give_timms_features_also_folded_into_bfloat16(torch):
    model, _ = timm_model(torch, "resnet18.tv_in1k", pretrained=True)
    pixels, tensor = images(torch, 2, 64)
    expected = model.eval()(tensor).detach().numpy()
    for precision, tolerance in (("float32", 1e-4), ("bfloat16", 3e-2)):
        weights = fold_norms("resnet18", load_weights("resnet18"), precision)
        run = devices.jit(lambda w, x, p=precision: frozen_features("resnet18", w, x, jnp.dtype(p)))
        assert relative_error(run(weights, pixels).pooled, expected) < tolerance


def test_a_local_file_loads_and_another_models_file_is_refused(tmp_path):
    weights, path = load_weights("resnet34", "random"), tmp_path / "weights.safetensors"
    save_file(to_timm(weights), path)
    jax.tree.map(np.testing.assert_array_equal, load_weights("resnet34", str(path)), weights)
    for other in ("resnet18", "resnet50"):
        with pytest.raises(UserError, match=f"weights.safetensors does not hold {other}"):
            load_weights(other, str(path))


def test_weights_that_cannot_be_had_are_an_error_never_random(tmp_path, monkeypatch):
    with pytest.raises(UserError, match=r"absent\.safetensors cannot be read"):
        load_weights("resnet18", str(tmp_path / "absent.safetensors"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(UserError, match=r"cannot fetch the weights timm/resnet18\.no_such_tag"):
        load_weights("resnet18", "no_such_tag")


def test_frozen_stages_are_the_stem_and_the_first_ones():
    layers = {path.split("/")[0] for path in frozen_paths("resnet18", 1)}
    assert layers == {"conv1", "bn1", "layer1.0", "layer1.1"}
