"""Folds, ensembles, tasks and trees in whole runs on the synthetic set."""

import csv
import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image, ImageFilter

import hrl_jax
from hrl_jax import UserError, load_config
from hrl_jax.cli.main import main
from hrl_jax.data.decoding import decode
from hrl_jax.data.synthetic import generate
from hrl_jax.inference.export import stablehlo
from hrl_jax.inference.model import Model
from hrl_jax.nested import flatten
from hrl_jax.pipeline import deep
from hrl_jax.pipeline.config import members_of
from hrl_jax.pipeline.member_configs import as_flags
from hrl_jax.pipeline.predictions import read_predictions

SMALL = {"data.image_size": 64, "model.name": "resnet18"}
NO_STEPS = SMALL | {"spil.stages": 0, "spil.gabor.enabled": False}


def train(folder, config="closed_form", data="synthetic", **changes):
    changes = {key.replace("__", "."): value for key, value in changes.items()}
    return hrl_jax.train(data, config=config, workdir=folder, overrides=NO_STEPS | changes)


def table(run, name="split.csv"):
    with (run.workdir / name).open() as file:
        return {row["image"]: row for row in csv.DictReader(file)}


def held_out(run):
    file = read_predictions(run.workdir / "predictions/test.csv")
    return [generate() / f"images/{name}.jpg" for name in file.ids], file.probabilities


@pytest.fixture(scope="module")
def folded(tmp_path_factory):
    return train(tmp_path_factory.mktemp("folded"), folds=3, data__taxonomy="isic")


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return train(tmp_path_factory.mktemp("plain"))


def test_each_image_is_predicted_by_its_own_folds_model_and_the_saved_one_is_their_mean(folded):
    (files, written), split = held_out(folded), table(folded)
    assert [file.stem for file in files] == list(split) and len(split) == 240
    assert len({(row["group"], row["fold"]) for row in split.values()}) == 200
    folds = np.array([int(row["fold"]) for row in split.values()])
    each = np.array(
        [hrl_jax.load(folded.workdir / f"model/member{k}").predict(files) for k in "012"]
    )
    np.testing.assert_allclose(written, each[folds, np.arange(240)], atol=1e-4)
    np.testing.assert_allclose(hrl_jax.load(folded.workdir).predict(files), each.mean(0), atol=1e-4)
    for fold in "012":
        confusing = table(folded, f"parts/fold{fold}/confusing.csv")
        assert confusing and all(split[image]["fold"] != fold for image in confusing)
    assert folded.metrics["test"]["mean_auc"] > 0.8 and "out of fold" in str(folded)


def test_out_of_fold_predictions_can_be_scored_but_not_the_saved_models(folded, tmp_path):
    for name in ("test", "validation"):
        copy = shutil.copy(folded.workdir / f"predictions/{name}.csv", tmp_path)
        scores = hrl_jax.evaluate(copy, "synthetic", run=folded.workdir)
        assert scores["intervals"] == folded.metrics[name]["intervals"] and not scores["leaky"]
    again = hrl_jax.predict(folded.workdir, "synthetic", tmp_path / "again.csv")
    with pytest.raises(UserError, match="trained or validated on every image"):
        hrl_jax.evaluate(again, "synthetic", run=folded.workdir)


def test_any_model_predicts_and_is_scored_at_a_level_of_a_tree(folded, plain, tmp_path):
    from sklearn.metrics import roc_auc_score

    malignant = [row["label"] == "melanoma" for row in table(folded).values()]
    expected = roc_auc_score(malignant, held_out(folded)[1][:, 1])
    scores = hrl_jax.evaluate(folded.workdir / "predictions/test.csv", level=1)
    assert scores["classes"] == ["benign", "malignant"]
    assert scores["per_class"]["malignant"]["auc"] == pytest.approx(expected, abs=1e-3)
    assert folded.metrics["levels"]["1"]["test"]["mean_auc"] == scores["mean_auc"]

    out, flags = tmp_path / "top.csv", ["--data=synthetic", "--level=1"]
    with pytest.raises(SystemExit, match="needs a tree"):
        main(["predict", f"--model={plain.workdir}", *flags])
    main(["predict", f"--model={plain.workdir}", f"--out={out}", "--taxonomy=isic", *flags])
    top, (files, fine) = read_predictions(out), held_out(plain)
    rows = [top.ids.index(file.stem) for file in files]
    np.testing.assert_allclose(top.probabilities[rows, 0], fine[:, 0] + fine[:, 2], atol=1e-4)
    scores = hrl_jax.evaluate(out, "synthetic", run=plain.workdir, level=1, taxonomy="isic")
    assert scores["images"] == len(files) and "target_sensitivity" in scores


