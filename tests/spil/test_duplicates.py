import csv
import shutil
from itertools import combinations

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

from hrl_jax.data.groups import join
from hrl_jax.data.store import open_store
from hrl_jax.spil import duplicates
from hrl_jax.spil.links import (
    COPY,
    MOST_PHOTOGRAPHS,
    SAME_SKIN,
    Links,
    limit_chains,
    link_sittings,
)
from tests.drawn_skin import cluttered, save, skin

CHANGES = [
    ImageOps.mirror,
    ImageOps.flip,
    lambda image: image.rotate(90, expand=True),
    lambda image: image.rotate(90),
    lambda image: image.rotate(37, Image.BILINEAR),
    lambda image: image.rotate(200, Image.BILINEAR, expand=True, fillcolor="white"),
    lambda image: image.resize((100, 100)),
    lambda image: image.resize((800, 600)),
    lambda image: image.crop((50, 30, 200, 150)),
    lambda image: ImageEnhance.Brightness(ImageOps.grayscale(image)).enhance(0.6),
]


def linked_pairs(files):
    """Every two files, by name, that end up in one group."""
    links = duplicates.find_links(open_store(files, *duplicates.VIEW))
    names = [file.stem for file in files]
    groups = zip(names, join(names, links.pairs.tolist()), strict=True)
    return {(a, b) for (a, x), (b, y) in combinations(sorted(groups), 2) if x == y}


@pytest.fixture(scope="module")
def with_copies(tmp_path_factory):
    folder = tmp_path_factory.mktemp("copies")
    for number in range(30):
        save(skin(number), folder / f"{number}.jpg")
    for number, change in enumerate(CHANGES):
        save(change(skin(number)), folder / f"{number}-copy.jpg", quality=60)
    shutil.copy(folder / "29.jpg", folder / "29-copy.jpg")
    return sorted(folder.iterdir())


def test_every_kind_of_copy_is_linked_and_nothing_else(with_copies):
    expected = {(f"{number}", f"{number}-copy") for number in [*range(len(CHANGES)), 29]}
    assert linked_pairs(with_copies) == expected


def test_links_are_cached_by_content_whatever_the_order(with_copies, monkeypatch):
    first = linked_pairs(with_copies)
    monkeypatch.delattr(duplicates, "search")
    assert linked_pairs(with_copies[::-1]) == first


def test_a_replaced_file_is_searched_again(tmp_path):
    files = [save(skin(number), tmp_path / f"{number}.jpg") for number in range(3)]
    assert not linked_pairs(files)
    save(ImageOps.flip(skin(0)), files[2])
    assert linked_pairs(files) == {("0", "2")}


def test_copies_do_not_hide_another_photograph_of_the_lesion(tmp_path):
    photographs = {
        "far": skin(0),
        "near": skin(0).rotate(20, Image.BICUBIC).crop((55, 40, 185, 138)),
    }
    files = [save(skin(number), tmp_path / f"{number}.jpg") for number in range(1, 10)]
    for name, image in photographs.items():
        files += [save(image, tmp_path / f"{name}{q}.jpg", quality=q) for q in range(88, 96)]
    assert len(linked_pairs(files)) == 16 * 15 / 2


def test_copies_that_were_turned_and_then_squashed_to_a_square_are_linked(tmp_path):
    files = []
    for number in range(4):
        image = skin(number, (240, 160))
        for name, view in ((number, image), (f"{number}-copy", image.rotate(80 + 7 * number))):
            files.append(save(view.resize((160, 160)), tmp_path / f"{name}.jpg"))
    assert linked_pairs(files) == {(f"{number}", f"{number}-copy") for number in range(4)}


def test_a_shared_rim_ruler_caption_hair_and_dust_link_nothing(tmp_path):
    files = [save(cluttered(skin(number)), tmp_path / f"{number}.jpg") for number in range(40)]
    files.append(save(ImageOps.mirror(cluttered(skin(0))), tmp_path / "copy.jpg"))
    assert linked_pairs(files) == {("0", "copy")}


