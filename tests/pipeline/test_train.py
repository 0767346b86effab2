"""Whole runs through the Python function and the command, in this process."""

import csv
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock
from PIL import Image
from safetensors.numpy import load_file

import hrl_jax
from hrl_jax import cache
from hrl_jax.cli.main import main
from hrl_jax.models.weights import load_weights
from hrl_jax.spil import duplicates
from hrl_jax.spil.links import Links

SMALL = {"data.image_size": 64, "train.epochs": 2, "model.frozen_stages": 3}


def rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return hrl_jax.train(workdir=tmp_path_factory.mktemp("run"), overrides=SMALL, profile=True)


@pytest.fixture
def folders(tmp_path):
    generator = np.random.default_rng(0)
    for name, colour in (("red", (150, 40, 40)), ("blue", (40, 40, 150))):
        (tmp_path / "data" / name).mkdir(parents=True)
        for index in range(10):
            pixels = np.uint8(colour + generator.integers(0, 99, (6, 6, 3)))
            Image.fromarray(pixels).resize((64, 48)).save(tmp_path / "data" / name / f"{index}.png")
    return tmp_path / "data"


def test_a_run_learns_and_writes_the_whole_folder(run):
    assert run.metrics["test"]["mean_auc"] > 0.85 and "synthetic" in str(run)
    split = rows(run.workdir / "split.csv")
    training = {row["image"] for row in split if row["split"] == "train"}
    confusing = rows(run.workdir / "confusing.csv")
    assert len(confusing) == round(len(training) / 10)
    assert {row["image"] for row in confusing} <= training
    losses = [float(row["loss"]) for row in confusing]
    assert losses == sorted(losses, reverse=True)
    history = [(row["epoch"], int(row["images"])) for row in rows(run.workdir / "history.csv")]
    assert history == [(epoch, len(training) + len(confusing)) for epoch in "12"]
    tested = [row["image"] for row in rows(run.workdir / "predictions/test.csv")]
    assert tested == [row["image"] for row in split if row["split"] == "test"]
    assert json.loads((run.workdir / "config.json").read_text())["config"]["train"]["epochs"] == 2


def test_few_images_tune_the_weights_but_keep_the_pretrained_statistics(run):
    tuned, start = load_file(run.workdir / "model/member0.safetensors"), load_weights("resnet18")
    changed = {path for path in start if not np.array_equal(tuned[path], start[path])}
    assert changed == {p for p in start if p.startswith("layer4") and "running" not in p}


def test_a_run_from_before_a_key_existed_goes_on_without_it(run, tmp_path):
    key, older = "few_images", shutil.copytree(run.workdir, tmp_path / "older")
    record = json.loads((older / "config.json").read_bytes())
    del record["config"]["train"][key]
    (older / "config.json").write_text(json.dumps(record))
    assert hrl_jax.train(workdir=older, overrides=SMALL).metrics == run.metrics
    with pytest.raises(hrl_jax.UserError, match=f"{key} was 0, is 500"):
        hrl_jax.train(workdir=older, overrides=SMALL | {f"train.{key}": 500})


def test_such_a_run_can_be_resumed_more_than_once(folders, tmp_path):
    def train(**changes):
        changes["data.image_size"] = 32
        return hrl_jax.train(folders, config="closed_form", workdir=older, overrides=changes)

    older = tmp_path / "older"
    train(**{"train.few_images": 0})
    record = json.loads((older / "config.json").read_bytes())
    del record["config"]["train"]["few_images"]
    (older / "config.json").write_text(json.dumps(record))
    (older / "metrics.json").unlink()
    assert train().metrics == train().metrics


def test_the_profile_holds_the_steps_operations(run):
    from jax.profiler import ProfileData

    (trace,) = run.workdir.glob("profile/plugins/profile/*/*.xplane.pb")
    planes = ProfileData.from_file(str(trace)).planes
    assert any("fusion" in e.name for plane in planes for line in plane.lines for e in line.events)


