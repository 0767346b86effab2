import itertools
import re
import shutil
import signal
from contextlib import nullcontext
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hrl_jax import devices
from hrl_jax.data.sampling import Sampler
from hrl_jax.errors import UserError
from hrl_jax.imaging.augmentation import Augmentation
from hrl_jax.models.weights import frozen_paths, load_weights, random_head, to_timm
from hrl_jax.training.checkpoints import Checkpoints, Position
from hrl_jax.training.feed import Examples, Feed
from hrl_jax.training.loop import Recipe, Trainer, fit
from hrl_jax.training.optimizers import Optimizer

PIXELS = np.random.default_rng(0).integers(0, 256, (30, 48, 48, 3), np.uint8)
LABELS = np.array([0] * 12 + [1] * 6 + [2] * 2)
FEED = Feed(Examples(PIXELS, np.arange(10, 30), LABELS), Sampler(20, [18, 19]), batch_size=8)


@pytest.fixture(scope="module")
def weights():
    devices.prepare()
    weights = load_weights("resnet18", "random") | random_head("resnet18", 3, seed=0)
    return weights | {"conv1/weight": weights["conv1/weight"] / 20}


def recipe(frozen=4, **changes):
    frozen = frozen_paths("resnet18", frozen)
    return Recipe(
        "resnet18", **{"epochs": 2, "precision": "float32"} | changes, frozen_paths=frozen
    )


def one_epoch(trainer):
    return [float(loss) for loss in trainer.losses(1)], trainer.tuned_weights()


@pytest.mark.parametrize("follows_batch", [True, False])
def test_an_epoch_equals_pytorchs_with_padding_correction_and_frozen_layers(weights, follows_batch):
    timm = pytest.importorskip("timm", reason="timm is the oracle: install the torch extra")
    import torch

    optimizer = Optimizer("sgd", 0.01, weight_decay=0.1)
    ours = recipe(3, optimizer=optimizer, class_correction=True)
    if not follows_batch:
        statistics = [path for path in weights if "/running_" in path]
        ours = replace(ours, frozen_paths=[*ours.frozen_paths, *statistics])
        weights = weights | {path: weights[path] + 0.5 for path in statistics if "var" in path}
    losses, tuned = one_epoch(Trainer(ours, weights, FEED))

    def theirs(ours):
        return {k.replace("head", "fc"): torch.tensor(w) for k, w in to_timm(ours).items()}

    model = timm.create_model("resnet18", num_classes=3).eval()
    model.load_state_dict(theirs(weights), strict=False)
    parameters = [*model.layer4.train(follows_batch).parameters(), *model.fc.parameters()]
    sgd = torch.optim.SGD(
        [{"params": [p], "weight_decay": 0.1 * (p.ndim > 1)} for p in parameters], 0.01, 0.9
    )
    log_prior = torch.tensor([12 / 22, 6 / 22, 4 / 22]).log()
    for draw, found in zip(FEED.sampler.batches(1, 8), losses, strict=True):
        x = (PIXELS[10 + draw.rows] / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
        logits = model(torch.tensor(x).float().permute(0, 3, 1, 2)) + log_prior
        labels = torch.tensor(LABELS[draw.rows])
        loss = torch.nn.functional.cross_entropy(logits[draw.counted], labels[draw.counted])
        sgd.zero_grad()
        loss.backward()
        sgd.step()
        assert found == pytest.approx(loss.item(), rel=1e-3)
    assert {path.split("/")[0] for path in tuned} == {"layer4.0", "layer4.1", "head"}
    for key, value in theirs(tuned).items():
        np.testing.assert_allclose(value, model.state_dict()[key], atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize("change", [{"resident": True}, {"accumulation": 4}])
def test_resident_images_and_accumulation_give_the_same_updates(weights, change):
    augmented = recipe(augmentation=Augmentation(0.5, rotation=40, brightness=0.3))
    expected = one_epoch(Trainer(augmented, weights, FEED))
    found = one_epoch(Trainer(augmented, weights, replace(FEED, **change)))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), found, expected)


def test_patience_stops_training_and_the_best_epoch_is_kept(weights, tmp_path):
    scores, seen, history = iter([0.6, 0.8, 0.7, 0.75, 0.9]), [], []

    def validate(weights):
        seen.append(weights["head/weight"])
        return {"validation_mean_auc": next(scores)}

    trainer = Trainer(recipe(epochs=9, patience=2), weights, FEED)
    best = fit(trainer, tmp_path, validate, history.append)
    assert [(row["epoch"], row["images"]) for row in history[-1]] == [(e, 22) for e in (1, 2, 3, 4)]
    assert [np.array_equal(best["head/weight"], w) for w in seen] == [False, True, False, False]


def test_the_last_epoch_may_be_kept_whatever_its_score(weights, tmp_path):
    scores = iter([0.9, 0.6])
    trainer = Trainer(recipe(keeps_last=True), weights, FEED)
    kept = fit(trainer, tmp_path, lambda _: {"validation_mean_auc": next(scores)}, list)
    assert np.array_equal(kept["head/weight"], trainer.tuned_weights()["head/weight"])


