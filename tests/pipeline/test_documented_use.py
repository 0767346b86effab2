"""The examples in the pages on scores and on using a model."""

import re
import shlex
from pathlib import Path

import pytest

from hrl_jax.cli.main import main
from hrl_jax.pipeline.predictions import write_predictions
from tests.inference.tiny_models import fine_tuned, save_model, save_pictures
from tests.invented_runs import invent_catalog, invent_probabilities, invent_run, write_labels

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root, catalog = tmp_path_factory.mktemp("examples"), invent_catalog()
    for index, name in enumerate(("first", "second")):
        run = save_model(root / "runs" / name / "model", fine_tuned(index)).parent
        invent_run(run, catalog, skill=1 + index, epochs=0)
    save_pictures(root / "new_images", 4)
    write_labels(root / "labels.csv", catalog)
    rows = zip(catalog.ids, invent_probabilities(catalog), strict=True)
    write_predictions(root / "other_tool.csv", catalog.classes, rows)
    return root


@pytest.mark.parametrize(
    ("page", "written"),
    [
        ("scores.md", ["scores.json", "table.md", "table.tex"]),
        ("using-a-model.md", ["predictions.csv", "overlays", "overlay.png", "shipped/README.md"]),
    ],
)
def test_the_examples_run(folder, monkeypatch, page, written):
    monkeypatch.chdir(folder)
    for language, code in re.findall(
        "(?s)```(sh|python)\n(.*?)```", (DOCS / page).read_text("utf-8")
    ):
        if language == "python":
            exec(code, {})
        else:
            for line in code.splitlines():
                main(shlex.split(line)[1:])
    assert all((folder / name).exists() for name in written)
