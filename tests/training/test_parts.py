"""Shared trunks, center loss, RMSProp and the stepped schedule."""

from dataclasses import replace

import jax
import numpy as np
import optax
import pytest

from hrl_jax import devices, load_config
from hrl_jax.data.sampling import Sampler
from hrl_jax.inference.members import Branched
from hrl_jax.models.branches import of_branch
from hrl_jax.models.weights import frozen_before_last, load_weights, random_head
from hrl_jax.pipeline.deep import make_recipe
from hrl_jax.training.center_loss import CenterLoss
from hrl_jax.training.feed import Examples, Feed
from hrl_jax.training.loop import Recipe, Trainer
from hrl_jax.training.optimizers import Optimizer, starting_state

PIXELS = np.random.default_rng(0).integers(0, 256, (20, 32, 32, 3), np.uint8)
FEED = Feed(Examples(PIXELS, np.arange(20), np.arange(20) % 3), Sampler(20), batch_size=8)


def start(name):
    devices.prepare()
    return load_weights(name, "random") | random_head(name, 3, seed=0)


def test_branches_on_one_trunk_end_as_separate_runs_do():
    weights = start("resnet18")
    depths = [frozen_before_last("resnet18", count) for count in (1, 2)]
    recipe = Recipe("resnet18", 1, precision="float32", center_loss=CenterLoss(0.008))

    def train(**changes):
        trainer = Trainer(replace(recipe, **changes), weights, FEED)
        return [float(loss) for loss in trainer.losses(1)], trainer.tuned_weights()

    losses, together = train(branches=depths)
    apart = [train(frozen_paths=frozen) for frozen in depths]
    np.testing.assert_allclose(losses, np.mean([own for own, _ in apart], axis=0), rtol=1e-4)
    for index, (_, alone) in enumerate(apart):
        found = of_branch(index, together)
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-3, 1e-5), found, alone)


def test_six_depths_run_the_trunk_once_and_never_backward():
    recipe = make_recipe(load_config("densenet_ensemble"))

    def convolutions(traced):
        return traced.lower(lowering_platforms=("cuda",)).as_text().count("stablehlo.convolution")

    with devices.portable():
        trainer = Trainer(recipe, start(recipe.backbone), FEED)
        step = trainer.step.trace(trainer.state, trainer.constants, next(iter(FEED.batches(1))))
        function = Branched(recipe.backbone, 32, "crop", 6)
        prediction = jax.jit(function).trace(trainer.frozen | trainer.tuned_weights(), PIXELS)
        # The stem, two transitions and 6 + 12 + 12 layers of two; the last two are always tuned.
        frozen, tuned = 1 + 2 + 2 * 30 - 2, 2 + 4 + 6 + 8 + 10 + 12
        assert convolutions(prediction) == frozen + tuned
        assert convolutions(step) == frozen + 3 * tuned


def test_center_loss_follows_wen_et_al_and_ignores_padding():
    centres = np.float32([[1, 0], [0, 1], [5, 5]])
    features, labels = np.float32([[3, 0], [1, 4], [0, 3], [9, 9]]), np.array([0, 0, 1, 2])
    losses, moved = CenterLoss(0.1)(centres, features, labels, np.array([1, 1, 1, 0], bool))
    np.testing.assert_allclose(losses[:3], [0.05 * 4, 0.05 * 16, 0.05 * 4], rtol=1e-6)
    np.testing.assert_allclose(moved, [[1 + 1 / 3, 2 / 3], [0, 1.5], [5, 5]], rtol=1e-6)


def test_rmsprop_is_tensorflows_also_when_the_rate_drops():
    timm = pytest.importorskip("timm.optim", reason="timm is the oracle: install the torch extra")
    import torch

    optimizer = Optimizer("rmsprop", 0.1, "steps", divide_every=1, divide_by=16).build(6, 3)
    ours, theirs = np.float32([1, -2]), torch.tensor([1.0, -2.0], requires_grad=True)
    state = starting_state(optimizer, ours)
    oracle = timm.RMSpropTF([theirs], alpha=0.9, eps=0.1, momentum=0.9)
    for rate in [0.1] * 3 + [0.1 / 16] * 3:
        updates, state = optimizer.update(2 * ours, state, ours)
        ours = optax.apply_updates(ours, updates)
        oracle.param_groups[0]["lr"], theirs.grad = rate, 2 * theirs.detach()
        oracle.step()
    np.testing.assert_allclose(ours, theirs.detach(), rtol=1e-5)


def test_the_densenet_papers_rate_drops_every_20000_of_75000_steps():
    rate = make_recipe(load_config("densenet_ensemble")).optimizer.rate(75_000)
    found = [rate(step) for step in (0, 19_999, 20_000, 40_000, 74_999)]
    assert found == pytest.approx([1e-2, 1e-2, 1e-3, 1e-4, 1e-5])
