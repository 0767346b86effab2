import importlib.util
import json
import re
import subprocess
import sys

import numpy as np
import pytest

import hrl_jax
from hrl_jax.cli.main import main
from tests.inference.tiny_models import closed_form, fine_tuned, save_model, save_pictures
from tests.invented_runs import invent_catalog, invent_run

ALONE = """
import json, os, sys
from PIL import Image
sys.modules["hrl_jax"] = None  # Importing it is now an error.
results = []
for folder, code, paths in json.loads(sys.argv[1]):
    os.chdir(folder)
    scope = {"images": [Image.open(path) for path in paths]}
    exec(code, scope)
    results.append(scope["probabilities"].tolist())
print(json.dumps(results))
"""


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    """Each export's folder, and the probabilities that the model itself gives."""
    root = tmp_path_factory.mktemp("exports")
    paths = save_pictures(root / "images", 3)
    invent_run(save_model(root / "run" / "model").parent, invent_catalog(), epochs=0)
    save_model(root / "pair", fine_tuned(1), fine_tuned(2), test_time_augmentation=True)
    save_model(root / "mixed", closed_form(), fine_tuned())
    found = {}
    for name in ("run", "pair", "mixed"):
        main(["export", f"--model={root / name}", f"--out={root / name}.out"])
        found[name] = root / f"{name}.out", hrl_jax.load(root / name).predict(paths)
    return found, list(map(str, paths))


def check_alone(exports, block, jobs):
    """Runs the card's own code, in a Python that cannot import this package."""
    found, paths = exports
    work = []
    for name, count in jobs:
        card = (found[name][0] / "README.md").read_text("utf-8")
        code = re.findall("```python\n(.*?)```", card, re.DOTALL)[block]
        work.append([str(found[name][0]), code, paths[:count]])
    results = json.loads(subprocess.check_output([sys.executable, "-c", ALONE, json.dumps(work)]))
    for (name, count), result in zip(jobs, results, strict=True):
        np.testing.assert_allclose(result, found[name][1][:count], atol=1e-5)


def test_stablehlo_gives_the_same_probabilities_at_any_batch_size(exports):
    check_alone(exports, 0, [("run", 1), ("run", 3), ("pair", 2), ("mixed", 3)])


def test_timm_gives_the_same_probabilities(exports):
    if not importlib.util.find_spec("timm"):
        pytest.skip("needs timm")
    check_alone(exports, 1, [("run", 3), ("pair", 3)])


def test_the_card_has_data_scores_and_the_warning_but_no_id(exports):
    folder = exports[0]["run"][0]
    card = (folder / "README.md").read_text("utf-8")
    scores = json.loads((folder.parent / "run" / "metrics.json").read_bytes())["test"]
    for fact in ("not a medical device", "Data: invented", "Licence", f"{scores['mean_auc']:.3f}"):
        assert fact in card
    assert "case0" not in card


def test_a_folder_in_use_is_left_alone(exports):
    root = exports[0]["run"][0].parent
    with pytest.raises(SystemExit, match="exists already"):
        main(["export", f"--model={root}/run", f"--out={root}/images"])
    assert len(list((root / "images").iterdir())) == 3
