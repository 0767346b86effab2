"""Backbones against timm and torchvision."""

import json
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import save_file

from hrl_jax import devices
from hrl_jax.errors import UserError
from hrl_jax.models.backbones import BACKBONES, find_backbone
from hrl_jax.models.network import frozen_features, training_features
from hrl_jax.models.weights import (
    fold_norms,
    from_timm,
    frozen_paths,
    load_weights,
    timm_name,
    to_timm,
)

# Odd, and large enough to leave the last stage several pixels.
SIZES = {"inception_v3": 109, "inception_v4": 109, "alexnet": 101, "googlenet": 71, "vgg19": 67}


@pytest.fixture(scope="module")
def torch():
    pytest.importorskip("timm", reason="timm is the oracle: install the torch extra")
    import torch

    return torch


def oracle(torch, name):
    """timm's or torchvision's network without its classifier, holding random weights."""
    import timm
    import torchvision

    backbone = BACKBONES[name]
    with torch.device("meta"):
        if name == "googlenet":
            model = torchvision.models.googlenet(transform_input=True, init_weights=False)
        elif name == "alexnet":
            model = torchvision.models.alexnet()
        else:
            model = timm.create_model(name, **{"dynamic_img_size": True} if backbone.sized else {})
    if backbone.sized:  # Lets it drop the pixels that fill no patch, as it does with `img_size`.
        model.patch_embed.img_size = None
    torch.manual_seed(0)
    for key, value in model.to_empty(device="cpu").state_dict().items():
        if value.ndim > 1:
            bound = (4 / value[0, ...].numel()) ** 0.5 if key.endswith("weight") else 1
            value.uniform_(-bound, bound)
        elif value.ndim:
            is_scale = key.endswith(("weight", "running_var", "gamma"))
            value.uniform_(0.5, 1) if is_scale else value.uniform_(-0.2, 0.2)
    if name.startswith(("inception", "efficientnet")):
        # Under wholly random statistics these forget their input on the way.
        model.apply(lambda layer: setattr(layer, "momentum", 0.9))
        with torch.no_grad():
            model(torch.randn(4, 3, 109, 109))
        model.apply(lambda layer: setattr(layer, "momentum", 0.1))
    state = {key: value.numpy() for key, value in model.state_dict().items() if value.ndim}
    model.set_submodule(backbone.classifier, torch.nn.Identity())
    return model.eval(), state


def images(torch, model, count, size):
    pixels = np.random.default_rng(0).integers(0, 256, (count, size, size, 3), np.uint8)
    usual = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
    settings = getattr(model, "pretrained_cfg", usual)
    normalised = (pixels / 255 - settings["mean"]) / settings["std"]
    return pixels, torch.tensor(normalised).permute(0, 3, 1, 2).float()


