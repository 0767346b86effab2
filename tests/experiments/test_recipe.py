import io
import math

import numpy as np
import pytest
from PIL import Image

from experiments.given_split import split_catalog
from experiments.recipe import levers, trial
from experiments.recipe.race import best_rate, race
from experiments.recipe.source_changes import Changed
from hrl_jax import load_config
from tests.invented_runs import invent_catalog

NETWORK = {"model": "resnet18.tv_in1k", "size": 32}


@pytest.mark.parametrize("start", [1e-4, 8e-4, 64e-4])
def test_the_experts_rate_is_found_from_either_side(start):
    def run(wanted):
        return {"mean_auc": -abs(math.log(wanted.settings["rate"] / 9e-4))}

    assert best_rate(run, NETWORK, start) == pytest.approx(8e-4)


def test_the_expert_stops_where_gains_do_and_we_where_its_mean_is_reached():
    def run(wanted):
        settings = wanted.settings
        if wanted.side == "expert":
            auc = {4: 0.90, 8: 0.93, 16: 0.95, 32: 0.951}[settings["epochs"]]
        else:
            load_config("default", settings)
            auc = 0.90 + settings["train.epochs"] / 100 + (0.015, -0.015)[wanted.seed]
        return {"mean_auc": auc, "settings": settings}

    expert, plain, ours = (
        runs[0]["settings"] for runs in race(run, NETWORK, 1e-3, [0, 1]).values()
    )
    assert (expert["epochs"], plain["train.epochs"], ours["train.epochs"]) == (16, 16, 6)
    assert plain["train.learning_rate"] == 1e-3 and not plain["spil.enabled"]


def test_each_change_of_source_does_what_it_says(tmp_path):
    pixels = np.random.default_rng(0).integers(90, 160, (224, 224, 1), np.uint8).repeat(3, 2)
    Image.fromarray(pixels).save(file := tmp_path / "noise.png")

    def changed(name):
        return np.asarray(Image.open(io.BytesIO(Changed(file, name).read_bytes())), float)

    assert 2 * changed("blurred").std() < pixels.std() < changed("sharpened").std() / 1.3
    assert changed("resized").shape == (450, 600, 3)
    assert 2 < np.abs(changed("re-encoded") - pixels).mean() < 15


@pytest.mark.parametrize(
    ("side", "settings"),
    [
        ("expert", NETWORK | {"epochs": 3, "rate": 1e-3}),
        ("ours", {"data.image_size": 64, "train.epochs": 2, "model.frozen_stages": 3}),
    ],
)
def test_a_trial_learns_without_opening_a_test_image(side, settings, tmp_path):
    if side == "expert":
        pytest.importorskip("timm", reason="needs timm: pip install -e '.[torch]'")
    catalog = split_catalog("synthetic", tmp_path / "links.npz")
    catalog.files[catalog.splits == "test"] = None
    result = trial.run(trial.Trial(side, settings), catalog)
    assert result["mean_auc"] > 0.75


def test_the_lever_table_sets_each_trial_against_the_first():
    catalog = invent_catalog()
    right = np.eye(len(catalog.classes))[catalog.labels]
    table = levers.markdown({"Nothing": 0 * right, "Better": right}, catalog).splitlines()
    assert table[2].endswith("| 0.500 |  |")
    assert table[3] == "| Better | 1.000 | 1.000 | +0.500 (+0.500 to +0.500) |"


def test_every_lever_changes_the_default():
    configs = {load_config("default", change).to_json() for change in levers.LEVERS.values()}
    assert len(configs) == len(levers.LEVERS)