def test_finished_runs_are_averaged_and_never_scored_on_what_one_has_seen(plain, folded, tmp_path):
    other = train(tmp_path / "other", data__split_seed=1, data__split_fractions=(0.3, 0.1, 0.6))
    both = train(tmp_path / "both", ensemble__members=f"{plain.workdir},{other.workdir}")
    files, written = held_out(both)
    unseen = {name for name, row in table(other).items() if row["split"] == "test"}
    tested = {file.stem for file in held_out(plain)[0]}
    assert {file.stem for file in files} == tested & unseen != tested
    expected = hrl_jax.load(plain.workdir, other.workdir).predict(files)
    np.testing.assert_allclose(written, expected, atol=1e-4)

    shutil.rmtree(other.workdir)
    everything = hrl_jax.predict(both.workdir, "synthetic", tmp_path / "all.csv")
    assert hrl_jax.evaluate(everything, "synthetic", run=both.workdir)["images"] == len(files)
    with pytest.raises(UserError, match="already seen every test image"):
        train(tmp_path / "leak", ensemble__members=[folded.workdir])
    with pytest.raises(UserError, match="has the classes keratosis, melanoma, nevus"):
        train(tmp_path / "two", ensemble__members=[plain.workdir], data__classes="-nevus")


def test_araguaias_file_has_both_tasks_and_nevus_as_what_remains(tmp_path):
    run = train(tmp_path, "araguaia", spil__enabled=True, train__epochs=0, spil__hidden=200)
    files, written = held_out(run)
    keratosis, melanoma, nevus = written.T
    np.testing.assert_allclose(nevus, np.maximum(1 - melanoma - keratosis, 0), atol=1e-6)
    three = [hrl_jax.load(tmp_path / f"model/member0/member0/member{k}") for k in "012"]
    answers = np.array([model.predict(files)[:, 1] for model in three])
    np.testing.assert_allclose(melanoma, answers.mean(0), atol=1e-4)
    assert np.ptp(answers, axis=0).max() > 0.01 and run.metrics["test"]["mean_auc"] > 0.75
    np.testing.assert_allclose(hrl_jax.load(tmp_path).predict(files), written, atol=1e-4)


def test_stacked_depths_resume_after_a_break_and_export(tmp_path, monkeypatch):
    def run():
        changes = {"folds": 2, "train__epochs": 1, "spil__enabled": True, "spil__hidden": 0}
        changes |= {"model__tuned_convolutions": "1,2", "train__batch_size": 8}
        return train(tmp_path, "densenet_ensemble", **changes)

    steps, losses = [], deep.Trainer.losses

    def fragile(trainer, *arguments):
        steps.append(arguments)
        if len(steps) == 2:
            raise KeyboardInterrupt
        return losses(trainer, *arguments)

    monkeypatch.setattr(deep.Trainer, "losses", fragile)
    with pytest.raises(KeyboardInterrupt):
        run()
    finished = run()
    assert len(steps) == 3, "the first fold must not train again"
    assert finished.metrics["test"]["mean_auc"] > 0.7
    assert (tmp_path / "history.csv").read_text().count("\n") == 2
    assert {path.suffix for path in (tmp_path / "model").rglob("*.*")} == {
        *(".json", ".safetensors", ".md")
    }
    files, fold = held_out(finished)[0][:4], tmp_path / "model/member0"
    pixels = np.stack([decode(file.read_bytes(), 64, "crop") for file in files])
    exported = jax.export.deserialize(bytearray(stablehlo(Model.load(fold))))
    np.testing.assert_allclose(exported.call(pixels), hrl_jax.load(fold).predict(files), atol=1e-3)


