import json
import shutil

import pytest

from hrl_jax.cli.main import main
from hrl_jax.errors import UserError
from hrl_jax.pipeline.compare import compare
from tests.invented_runs import invent_catalog, invent_run


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    skills = {"weak": 0.5, "50%_[b|c]&<i>\\input{x}": 2.5}
    return [invent_run(folder / name, invent_catalog(), skill, 0) for name, skill in skills.items()]


def test_a_gain_is_told_from_noise(runs):
    weak, strong = runs
    first, second, same = compare(weak, strong, weak / "predictions" / "test.csv")["runs"]
    own = [json.loads((run / "metrics.json").read_text())["test"] for run in runs]
    paired = second["differences"]["mean_auc"]
    assert paired["difference"] == pytest.approx(own[1]["mean_auc"] - own[0]["mean_auc"])
    assert paired["interval"][0] > 0
    assert not paired["within_noise"]
    assert same["differences"]["mean_auc"]["within_noise"]
    assert first["intervals"]["mean_auc"] == own[0]["intervals"]["mean_auc"]


def test_names_stay_text_in_markdown_and_latex(runs, tmp_path, capsys):
    main(["compare", *map(str, runs), f"--out={tmp_path}/t.md", f"--out={tmp_path}/t.tex"])
    assert "better" in capsys.readouterr().out
    assert r"| 50%\_\[b\|c\]\&\<i\>\\input{x} |" in (tmp_path / "t.md").read_text()
    latex = (tmp_path / "t.tex").read_text()
    assert (
        r"50\%\_{[}b\textbar{}c{]}\&\textless{}i\textgreater{}\textbackslash{}input\{x\}" in latex
    )
    assert latex.isascii()


def test_runs_with_another_split_are_refused(runs, tmp_path):
    other = invent_run(tmp_path, invent_catalog(), epochs=0, seed=1)
    with pytest.raises(UserError, match="scored on different test images"):
        compare(runs[0], other)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [(",test,", ",test,0", "under the same names"), (",bcc,", ",nv,", "different labels")],
)
def test_other_files_or_labels_under_the_same_names_are_refused(runs, tmp_path, old, new, message):
    table = shutil.copytree(runs[0], tmp_path / "other") / "split.csv"
    table.write_text(table.read_text().replace(old, new))
    with pytest.raises(UserError, match=message):
        compare(runs[0], table.parent)