def test_a_run_broken_inside_an_epoch_ends_like_an_unbroken_one(weights, tmp_path):
    adam = recipe(optimizer=Optimizer("adamw", 0.01, "one_cycle"), checkpoint_seconds=0)

    def run(folder, steps):
        trainer, history = Trainer(adam, weights, FEED), []
        step, count = trainer.step, itertools.count()

        def fragile(*arguments):
            if next(count) == steps:
                raise KeyboardInterrupt
            return step(*arguments)

        trainer.step = fragile
        best = fit(trainer, tmp_path / folder, lambda _: {}, history.append)
        return best, [row["train_loss"] for row in history[-1]], next(count)

    *expected, steps = run("whole", None)
    with pytest.raises(KeyboardInterrupt):
        run("broken", 4)
    *found, steps_left = run("broken", None)
    assert (steps, steps_left) == (6, 2)
    jax.tree.map(np.testing.assert_array_equal, found, expected)


def test_a_save_right_after_another_is_not_lost(tmp_path):
    with Checkpoints(tmp_path) as checkpoints:
        for steps in (1, 2):
            checkpoints.save({"weight": np.full(10**6, steps)}, Position(steps=steps))
    with Checkpoints(tmp_path) as checkpoints:
        arrays, position = checkpoints.restore({"weight": np.zeros(10**6, int)})
    assert position.steps == arrays["weight"][0] == 2


@pytest.mark.parametrize("damage", [lambda b: b[:1000], lambda b: b[:9000] + b"?" + b[9001:]])
def test_a_damaged_checkpoint_is_refused(tmp_path, damage):
    arrays = {"w": np.arange(100_000.0)}
    with Checkpoints(tmp_path) as checkpoints:
        checkpoints.save(arrays, Position())
    largest = max(tmp_path.rglob("d/*"), key=lambda path: path.stat().st_size)
    largest.write_bytes(damage(largest.read_bytes()))
    with pytest.raises(UserError, match="damaged"), Checkpoints(tmp_path) as checkpoints:
        checkpoints.restore(arrays)


def test_a_full_disk_is_named_and_the_last_checkpoint_stays(tmp_path, monkeypatch):
    nearly_full = shutil.disk_usage(tmp_path)._replace(free=100)
    with pytest.raises(OSError, match="No space"), Checkpoints(tmp_path) as checkpoints:
        checkpoints.save({"weight": np.zeros(100)}, Position(steps=1))
        monkeypatch.setattr(shutil, "disk_usage", lambda _: nearly_full)
        checkpoints.save({"weight": np.ones(100)}, Position(steps=2))
    with Checkpoints(tmp_path) as checkpoints:
        assert checkpoints.restore({"weight": np.zeros(100)})[1].steps == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_takes_effect_once_the_step_is_saved(weights, tmp_path, number):
    trainer = Trainer(recipe(), weights, FEED)
    start = {"state": trainer.state, "best": trainer.tuned_weights()}
    step, count, saved_when_handled = trainer.step, itertools.count(1), []

    def signalled(*arguments):
        if next(count) == 5:
            signal.raise_signal(number)
        return step(*arguments)

    def handler(*_):
        with Checkpoints(tmp_path) as checkpoints:
            saved_when_handled.append(checkpoints.restore(start)[1])

    trainer.step, earlier = signalled, signal.signal(number, handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            fit(trainer, tmp_path, lambda _: {}, lambda _: None)
    finally:
        signal.signal(number, earlier)
    assert [(len(at.history), at.steps) for at in saved_when_handled] == [(1, 2)]


def test_a_loss_that_is_not_finite_stops_and_keeps_the_last_good_checkpoint(weights, tmp_path):
    trainer = Trainer(recipe(), weights, FEED)

    def poison(_):
        trainer.constants = trainer.constants._replace(log_prior=jnp.full(3, jnp.nan))
        return {}

    with pytest.raises(UserError, match="diverged in epoch 2"):
        fit(trainer, tmp_path, poison, lambda _: None)
    fresh = Trainer(recipe(), weights, FEED)
    with Checkpoints(tmp_path) as checkpoints:
        saved, position = checkpoints.restore({"state": fresh.state, "best": fresh.tuned_weights()})
    assert len(position.history) == 1 and np.isfinite(saved["state"].params["head/weight"]).all()


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_an_accelerators_step_is_bfloat16_donated_and_never_calls_the_host(
    weights, gpu_forms, platform
):
    feed = replace(FEED, resident=True)
    full = recipe(0, precision="bfloat16", augmentation=Augmentation(0.5, rotation=90, hue=0.1))
    with devices.portable() if platform == "tpu" else nullcontext():
        trainer = Trainer(full, weights, feed)
        batch = next(iter(feed.batches(1)))
        traced = trainer.step.trace(trainer.state, trainer.constants, batch)
        program = traced.lower(lowering_platforms=(platform,)).as_text()
    convolutions = [line for line in program.splitlines() if "stablehlo.convolution" in line]
    # Twenty layers, each forward and for two gradients. The image itself needs none.
    assert len(convolutions) == 59
    assert all(line.count("xbf16>") == 3 for line in convolutions)
    assert not re.search("callback|infeed|outfeed|stablehlo.(send|recv)", program)
    # The augmentation's, and on a GPU the pooling's, but none of the CPU's.
    assert program.count("optimization_barrier") == 1 + (platform == "cuda")
    donated = re.findall("tf.aliasing_output|jax.buffer_donor", program)
    assert len(donated) == len(jax.tree.leaves(trainer.state))
    assert sum(part.nbytes for part in batch) < 1000


def test_running_out_of_memory_gives_advice():
    with (
        pytest.raises(UserError, match=r"ran out of memory\. Ask for less\.$"),
        devices.advice_when_out_of_memory("Ask for less."),
    ):
        jnp.zeros((2**25, 2**25), jnp.uint8).block_until_ready()