def test_rare_labels_train_as_one_class_and_unclear_images_only_train(tmp_path):
    data = Path(shutil.copytree(generate(), tmp_path / "data"))
    header, *lines = (data / "labels.csv").read_text().splitlines()
    rare = [index for index, line in enumerate(lines) if ",keratosis," in line]
    for turn, index in enumerate(rare):
        label = ("wart", "wart", "tag")[turn % 3] if turn < 9 else "keratosis"
        lines[index] = lines[index].replace("keratosis", label)
    (data / "labels.csv").write_text("\n".join([header, *lines]))
    (tmp_path / "tree.csv").write_text(
        "top,middle,label\nb,,nevus\nb,,keratosis\nb,rare,wart\nb,rare,tag\nm,,melanoma"
    )
    random = np.random.default_rng(0)
    for path in sorted(data.glob("images/*")):  # Drawn skin is too smooth to pass for sharp.
        grainy = random.normal(0, 8, (120, 160, 1)) + Image.open(path)
        Image.fromarray(np.uint8(grainy.clip(0, 255))).save(path, quality=95)
    spoilt = {path.stem: path for path in sorted(data.glob("images/*"))[::5]}
    for turn, path in enumerate(spoilt.values()):
        image = Image.open(path).filter(ImageFilter.GaussianBlur(3))
        if turn % 2:
            skin = random.normal((220, 180, 160), 6, (120, 160, 3))
            image = Image.fromarray(np.uint8(skin.clip(0, 255)))
            image.paste(Image.open(path).crop((60, 40, 100, 80)).resize((9, 9)), (75, 55))
        image.save(path, quality=95)
    changes = {"data__taxonomy": tmp_path / "tree.csv", "data__filter_held_out": True}
    run = train(tmp_path / "run", data=data, model__max_class_size=1000, **changes)

    split, dropped = table(run), table(run, "dropped.csv")
    assert {row["reason"] for row in dropped.values()} == {"blurry", "far away"}
    assert {split[name]["split"] for name in spoilt if name not in dropped} == {"train"}
    assert len(dropped.keys() - spoilt.keys()) <= 2 and "far away" in str(run)
    inner = json.loads((run.workdir / "model/member0/model.json").read_text())
    assert sorted(inner["classes"]) == ["keratosis", "melanoma", "nevus", "rare"]
    trained = [row["label"] for row in split.values() if row["split"] == "train"]
    *_, tag, wart = held_out(run)[1].T
    np.testing.assert_allclose(wart / tag, trained.count("wart") / trained.count("tag"), rtol=1e-5)


def test_a_key_that_the_user_sets_reaches_every_member():
    def epochs(config):
        return [member.train.epochs for member in members_of(load_config(config))]

    paper = load_config("araguaia")
    assert epochs(paper) == [72, 50, 30, 30]
    assert epochs(load_config("araguaia", {"train.epochs": 30})) == [30] * 4
    paper.train.epochs = 2
    assert epochs(paper) == [2] * 4
    mixed = members_of(load_config("default", {"ensemble.members": "hrl,default", "seed": 5}))
    assert [(m.model.name, m.seed) for m in mixed] == [("resnet50", 5), ("resnet18", 6)]


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("araguaia", {"data.image_size": 224, "model.name": "resnet18"}),
        ("default", {"ensemble.members": "baseline,densenet_ensemble", "train.epochs": 3}),
        ("default", {"ensemble.members": '[{"seed": 7}, {"model": {"name": "resnet34"}}]'}),
    ],
)
def test_the_reports_command_gives_the_same_members(name, changes):
    config = load_config(name, changes)
    flags = as_flags(flatten(config.to_dict()), flatten(load_config(name).to_dict()))
    typed = {key: str(value) for key, value in flags.items()}
    assert members_of(load_config(name, typed)) == members_of(config)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"folds": 1}, "at least 2"),
        ({"folds": 500}, "between 2 and the 200 groups"),
        ({"ensemble.members": "defualt"}, "Did you mean default?"),
        ({"ensemble.members": "araguaia"}, "is an ensemble itself"),
        ({"ensemble.members": '[{"data.split_seed": 1}]'}, "cannot set data.split_seed"),
        ({"ensemble.members": '[{"model.task": "mel"}, {}]'}, "every member"),
        ({"ensemble.members": "[{"}, "or JSON such as"),
        ({"ensemble.members": ".", "folds": 2}, "cannot be cross-validated"),
        ({"ensemble.combine": "svm", "data.split_fractions": (0.8, 0, 0.2)}, "SVM is fitted on"),
        ({"model.task": "wart"}, "model.task is wart"),
        ({"model.tuned_convolutions": "99"}, "resnet18 has 20"),
        ({"data.taxonomy": "no.csv"}, "no taxonomy file no.csv"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(tmp_path, changes, message):
    with pytest.raises(UserError, match=message):
        train(tmp_path / "run", **changes)
    assert not (tmp_path / "run").exists()


def test_members_with_different_backbones_find_their_weights_in_one_folder(tmp_path):
    with pytest.raises(UserError, match=r"googlenet-1378be20\.pth cannot be read"):
        hrl_jax.train(
            "synthetic", config="araguaia", workdir=tmp_path, overrides={"model.weights": tmp_path}
        )