def relative_error(found, expected):
    return np.linalg.norm(np.float32(found) - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("name", [name for name, b in BACKBONES.items() if b.tag and not b.base])
def test_features_match_pytorch(torch, name):
    model, state = oracle(torch, name)
    pixels, tensor = images(torch, model, 2, SIZES.get(name, 45))
    run = jax.jit(
        lambda w, x: frozen_features(name, w, x, jnp.float32).pooled,
        compiler_options={"xla_backend_optimization_level": 0},
    )
    with torch.no_grad():
        expected = model(tensor).numpy()
    # The plain forms, as on an accelerator. The test of gradients runs the CPU's.
    with devices.portable():
        found = np.asarray(run(from_timm(name, state, "PyTorch"), pixels))
    assert relative_error(found, expected) < 1e-4
    # Deep random networks give much the same for every image, which could hide a fault.
    assert relative_error(found[0] - found[1], expected[0] - expected[1]) < 1e-2


@pytest.mark.parametrize(
    ("name", "frozen"),
    [
        ("resnet18", 0),
        ("resnet50", 3),
        ("densenet121", 3),
        ("inception_v3", 3),
        ("efficientnet_b0", 3),
        ("convnext_tiny", 3),
        ("vit_small_patch14_dinov2", 3),
    ],
)
def test_gradients_and_running_statistics_match_timm(torch, name, frozen, monkeypatch):
    model, state = oracle(torch, name)
    if name == "inception_v3":  # So many ReLUs on so few pixels that rounding turns several.
        monkeypatch.setattr("hrl_jax.models.inception.relu", jax.nn.silu)
        monkeypatch.setattr(torch.nn.ReLU, "forward", lambda _, x: torch.nn.functional.silu(x))
    weights = jax.tree.map(np.copy, from_timm(name, state, "timm"))
    fixed = {path: weights.pop(path) for path in frozen_paths(name, frozen)}
    stats = {path: weights.pop(path) for path in list(weights) if "running" in path}
    pixels, tensor = images(torch, model, 4, SIZES.get(name, 64))
    for path in stats:
        model.get_submodule(path.rpartition("/")[0].replace("/", ".")).train()
    for key, parameter in model.named_parameters():
        parameter.requires_grad = key in map(timm_name, weights)
    model.double()(tensor.double()).sin().sum().backward()

    def loss(params):
        features, updated = training_features(name, params, stats, fixed, pixels, jnp.float32)
        return jnp.sin(features.pooled).sum(), updated

    gradients, updated = jax.device_get(devices.jit(jax.grad(loss, has_aux=True))(weights))
    assert gradients.keys() == weights.keys() and updated.keys() == stats.keys()
    for key, gradient in to_timm(gradients).items():
        expected = model.get_parameter(key).grad.numpy()
        # One ReLU input that rounds to the other side of 0 moves a gradient by about 1%.
        # A bias that a later BatchNorm takes out again has no gradient but rounding errors.
        assert np.linalg.norm(gradient - expected) < 1e-2 * np.linalg.norm(expected) + 1e-3, key
    for key, value in to_timm(updated).items():
        assert relative_error(value, model.get_buffer(key).numpy()) < 1e-4, key


def test_downloaded_weights_give_timms_features_also_folded_into_bfloat16(torch):
    import timm

    model = timm.create_model("resnet18.tv_in1k", pretrained=True, num_classes=0)
    pixels, tensor = images(torch, model, 2, 64)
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


def test_a_pth_file_loads_and_one_that_would_run_code_does_not(torch, tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    model, state = oracle(torch, "googlenet")
    torch.save(model.state_dict(), tmp_path / "weights.pth")
    found = load_weights("googlenet", str(tmp_path / "weights.pth"))
    jax.tree.map(np.testing.assert_array_equal, found, from_timm("googlenet", state, ""))
    torch.save({"conv1.conv.weight": Trap()}, tmp_path / "trap.pth")
    with pytest.raises(UserError, match="more than named tensors"):
        load_weights("googlenet", str(tmp_path / "trap.pth"))
    assert not (tmp_path / "sprung").exists()


def test_torchvisions_weights_say_where_they_are_and_what_reads_them(tmp_path, monkeypatch):
    with pytest.raises(UserError, match=r"models/alexnet-owt-7be5be79\.pth and pass"):
        load_weights("alexnet")
    (tmp_path / "alexnet.pth").touch()
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(UserError, match="needs PyTorch"):
        load_weights("alexnet", str(tmp_path / "alexnet.pth"))


def test_a_tag_that_was_trained_on_other_inputs_is_refused(tmp_path, monkeypatch):
    settings = {"pretrained_cfg": {"mean": [0.5] * 3, "std": [0.5] * 3}}
    (tmp_path / "config.json").write_text(json.dumps(settings))
    monkeypatch.setattr("hrl_jax.models.weight_files._download", lambda _, file: tmp_path / file)
    with pytest.raises(UserError, match="another mean and deviation"):
        load_weights("efficientnet_b0", "ra4_e3600_r224_in1k")


@pytest.mark.parametrize(
    ("name", "advice"),
    [("resnet_50", r"mean resnet50\?"), ("dinov2", "mean vit_small"), ("?", "cut1 to [^,]*cut24;")],
)
def test_an_unknown_name_gets_short_advice(name, advice):
    with pytest.raises(UserError, match=advice) as error:
        find_backbone(name)
    assert len(str(error.value)) < 600
