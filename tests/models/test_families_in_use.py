"""The backbones that differ most from a ResNet, as saved models: Grad-CAM, S-PIL and export."""

import json

import jax
import numpy as np
import pytest

import hrl_jax
from experiments.hair import with_hairs
from hrl_jax.inference import gradcam
from hrl_jax.inference.export import runs_in_timm
from hrl_jax.inference.members import FineTuned
from hrl_jax.inference.model import Member
from hrl_jax.models.backbones import BACKBONES
from hrl_jax.models.weights import frozen_paths, load_weights, outline, random_head
from hrl_jax.pipeline.export import export
from hrl_jax.spil.descriptors import Descriptor
from tests.drawn_skin import skin
from tests.inference.tiny_models import save_model

VIT = "vit_small_patch14_dinov2"


def member(name, size, resize="squash"):
    weights = load_weights(name, "random") | random_head(name, 3, seed=0)
    return Member(FineTuned(name, size, resize), weights)


@pytest.mark.parametrize("name", [name for name, b in BACKBONES.items() if b.tag and not b.base])
def test_each_frozen_stage_adds_to_the_last(name):
    counts = [len(frozen_paths(name, stages)) for stages in range(5)]
    assert counts == sorted(set(counts)) and counts[-1] == len(outline(name).shapes)


def test_a_vit_has_a_grad_cam_map_and_stages_for_s_pil():
    vit, pixels = member(VIT, 56), np.asarray(skin(0, (56, 56)))[None]
    maps = [gradcam.heat(*vit, pixels, np.array([label]), 4) for label in range(3)]
    assert np.std(maps, axis=(2, 3)).max() > 0.1
    assert jax.eval_shape(Descriptor(VIT, 2), vit.weights, pixels).shape == (1, 4 * 384)


def test_only_what_timm_knows_is_exported_for_it():
    names = "convnext_tiny", "alexnet", "densenet121_cut12", "resnet18_wavelet"
    found = [runs_in_timm(Member(FineTuned(name, 64, "crop"), {})) for name in names]
    assert found == [True, False, False, False]


def test_the_exported_card_runs_a_vit_on_images_without_their_hair(tmp_path, monkeypatch):
    pytest.importorskip("timm", reason="timm is the oracle: install the torch extra")
    from PIL import Image

    out = tmp_path / "out"
    export(save_model(tmp_path / "model", member(VIT, 100, "squash+hairless")), out)
    images = [Image.fromarray(with_hairs(np.asarray(skin(0, (200, 200))), 0)[0])]
    expected = hrl_jax.load(tmp_path / "model").predict(images)
    assert json.loads((out / "export.json").read_bytes())["inputs"][0]["remove_hair"]
    monkeypatch.chdir(out)
    monkeypatch.syspath_prepend(out)
    blocks = (out / "README.md").read_text("utf-8").split("```python")[1:]
    assert len(blocks) == 2
    for block in blocks:
        scope = {"images": images}
        exec(block.partition("```")[0], scope)
        np.testing.assert_allclose(scope["probabilities"], expected, atol=1e-4)
