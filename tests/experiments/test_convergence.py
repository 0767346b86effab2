import json
import sys

import numpy as np
import pytest
from scipy import stats
from sklearn.datasets import load_sample_image

from experiments.convergence import __main__ as command
from experiments.convergence import runs
from experiments.convergence.analysis import Result, epochs_to, paired, trailing_mean
from experiments.convergence.protocol import ARMS, Study, control
from experiments.convergence.tables import markdown
from hrl_jax import UserError, load_config
from hrl_jax.data.sampling import Sampler
from hrl_jax.models.weights import load_weights, random_head
from hrl_jax.pipeline.deep import make_recipe
from hrl_jax.training.feed import Examples, Feed
from hrl_jax.training.loop import Recipe, Trainer

NO_TIMM = "PyTorch is the other side of the study: install the torch extra"


def test_the_two_trainers_give_the_same_losses_over_twenty_steps():
    pytest.importorskip("timm", reason=NO_TIMM)
    import torch

    from experiments.convergence.pytorch import Network

    # On flat drawings and random labels, rounding grows tenfold a step within PyTorch alone.
    photograph = load_sample_image("china.jpg")
    corners = np.random.default_rng(0).integers((120, 0), (360, 570), (160, 2))
    pixels = np.stack([photograph[y : y + 64, x : x + 64] for y, x in corners])
    labels = corners[:, 1] // 190
    feed = Feed(Examples(pixels, np.arange(160), labels), Sampler(160), batch_size=32)
    optimizer = make_recipe(load_config("baseline")).optimizer
    weights = load_weights("resnet18") | random_head("resnet18", 3, seed=5)
    ours = Trainer(Recipe("resnet18", 4, optimizer=optimizer, precision="float32"), weights, feed)
    theirs = Network(Study("resnet18", "", 64, 4, "", "", "float32"), 3, seed=5)

    def their_step(rows):
        batch = (torch.tensor(array[rows]).to(theirs.device) for array in (pixels, labels))
        return theirs.step(*batch).item()

    found = [float(loss) for epoch in range(4) for loss in ours.losses(epoch)]
    draws = (draw for epoch in range(4) for draw in feed.sampler.batches(epoch, 32))
    expected = [their_step(draw.rows) for draw in draws]
    assert len(found) == 20 and expected[-1] < expected[0] / 2
    np.testing.assert_allclose(found, expected, atol=0.01)


def test_the_controls_repeat_as_many_images_and_the_matched_one_as_many_of_each_class():
    labels, confusing = np.repeat([0, 1, 2], [900, 60, 40]), np.r_[0:10, 900:950, 960:1000]
    matched, random = (control(kind, confusing, labels, 0) for kind in ("matched", "random"))
    assert len(set(matched)) == len(set(random)) == 100 and set(matched) != set(confusing)
    assert np.bincount(labels[matched]).tolist() == [10, 50, 40]
    assert np.sum(labels[random] == 0) > 75


def test_a_target_is_reached_by_the_trailing_mean_or_never():
    curves = np.array([[0.3, 0.9, 0.6, 0.9, 0.9], [0.1, 0.1, 0.9, 0.1, 0.1]])
    np.testing.assert_allclose(trailing_mean(curves)[0], [0.3, 0.6, 0.6, 0.8, 0.8])
    assert epochs_to(0.7, curves).tolist() == [4, np.inf]


def test_the_tables_list_seeds_that_never_get_there_and_set_hrl_against_its_rivals():
    def arm(*curves):
        scores = [{"validation_score": curve, "test_score": curve} for curve in curves]
        return Result(dict(enumerate(scores)), None)

    plain, hrl = arm([0.8] * 4, [0.8] * 4), arm([0.2, 0.8, 0.8, 0.8], [0.5] * 4)
    rivals = {"pytorch": arm([0.55] * 4, [0.4] * 4), "matched": arm([0.7] * 4, [0.55] * 4)}
    text = markdown({"plain": plain, "hrl": hrl, **rivals})
    assert "| HRL | 2 | 4, never | 4, never | 4, never |" in text
    assert "| PyTorch, plain | Test | 0.575 (+0.100 ± 0.000) |" in text
    assert "| A class-matched tenth | Validation | 0.575 (-0.050 ± 0.000) |" in text


def test_paired_differences_equal_scipys_and_the_detectable_one_is_mostly_found():
    own, other = {0: 0.81, 1: 0.78, 2: 0.86, 7: 0.1}, {2: 0.8, 1: 0.77, 0: 0.79}
    mean, margin, detectable = paired(own, other)
    interval = stats.ttest_rel([0.81, 0.78, 0.86], [0.79, 0.77, 0.8]).confidence_interval()
    assert (mean - margin, mean + margin) == pytest.approx(interval)
    spread = np.std([0.02, 0.01, 0.06], ddof=1)
    studies = np.random.default_rng(0).normal(detectable, spread, (4000, 3))
    assert 0.7 < np.mean(stats.ttest_1samp(studies, 0, axis=1).pvalue < 0.05) < 0.85
    assert paired({0: 1, 1: np.inf}, {0: 1, 1: 2}) is None


def test_pytorchs_arm_sees_each_image_once_an_epoch_and_learns(tmp_path):
    pytest.importorskip("timm", reason=NO_TIMM)
    study = Study("resnet18", "", 32, 2, "balanced_accuracy", "", "float32")
    catalog = command.split_catalog("synthetic", tmp_path / "links.npz")
    curves = runs.curves(study, ARMS["pytorch"], 0, catalog)
    assert curves["images"] == [np.sum(catalog.splits == "train")] * 2
    assert curves["train_loss"][1] < curves["train_loss"][0]


def test_the_command_runs_only_what_is_missing_and_keeps_to_one_protocol(tmp_path, monkeypatch):
    monkeypatch.setattr(command, "in_own_process", lambda function, *given: function(*given))

    def run(*flags):
        fixed = "--data=synthetic", f"--out={tmp_path}", "--model=pixels", "--size=32", "--epochs=2"
        monkeypatch.setattr(sys, "argv", ["convergence", *fixed, "--seeds=0", *flags])
        command.main()
        return {p.name: p.stat().st_mtime_ns for p in tmp_path.glob("*-0.json")}

    monkeypatch.setattr(runs, "native_precision", lambda: "float32")
    first = run("--arms", "plain")
    monkeypatch.setattr(runs, "native_precision", lambda: "bfloat16")
    second = run("--arms", "matched", "spil_alone")
    assert len(second) == 3 and first.items() < second.items()
    plain, matched = (
        json.loads((tmp_path / f"{arm}-0.json").read_bytes()) for arm in ("plain", "matched")
    )
    assert matched["hardware"].endswith("float32")
    assert matched["images"] == [round(1.1 * count) for count in plain["images"]]
    assert all(arm["train_loss"][1] < arm["train_loss"][0] for arm in (plain, matched))
    splits = command.split_catalog("synthetic", tmp_path / "links.npz").splits
    assert plain["images"] == [np.sum(splits == "train")] * 2
    assert "| A class-matched tenth | 1 |" in (tmp_path / "tables.md").read_text("utf-8")
    with pytest.raises(UserError, match="another size"):
        run("--size=48")
