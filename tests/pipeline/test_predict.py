import csv
import os
import subprocess

import numpy as np
import pytest
from PIL import Image

import hrl_jax
from hrl_jax.cli.main import main
from hrl_jax.data.tables import write_table
from tests.inference.tiny_models import fine_tuned, pictures, save_model, save_pictures
from tests.pipeline.test_evaluate import OFFICIAL


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("run") / "model")


@pytest.fixture
def paths(tmp_path):
    return save_pictures(tmp_path / "images", 4)


def predict(model, data, *flags):
    main(["predict", f"--model={model}", f"--data={data}", *flags])


def read(path):
    with path.open() as file:
        header, *rows = csv.reader(file)
    return header, [row[0] for row in rows], np.array([row[1:] for row in rows], float)


def test_the_file_has_each_image_and_one_probability_a_class(model, paths, tmp_path, capsys):
    out = tmp_path / "out.csv"
    predict(model, paths[0].parent, f"--out={out}")
    header, ids, plain = read(out)
    assert (header, ids) == (["image", "bcc", "mel", "nv"], [path.name for path in paths])
    np.testing.assert_allclose(plain, hrl_jax.load(model).predict(paths), rtol=1e-7)
    assert "assume equally frequent classes" in capsys.readouterr().err

    predict(model, paths[0].parent, f"--out={out}", "--class_frequencies=nv=0,5, MEL=10%,bcc=.4")
    odds = plain * [0.4, 0.1, 0.5]
    np.testing.assert_allclose(read(out)[2], odds / odds.sum(1, keepdims=True), rtol=1e-6)
    assert "mel 10.0%" in capsys.readouterr().err


def test_without_out_a_table_is_printed(model, paths, capsys):
    predict(model, paths[0].parent)
    row = hrl_jax.load(model).predict(paths)[0]
    header, first, *_ = capsys.readouterr().out.splitlines()
    assert header.split() == ["Image", "Prediction", "bcc", "mel", "nv"]
    assert first.split() == [
        paths[0].name,
        header.split()[2 + row.argmax()],
        *(f"{p:.3f}" for p in row),
    ]


def test_unreadable_images_are_named_and_the_rest_written(model, paths, tmp_path):
    expected = hrl_jax.load(model).predict(paths)[[1, 3]]
    paths[0].write_text("not an image")
    paths[2].write_bytes(paths[2].read_bytes()[:200])
    with pytest.raises(SystemExit, match=f"(?s)2 of 4 .*{paths[0].name}.*{paths[2].name}"):
        predict(model, paths[0].parent, f"--out={tmp_path}/out.csv")
    _, ids, values = read(tmp_path / "out.csv")
    assert ids == [paths[1].name, paths[3].name]
    np.testing.assert_allclose(values, expected, atol=1e-5)


@pytest.mark.parametrize("table", ["image,bcc,mel,nv\na,0.0,1.0,0.0\n", "image,label\na,mel\n"])
def test_a_label_table_is_never_overwritten(model, paths, tmp_path, table):
    (tmp_path / "labels.csv").write_text(table)
    with pytest.raises(SystemExit, match="no earlier predictions file"):
        predict(model, paths[0].parent, f"--out={tmp_path}/labels.csv")
    assert (tmp_path / "labels.csv").read_text() == table


def test_overlays_of_images_with_one_name_stay_apart(model, tmp_path):
    for name in "ab":
        (tmp_path / "images").mkdir(exist_ok=True)
        save_pictures(tmp_path / "images" / name, 2)
    predict(model, tmp_path / "images", f"--gradcam={tmp_path}/maps")
    sizes = [Image.open(path).size for path in (tmp_path / "maps").iterdir()]
    assert sizes == [(896, 448)] * 4


def test_images_are_read_only_a_little_ahead_of_their_predictions(model, paths, monkeypatch):
    class Counted:
        reads = 0

        def read_bytes(self):
            Counted.reads += 1
            return paths[0].read_bytes()

    monkeypatch.setattr("hrl_jax.inference.model.Model.batch_size", lambda self, images: 4)
    next(hrl_jax.load(model, model).stream([Counted()] * 100_000))
    assert 0 < Counted.reads < 300


def test_the_official_scorer_accepts_a_submission(tmp_path):
    python = os.environ.get("HRL_ISIC_PYTHON")
    if not python:
        pytest.skip("set HRL_ISIC_PYTHON to a Python that has isic-challenge-scoring")
    classes = ("akiec", "bcc", "bkl", "df", "mel", "nv", "vasc")
    model = save_model(tmp_path / "model", fine_tuned(classes=7), classes=classes)
    paths, out = save_pictures(tmp_path / "images", 7), tmp_path / "out.csv"
    predict(model, paths[0].parent, f"--out={out}", "--submission=isic2018")
    header = ["image", "MEL", "NV", "BCC", "AKIEC", "BKL", "DF", "VASC"]
    write_table(
        tmp_path / "truth.csv", header, zip([p.stem for p in paths], *np.eye(7), strict=True)
    )
    subprocess.run([python, "-c", OFFICIAL, tmp_path / "truth.csv", out], check=True)
    expected = hrl_jax.load(model).predict(pictures(7))[:, classes.index("mel")]
    np.testing.assert_allclose(read(out)[2][:, 0], expected, rtol=1e-6)
