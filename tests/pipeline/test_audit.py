import csv
import json
import shutil

import pytest
from PIL import ImageFilter, ImageOps

import hrl_jax
from hrl_jax.cli.main import main
from hrl_jax.data.options import ReadOptions
from hrl_jax.data.sources import read_catalog
from hrl_jax.errors import UserError
from hrl_jax.pipeline.dataset import load_dataset
from tests.browser import ask
from tests.drawn_skin import save, skin

PALE, DARK = "=pale", "<b>dark"  # Names that a spreadsheet or a browser would act on.
PIGMENTS = {PALE: (190, 140, 110), DARK: (60, 40, 40)}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A given split with one leak, one conflict, one identical file and one blurry image."""
    folder = tmp_path_factory.mktemp("source")
    images = {}
    for number in range(28):
        split, label = "train" if number < 22 else "test", (PALE, DARK)[number % 2]
        images[number] = skin(number, pigment=PIGMENTS[label])
        save(images[number], folder / split / label / f"{number}.jpg")
    save(ImageOps.mirror(images[22]), folder / "train" / PALE / "leak.jpg")
    save(images[1].rotate(180), folder / "train" / PALE / "conflict.jpg")
    shutil.copy(folder / "train" / DARK / "1.jpg", folder / "train" / DARK / "twin.jpg")
    save(images[2].filter(ImageFilter.GaussianBlur(9)), folder / "train" / PALE / "2.jpg")
    return folder


@pytest.fixture(scope="module")
def audited(source, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("audit")
    hrl_jax.audit(source, workdir, weights="random")
    return workdir


def rows(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def stem(image):
    return image.rpartition("/")[2].removesuffix(".jpg")


def test_duplicates_are_listed_with_their_conflicts(audited):
    found = {
        frozenset(map(stem, (row["image_a"], row["image_b"]))): (
            row["evidence"],
            row["conflicting"],
        )
        for row in rows(audited / "duplicates.csv")
    }
    assert found == {
        frozenset({"22", "leak"}): ("copy", "0"),
        frozenset({"1", "twin"}): ("identical", "0"),
        frozenset({"1", "conflict"}): ("copy", "1"),
        frozenset({"twin", "conflict"}): ("indirect", "1"),
    }


def test_the_leak_across_the_given_split_is_named(audited):
    [leak] = rows(audited / "leaks.csv")
    assert (stem(leak["image"]), stem(leak["relative"])) == ("22", "leak")
    summary = json.loads((audited / "audit.json").read_text())
    assert summary["leaks"] == [{"split": "test", "linked_to": "train", "images": 1, "of": 6}]
    assert summary["groups_by_size"] == {"1": 26, "2": 1, "3": 1}


def test_every_image_is_ranked_and_the_wrong_label_comes_first(audited):
    ranked = rows(audited / "suspect_labels.csv")
    assert len(ranked) == 31
    assert (stem(ranked[0]["image"]), ranked[0]["flagged"]) == ("conflict", "1")
    assert ranked[0]["label"] == f"'{PALE}"


def test_only_the_blurred_image_is_blurry(audited):
    images = rows(audited / "images.csv")
    assert [stem(row["image"]) for row in images if row["blurry"] == "1"] == ["2"]


def test_the_image_table_reads_back_with_its_groups(audited, source):
    catalog = read_catalog(audited / "images.csv", ReadOptions(image_folder=str(source)))
    assert (len(catalog), len(set(catalog.groups))) == (31, 28)


def test_the_page_shows_its_pictures_fits_a_phone_and_keeps_names_as_text(audited, tmp_path):
    question = """[
        [...document.images].map(image => image.naturalWidth),
        document.documentElement.scrollWidth,
        document.body.innerText,
    ]"""
    widths, page_width, text = ask(audited / "report.html", question, tmp_path, width=400)
    assert len(widths) >= 10
    assert all(widths)
    assert page_width <= 400
    assert DARK in text
    assert "The given split leaks" in text


def test_the_command_repeats_an_audit_and_prints_its_counts(audited, source, capsys):
    main(["audit", f"--data={source}", f"--workdir={audited}", "--weights=random"])
    assert "1 of 6 test images have a relative in train" in capsys.readouterr().out


def test_one_class_without_a_split_can_be_audited(source, tmp_path):
    summary = hrl_jax.audit(source / "train", tmp_path, weights="random", classes="all=*")
    assert (summary["duplicate_pairs"], summary["suspect_labels"], summary["leaks"]) == (3, 0, [])


@pytest.mark.parametrize("name", ["config.json", "report.html", "images.csv"])
def test_other_work_in_the_folder_is_never_overwritten(source, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(UserError, match="another --workdir"):
        hrl_jax.audit(source, tmp_path, weights="random")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [(name, "mine")]


def test_the_data_folder_itself_is_refused_as_workdir(source):
    with pytest.raises(UserError, match="taken for labels"):
        hrl_jax.audit(source, source, weights="random")


def test_training_data_loses_the_image_that_leaks_into_the_given_test_set(source):
    dataset = load_dataset(source, ReadOptions(), views=[(32, "crop")])
    assert [stem(image) for image in dataset.split.dropped] == ["leak"]
    assert dataset.stores[32, "crop"].pixels.shape == (31, 32, 32, 3)


def test_no_seed_parts_the_copies_in_a_bare_folder(source):
    for seed in range(8):
        catalog = load_dataset(
            source / "train", ReadOptions(), views=[], split_seed=seed
        ).split.catalog
        split = dict(zip(map(stem, catalog.ids), catalog.splits, strict=True))
        assert split["1"] == split["twin"] == split["conflict"]