@pytest.mark.parametrize("noise", [0, 4])
def test_plain_discs_are_not_taken_for_one_lesion(tmp_path, noise):
    rng, files = np.random.default_rng(0), []
    for number in range(20):
        image = Image.new("RGB", (64, 64), (220, 180, 160))
        ImageDraw.Draw(image).circle(rng.uniform(24, 40, 2).tolist(), 6 + number, "brown")
        pixels = (image + rng.normal(0, noise, (64, 64, 3))).clip(0, 255).astype(np.uint8)
        files.append(save(Image.fromarray(pixels), tmp_path / f"{number}.jpg"))
    assert not linked_pairs(files)


@pytest.mark.parametrize("count", [1, 3])
def test_blank_images_give_no_links(tmp_path, count):
    images = [Image.new("RGB", (1 + 300 * n, 1), (80 * n, 0, 0)) for n in range(count)]
    assert not linked_pairs([save(image, tmp_path / f"{n}.png") for n, image in enumerate(images)])


def test_photographs_taken_together_by_one_camera_are_linked(tmp_path):
    shots = {
        "a": ("X100", "2020:01:31 23:59:50"),
        "b": ("X100", "2020:02:01 00:00:20"),
        "later": ("X100", "2020:02:01 00:10:00"),
        "other": ("D70", "2020:01:31 23:59:55"),
        "unset1": ("D70", "0000:00:00 00:00:00"),
        "unset2": ("D70", "0000:00:00 00:00:00"),
    }
    files = [
        save(skin(seed), tmp_path / f"{name}.jpg", *exif)
        for seed, (name, exif) in enumerate(shots.items())
    ]
    assert linked_pairs(files) == {("a", "b")}


def test_a_stuck_clock_links_nothing():
    assert not len(link_sittings(np.full(30, "X100"), np.full(30, "2000:01:01 00:00:00")))


def chain(evidence, correlations):
    rows = np.arange(len(correlations))
    return Links(np.c_[rows, rows + 1], np.full(len(rows), evidence), rows * 0 + 9, correlations)


def test_a_chain_of_photographs_breaks_at_its_weakest_link(capsys):
    correlations = np.full(MOST_PHOTOGRAPHS + 20, 0.6)
    correlations[30] = 0.3
    kept = limit_chains(chain(SAME_SKIN, correlations), len(correlations) + 1)
    assert set(range(len(correlations))) - set(kept.pairs[:, 0]) == {30}
    assert "weak links were ignored" in capsys.readouterr().err


def test_any_number_of_copies_stay_together():
    assert len(limit_chains(chain(COPY, np.full(500, 0.95)), 501)) == 500


def test_most_of_ham10000s_lesions_are_put_together_again(real_data):
    with (real_data / "ham10000" / "HAM10000_metadata.csv").open() as table:
        rows = sorted((row["lesion_id"], row["image_id"]) for row in csv.DictReader(table))[:400]
    true = {(a, b) for (x, a), (y, b) in combinations(rows, 2) if x == y}
    found = linked_pairs([real_data / "ham10000" / "images" / f"{name}.jpg" for _, name in rows])
    assert len(found & true) >= 0.95 * len(found)
    assert len(found & true) >= 0.8 * len(true)


def test_saved_links_with_any_byte_damaged_are_whole_or_absent(tmp_path):
    path, digests, links = tmp_path / "links.npz", np.array(list("abc")), Links.of([(0, 2)], "copy")
    links.save(path, digests)
    whole = path.read_bytes()
    assert Links.saved(path, digests).pairs.tolist() == [[0, 2]]
    assert Links.saved(path, digests[::-1]) is None
    for place, byte in enumerate(whole):
        path.write_bytes(whole[:place] + bytes([byte ^ 255]) + whole[place + 1 :])
        found = Links.saved(path, digests)
        assert found is None or found.pairs.tolist() == [[0, 2]]