def test_tensorboard_has_the_curve_of_the_history(run):
    from tensorboardX.proto.event_pb2 import Event

    data, found = next(run.workdir.glob("tensorboard/*")).read_bytes(), {}
    while data:
        length = int.from_bytes(data[:8], "little")
        event, data = Event.FromString(data[12 : 12 + length]), data[16 + length :]
        if event.summary.value and event.summary.value[0].tag == "train_loss":
            found[event.step] = event.summary.value[0].simple_value
    history = rows(run.workdir / "history.csv")
    assert found == pytest.approx({int(row["epoch"]): float(row["train_loss"]) for row in history})


def test_a_finished_run_is_printed_again_and_left_alone(run, capsys):
    written = (run.workdir / "metrics.json").stat().st_mtime_ns
    main(["train", f"--workdir={run.workdir}", *(f"--config.{k}={v}" for k, v in SMALL.items())])
    assert capsys.readouterr().out == f"{run}\n"
    assert (run.workdir / "metrics.json").stat().st_mtime_ns == written


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"train.learning_rate": 0.5}, "train.learning_rate was 0.0, is 0.5"),
        ({"train.epochs": 3}, "train.epochs was 2, is 3"),
    ],
)
def test_another_recipe_is_refused_with_the_difference(run, change, message):
    with pytest.raises(hrl_jax.UserError, match=message):
        hrl_jax.train(workdir=run.workdir, overrides=SMALL | change)


def test_more_epochs_go_on_from_a_finished_run_with_a_constant_rate(folders, tmp_path):
    def train(epochs):
        changes = SMALL | {
            "train.epochs": epochs,
            "model.name": "resnet18",
            "model.frozen_stages": 4,
        }
        hrl_jax.train(folders, config="baseline", workdir=tmp_path / "run", overrides=changes)
        return rows(tmp_path / "run/history.csv")

    first, longer = train(1), train(2)
    assert len(longer) == 2 and longer[:1] == first
    assert not (tmp_path / "run/confusing.csv").exists()
    with pytest.raises(hrl_jax.UserError, match="already trained for 2 epochs"):
        train(1)


def test_closed_form_classifies_a_folder_a_class_and_notices_other_data(folders, tmp_path):
    def train():
        changes = {"data.image_size": 64, "data.split_fractions": (0.8, 0.2, 0)}
        return hrl_jax.train(
            folders, config="closed_form", workdir=tmp_path / "r", overrides=changes
        )

    metrics = train().metrics
    assert metrics["validation"]["balanced_accuracy"] == 1 and "test" not in metrics
    shutil.copy(folders / "red/1.png", folders / "red/0.png")
    with pytest.raises(hrl_jax.UserError, match=r"other data: another content for red/0\.png"):
        train()


def test_a_run_keeps_its_split_where_the_search_would_link_other_images(run, monkeypatch):
    split = rows(run.workdir / "split.csv")
    assert split[0]["group"] != split[9]["group"]
    monkeypatch.setattr(duplicates, "find_links", lambda _: Links.of([(0, 9)], "copy"))
    assert hrl_jax.train(workdir=run.workdir, overrides=SMALL).metrics == run.metrics


def test_a_damaged_cache_is_computed_again(folders, tmp_path, monkeypatch):
    monkeypatch.setenv("HRL_CACHE", str(tmp_path / "cache"))

    def predictions(name):
        changes = {"data.image_size": 32}
        hrl_jax.train(folders, config="closed_form", workdir=tmp_path / name, overrides=changes)
        return (tmp_path / name / "predictions/test.csv").read_bytes()

    expected = predictions("first")
    files = list(cache.entries("images", "links", "descriptors"))
    assert {path.suffix for path in files} == {".rgb", ".npy", ".npz"}
    for path in files:
        path.write_bytes(path.read_bytes()[:-40])
    assert predictions("second") == expected


