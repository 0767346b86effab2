import csv
import json
import os
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from sklearn import metrics as oracle

from hrl_jax.cli.main import main
from hrl_jax.data.tables import write_table
from hrl_jax.errors import UserError
from hrl_jax.pipeline.evaluate import evaluate
from hrl_jax.pipeline.predictions import write_predictions
from tests.invented_runs import (
    CLASSES,
    invent_catalog,
    invent_probabilities,
    invent_run,
    write_labels,
)

CATALOG = invent_catalog()
PROBABILITIES = invent_probabilities(CATALOG)
OFFICIAL = """
import json, pathlib, sys
from isic_challenge_scoring import ClassificationMetric, ClassificationScore
files = map(pathlib.Path, sys.argv[1:])
score = ClassificationScore.from_file(*files, ClassificationMetric.BALANCED_ACCURACY)
print(json.dumps(score.to_dict(rocs=False)))
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return invent_run(tmp_path_factory.mktemp("run"), CATALOG, epochs=0)


@pytest.fixture
def labels(tmp_path):
    return write_labels(tmp_path / "labels.csv", CATALOG)


@pytest.fixture
def predict(tmp_path):
    def write(ids=CATALOG.ids, values=PROBABILITIES, classes=CLASSES, name="predictions.csv"):
        write_predictions(tmp_path / name, classes, zip(ids, values, strict=True))
        return tmp_path / name

    return write


def splits_of(run):
    with (run / "split.csv").open() as file:
        return np.array([row["split"] for row in csv.DictReader(file)])


def test_scores_agree_with_the_official_isic_scorer(tmp_path, predict):
    python = os.environ.get("HRL_ISIC_PYTHON")
    if not python:
        pytest.skip("set HRL_ISIC_PYTHON to a Python that has isic-challenge-scoring")
    classes = ["MEL", "NV", "BCC", "AKIEC", "BKL", "DF", "VASC"]
    catalog = invent_catalog(classes, 500)
    ids = [f"ISIC_{35000 + row:07}" for row in range(500)]  # With the withdrawn ISIC_0035068.
    weights = np.random.default_rng(0).choice([0.0, 1.0, 1.0, 2.5], 500)
    weights[68] = 1
    truth = tmp_path / "truth.csv"
    rows = zip(ids, *np.eye(7)[catalog.labels].T, weights, weights, strict=True)
    write_table(truth, ["image", *classes, "score_weight", "validation_weight"], rows)
    values = invent_probabilities(catalog).round(1)  # Ties, and values of exactly 0.5.
    values[:, -1] /= 4  # A class that never passes 0.5.
    file = predict(ids, values, classes)

    official = json.loads(subprocess.check_output([python, "-c", OFFICIAL, truth, file]))
    ours = evaluate(file, truth)
    assert ours["ties"] > 0
    assert ours["balanced_accuracy"] == pytest.approx(official["overall"], abs=1e-9)
    assert ours["mean_auc"] == pytest.approx(official["macro_average"]["auc"], abs=1e-9)
    assert ours["isic"]["macro_average"] == pytest.approx(official["macro_average"], abs=1e-9)
    for name, by_class in official["per_category"].items():
        assert ours["isic"]["per_category"][name] == pytest.approx(by_class, abs=1e-9)


def test_rows_and_classes_are_matched_by_name(labels, predict):
    clean = evaluate(predict(), labels)
    assert clean["accuracy"] == pytest.approx((PROBABILITIES.argmax(1) == CATALOG.labels).mean())
    ids = [f"images\\{name}.JPG" for name in CATALOG.ids[::-1]]
    other = predict(ids, PROBABILITIES[::-1, ::-1], ["NV", "Melanoma", "BCC"])
    text = other.read_text().replace("\n", ",remark\n")
    other.write_text(text.replace(",", ";").replace(";0.", ";0,"), "utf-8-sig")
    assert evaluate(other, labels) == clean


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ids": CATALOG.ids[1:], "values": PROBABILITIES[1:]}, "no row for case0000"),
        ({"ids": ["stray", *CATALOG.ids[1:]]}, "a row too many for stray"),
        ({"ids": ["case0001", *CATALOG.ids[1:]]}, "more than one row for case0001"),
        ({"classes": ["bcc", "mel", "scc"]}, "no column for class nv, and .* no class: scc"),
        ({"values": PROBABILITIES * 4}, "between 0 and 1"),
        ({"values": PROBABILITIES * np.nan}, "not a number"),
    ],
)
def test_a_faulty_file_is_refused_by_name(labels, predict, change, message):
    with pytest.raises(UserError, match=message):
        evaluate(predict(**change), labels)


@pytest.mark.parametrize("split", ["test", "validation"])
def test_a_runs_own_file_gives_its_metrics(run, labels, split, tmp_path, capsys):
    file, out = run / "predictions" / f"{split}.csv", tmp_path / "scores.json"
    main(["evaluate", f"--predictions={file}", f"--data={labels}", f"--out={out}"])
    scores, expected = (
        json.loads(out.read_text()),
        json.loads((run / "metrics.json").read_text())[split],
    )
    assert scores.pop("notes")[: len(expected["notes"])] == expected.pop("notes")
    assert scores == expected
    assert f"{expected['balanced_accuracy']:.3f}" in capsys.readouterr().out
    assert evaluate(file)["intervals"] == expected["intervals"]


def test_scores_never_replace_a_runs_own_files(run):
    with pytest.raises(SystemExit, match="is part of the run"):
        main(["evaluate", f"--predictions={run}/predictions/test.csv", f"--out={run}/metrics.json"])


def test_images_that_the_model_has_seen_are_left_out_or_marked(run, labels, predict):
    splits = splits_of(run)
    scores = evaluate(predict(), labels, run=run)
    assert (scores["images"], scores["leaky"]) == ((splits == "test").sum(), False)
    assert f"{(splits == 'train').sum()} train" in scores["notes"][-1]
    assert evaluate(predict(), labels, run=run, split="all")["leaky"]
    trained = write_labels(labels, CATALOG.take(np.flatnonzero(splits == "train")))
    file = predict(CATALOG.ids[splits == "train"], PROBABILITIES[splits == "train"])
    with pytest.raises(UserError, match="trained or validated on every image"):
        evaluate(file, trained, run=run)


def test_a_renamed_training_image_and_its_lesion_are_left_out(run, tmp_path, predict):
    outside = invent_catalog(images=12, prefix="new")
    for name in outside.ids:
        (tmp_path / f"{name}.jpg").write_text(name)
    (tmp_path / "new0000.jpg").write_text(CATALOG.ids[splits_of(run) == "train"][0])
    table = write_labels(tmp_path / "outside.csv", outside)
    assert evaluate(predict(outside.ids, PROBABILITIES[:12]), table, run=run)["images"] == 10


def test_a_shrunk_or_augmented_copy_of_an_isic_training_image_is_left_out(tmp_path, predict):
    names = [f"ISIC_000{row:04}_downsampled" for row in range(len(CATALOG))]
    run = invent_run(tmp_path / "run", replace(CATALOG, ids=np.array(names)), epochs=0)
    trained = [name[:12] for name in np.array(names)[splits_of(run) == "train"]]
    outside = invent_catalog(images=12, prefix="new")
    ids = [trained[0], "new0001", f"aug_{trained[5]}_2", *outside.ids[3:]]
    table = write_labels(tmp_path / "outside.csv", replace(outside, ids=np.array(ids)))
    assert evaluate(predict(ids, PROBABILITIES[:12]), table, run=run)["images"] == 8


def test_ids_match_after_a_spreadsheet_has_dropped_their_zeros(tmp_path, predict):
    catalog = invent_catalog(images=12, prefix="")
    file = predict([str(row) for row in range(11, -1, -1)], np.eye(3)[catalog.labels[::-1]])
    assert evaluate(file, write_labels(tmp_path / "zeros.csv", catalog))["accuracy"] == 1


def test_thresholds_come_from_validation_alone(run, labels, predict):
    splits = splits_of(run)
    melanoma, values = CATALOG.labels == 1, PROBABILITIES[:, 1]
    _, true, cuts = oracle.roc_curve(
        melanoma[splits == "validation"], values[splits == "validation"], drop_intermediate=False
    )
    threshold = cuts[np.argmax(true >= 0.8)]
    test, validation = (
        predict(CATALOG.ids[splits == name], PROBABILITIES[splits == name], name=f"{name}.csv")
        for name in ("test", "validation")
    )
    for row in (
        evaluate(test, labels, run=run, sensitivity=0.8)["per_class"]["mel"],
        evaluate(test, run / "split.csv", validation=validation, sensitivity=0.8)["per_class"][
            "mel"
        ],
    ):
        assert row["threshold"] == pytest.approx(threshold)
        negatives = values[(splits == "test") & ~melanoma]
        assert row["specificity_at_threshold"] == pytest.approx((negatives < threshold).mean())
    with pytest.raises(UserError, match="other images than those scored"):
        evaluate(test, run / "split.csv", validation=test)


def test_subgroups_are_scored_on_their_own_images(labels, predict):
    subgroups = evaluate(predict(), labels)["subgroups"]
    right = PROBABILITIES.argmax(axis=1) == CATALOG.labels
    age, sex = CATALOG.attributes["age"].astype(int), CATALOG.attributes["sex"]
    assert subgroups["sex"]["unknown"]["accuracy"] == pytest.approx(right[sex == ""].mean())
    band = (age >= 30) & (age < 45)
    assert subgroups["age"]["30 to 44"]["accuracy"] == pytest.approx(right[band].mean())


def test_a_class_that_the_data_lacks_is_undefined(run, tmp_path, predict):
    outside = invent_catalog(images=24, prefix="new")
    outside = outside.take(np.flatnonzero(outside.labels > 0))
    table = write_labels(tmp_path / "outside.csv", outside)
    scores = evaluate(predict(outside.ids, PROBABILITIES[:16]), table, run=run)
    assert scores["classes_in_means"] == ["mel", "nv"]
    assert scores["per_class"]["bcc"]["auc"] is None
    assert "No image is of class bcc" in scores["notes"][0]


def test_merged_classes_add_their_probabilities(labels, predict):
    scores = evaluate(predict(), labels, classes="cancer=bcc+mel,nv")
    expected = oracle.roc_auc_score(CATALOG.labels < 2, PROBABILITIES[:, :2].sum(axis=1))
    assert scores["per_class"]["cancer"]["auc"] == pytest.approx(expected)


def test_isic_2017_and_2020_submissions_are_read(tmp_path, predict):
    columns = ["melanoma", "seborrheic_keratosis"]
    truth = np.eye(3)[CATALOG.labels, :2]
    write_table(
        tmp_path / "2017.csv", ["image_id", *columns], zip(CATALOG.ids, *truth.T, strict=True)
    )
    scores = evaluate(predict(values=PROBABILITIES[:, :2], classes=columns), tmp_path / "2017.csv")
    expected = oracle.roc_auc_score(truth, PROBABILITIES[:, :2])
    assert scores["isic2017_mean_auc"] == pytest.approx(expected)

    binary = replace(CATALOG, classes=("0", "1"), labels=(CATALOG.labels == 0).astype(int))
    file = predict(values=PROBABILITIES[:, :1], classes=["target"])
    scores = evaluate(file, write_labels(tmp_path / "2020.csv", binary))
    assert scores["mean_auc"] == pytest.approx(
        oracle.roc_auc_score(truth[:, 0], PROBABILITIES[:, 0])
    )
