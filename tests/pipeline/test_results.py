import csv
import json
from xml.etree import ElementTree

import pytest
from sklearn import metrics as oracle

from hrl_jax.pipeline.evaluate import evaluate
from hrl_jax.pipeline.results import summarise
from tests.browser import ask
from tests.invented_runs import invent_catalog, invent_run

AWKWARD = ("<script>alert(1)</script>", "=1+1", "$\\frac{a$ & 50%", "_黒色腫")
PREFIX = '"><u>patient'


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return invent_run(tmp_path_factory.mktemp("run"), invent_catalog(AWKWARD, prefix=PREFIX))


def read(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.reader(file))


def test_metrics_are_those_of_the_written_predictions(run):
    (_, *rows), (_, *split) = read(run / "predictions" / "test.csv"), read(run / "split.csv")
    labels = {row[0]: AWKWARD.index(row[1].lstrip("'")) for row in split if row[3] == "test"}
    assert [row[0] for row in rows] == list(labels)
    probabilities = [list(map(float, row[1:])) for row in rows]
    expected = oracle.roc_auc_score(list(labels.values()), probabilities, multi_class="ovr")
    assert json.loads((run / "metrics.json").read_bytes())["test"]["mean_auc"] == pytest.approx(
        expected
    )


def test_class_names_stay_text_in_tables_and_figures(run):
    assert read(run / "predictions" / "test.csv")[0][2] == "'=1+1"
    assert set(evaluate(run / "predictions" / "test.csv")["classes"]) == set(AWKWARD)
    for name in ("confusion", "roc"):
        words = "".join(ElementTree.parse(run / "figures" / f"{name}.svg").getroot().itertext())
        assert all(label[:20] in words for label in AWKWARD)


def test_the_shareable_report_has_no_image_and_no_id(run):
    private, shareable = (
        (run / n).read_text("utf-8") for n in ("report.html", "report-shareable.html")
    )
    for secret in ("image/jpeg", "patient0"):
        assert secret in private
        assert secret not in shareable
    assert "Balanced accuracy" in shareable


def test_the_report_shows_on_a_phone_with_every_picture_and_no_markup_from_names(run, tmp_path):
    question = """{
        text: document.body.innerText,
        injected: document.querySelectorAll("script, u").length,
        pictures: [...document.images].map(i => i.naturalWidth > 0 && i.src.startsWith("data:")),
        links: [...document.links].map(a => !!document.getElementById(a.hash.slice(1))),
        overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
    }"""
    page = ask(run / "report.html", question, tmp_path, width=375)
    assert (page["injected"], page["overflow"]) == (0, 0)
    assert len(page["pictures"]) > 40
    assert all(page["pictures"] + page["links"])
    assert all(name in page["text"] for name in (*AWKWARD, PREFIX, "hrl train --data=invented"))
    scores = json.loads((run / "metrics.json").read_bytes())["test"]
    assert f"{scores['balanced_accuracy']:.3f}" in page["text"][:300]


def test_a_leaky_run_without_test_set_or_epochs_says_so(tmp_path):
    invent_run(tmp_path, invent_catalog(), epochs=0, fractions=(0.8, 0.2, 0), leaks="keep")
    metrics, page = (
        json.loads((tmp_path / "metrics.json").read_bytes()),
        (tmp_path / "report.html").read_text("utf-8"),
    )
    assert "test" not in metrics
    assert metrics["leaky"]
    assert "Leaky" in summarise(metrics, tmp_path)
    assert "Leaky" in page
    assert "has no test set" in page
    assert "Learning curves" not in page


def test_the_report_stays_under_5_mb_with_many_classes(tmp_path):
    invent_run(tmp_path, invent_catalog([f"class {index}" for index in range(40)], 560))
    assert (tmp_path / "report.html").stat().st_size < 5e6