def test_a_folder_in_use_or_with_someone_elses_files_is_refused(tmp_path):
    with FileLock(tmp_path / ".lock"), pytest.raises(hrl_jax.UserError, match="another run"):
        hrl_jax.train(workdir=tmp_path)
    (tmp_path / "config.json").write_text("[]")
    with pytest.raises(hrl_jax.UserError, match="no run's config"):
        hrl_jax.train(workdir=tmp_path)
    assert (tmp_path / "config.json").read_text() == "[]"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--data=no/such/folder"], "no/such/folder"),
        (["--data=data"], "broken.jpg"),
        (["--config=hrl"], "give --data"),
        (["--config=defualt", "--data=data"], "Did you mean default?"),
        (["--config.train.epoch", "3"], "Did you mean train.epochs?"),
        (["--config.model.weights=mine.safetensors"], "mine.safetensors"),
        (["--config.train.accumulation=5"], "a multiple of 5"),
        (["--wokdir=x"], "Did you mean --workdir?"),
        (["--hosts=2"], "--coordinator"),
    ],
)
def test_bad_input_is_one_error_and_leaves_no_run(folders, monkeypatch, flags, message):
    (folders / "red/broken.jpg").write_text("not an image")
    monkeypatch.chdir(folders.parent)
    with pytest.raises(SystemExit) as stop:
        main(["train", "--workdir=run", *flags])
    assert stop.value.code.startswith("error: ") and message in stop.value.code
    assert not (folders.parent / "run").exists()


def test_the_documented_python_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for page in ("python.md", "configs.md"):
        text = (Path(__file__).parents[2] / "docs" / page).read_text("utf-8")
        for code in re.findall("(?s)```python\n(.*?)```", text):
            exec(code, names)
    assert len(names["sampler"]) == 220 and names["model"].classes[-1] == "nevus"
    assert names["get_config"]().model.name == "resnet50"


def test_help_does_not_import_jax():
    program = (
        "import sys; from hrl_jax.cli.main import COMMANDS, main\n"
        "for name in COMMANDS: main([name, '--help'])\n"
        "assert not {'jax', 'numpy'} & set(sys.modules)"
    )
    shown = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert shown.returncode == 0 and "--workdir" in shown.stdout


def test_isic_2017_keeps_its_official_test_set_and_is_learnt(real_data, tmp_path):
    changes = {"data.image_size": 64}
    run = hrl_jax.train(
        real_data / "isic2017", config="closed_form", workdir=tmp_path, overrides=changes
    )
    official = rows(real_data / "isic2017/ISIC-2017_Test_v2_Part3_GroundTruth.csv")
    tested = rows(tmp_path / "predictions/test.csv")
    assert [row["image"] for row in tested] == [row["image_id"] for row in official]
    assert run.metrics["validation"]["mean_auc"] > 0.7


@pytest.mark.parametrize("config", ["hrl_joined", "hrl_raw_pixels"])
def test_an_ablation_learns_and_its_saved_model_predicts_the_same(config, tmp_path):
    changes = {"model.name": "resnet18", "model.frozen_stages": 4, "spil.hidden": 100}
    run = hrl_jax.train("synthetic", config=config, workdir=tmp_path, overrides=SMALL | changes)
    assert run.metrics["test"]["mean_auc"] > 0.7
    assert (tmp_path / "confusing.csv").exists() == (config == "hrl_raw_pixels")
    main(["predict", f"--model={tmp_path}", "--data=synthetic", f"--out={tmp_path}/all.csv"])
    again = {row.pop("image"): row for row in rows(tmp_path / "all.csv")}
    for row in rows(tmp_path / "predictions/test.csv"):
        found, written = ([*map(float, own.values())] for own in (again[row.pop("image")], row))
        assert found == pytest.approx(written, abs=1e-4)
    embedding = hrl_jax.load(tmp_path).embed([np.zeros((64, 64, 3), np.uint8)])
    assert embedding.shape[1] == 512 + (512 + 256) * (config == "hrl_joined")
