"""Run folders as released versions wrote them. Never change one: add a folder for a new format.

Each holds a few drawn images in data/, and in run/ the result of `hrl train --flagfile=flags`
without its reports and logs.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import hrl_jax
from hrl_jax.cli.main import main
from hrl_jax.data.tables import read_table


@pytest.fixture(params=sorted(Path(__file__).parent.glob("format*")), ids=lambda path: path.name)
def stored(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "copy"))
    return json.loads(Path("run/metrics.json").read_bytes())


def test_the_model_alone_gives_the_stored_predictions(stored):
    model = hrl_jax.load(shutil.move("run/model", "elsewhere"))
    table = read_table(Path("run/predictions/test.csv"))
    found = model.predict([Path("data", image) for image in table.column("image")])
    expected = np.transpose([table.numbers(name) for name in model.classes])
    np.testing.assert_allclose(found, expected, atol=1e-3)
    assert any(path.name == "model.stablehlo" for path in hrl_jax.export("elsewhere", "exported"))


def test_the_predictions_get_the_stored_scores(stored):
    main(["evaluate", "--predictions=run/predictions/test.csv", "--data=data", "--out=again.json"])
    again = json.loads(Path("again.json").read_bytes())
    assert again["mean_auc"] == pytest.approx(stored["test"]["mean_auc"])


def test_training_goes_on_from_the_stored_checkpoint(stored):
    before = read_table(Path("run/history.csv")).column("train_loss")
    main(["train", "--flagfile=flags", f"--config.train.epochs={len(before) + 1}"])
    assert read_table(Path("run/history.csv")).column("train_loss")[:-1] == before
