import csv
from collections import Counter

import numpy as np
import pytest

from hrl_jax.data.options import ReadOptions
from hrl_jax.data.sources import read_catalog
from hrl_jax.data.taxonomy import at_level, coarser_levels, partition
from hrl_jax.data.taxonomy_sources import find_tree
from hrl_jax.errors import UserError

TREE = (("a", "x", "1"), ("a", "x", "2"), ("a", "x"), ("a", "y"), ("b", "z"), ("b", "w"))


def groups(merger):
    return {
        name: np.flatnonzero(merger.of_class == i).tolist() for i, name in enumerate(merger.names)
    }


def test_small_nodes_are_merged_and_an_inner_nodes_own_images_are_kept():
    counts = np.array([30, 5, 2, 50, 4, 6])
    assert groups(partition(TREE, counts, 37)) == {"x": [0, 1, 2], "y": [3], "b": [4, 5]}
    assert groups(partition(TREE, counts, 36)) == {
        "1": [0],
        "2": [1],
        "x": [2],
        "y": [3],
        "b": [4, 5],
    }
    assert groups(partition(TREE[:4], counts[:4], 1000)) == {"x": [0, 1, 2], "y": [3]}
    shares = partition(TREE, counts, 37).shares(counts)
    np.testing.assert_allclose(shares[2], [0, 0, 0, 0, 0.4, 0.6])


def test_a_level_sums_its_descendants_and_tells_namesakes_apart():
    assert (np.arange(6) @ at_level(TREE, 1).matrix).tolist() == [6, 9]
    assert [level for level, _ in coarser_levels(TREE)] == [1, 2]
    assert at_level((("a", "other", "1"), ("b", "other", "2")), 2).names == (
        "a > other",
        "b > other",
    )
    with pytest.raises(UserError, match="levels 1 to 3"):
        at_level(TREE, 4)


def test_the_built_in_tree_knows_isics_spellings():
    classes = ("AKIEC", "bcc", "BKL", "df", "Melanoma", "nv", "vasc", "seborrheic_keratosis", "SCC")
    top = at_level(find_tree("isic", classes), 1)
    assert groups(top) == {"benign": [2, 3, 5, 6, 7], "malignant": [0, 1, 4, 8]}
    assert find_tree("auto", ("mel", "wart"))[1] == ("wart",)
    with pytest.raises(UserError, match="has no class wart"):
        find_tree("isic", ("mel", "wart"))


@pytest.mark.parametrize(
    "text",
    [
        "top,middle,label,images\nbenign,mole,NV,5\nBenign,wart,,2\nmalignant,mel,,1\n",
        "label,middle,top\nnv,mole,benign\n,wart,benign\n,mel,malignant\nblue,mole,benign\n,bcc,malignant",
        "name;parent\nbenign;\nmole;benign\nnv;mole\nwart;benign\nmelanoma;malignant\n",
    ],
)
def test_a_users_table_is_read_in_each_layout(tmp_path, text):
    (tmp_path / "tree.csv").write_text(text)
    found = find_tree(str(tmp_path / "tree.csv"), ("mel", "nevus", "wart"))
    assert found == (("malignant", "mel"), ("benign", "mole", "nevus"), ("benign", "wart"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,parent\nmel,a\na,b\nb,a\n", "its own ancestor"),
        ("name,parent\nmel,a\nmel,b\n", "two parents"),
        ("top,label\na,mel\nb,mel\nb,x\n", "mel twice"),
        ("label\nmel\n", "is no taxonomy"),
    ],
)
def test_a_table_that_is_no_tree_is_refused(tmp_path, text, message):
    (tmp_path / "tree.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        find_tree(str(tmp_path / "tree.csv"), ("mel",))


def test_fitzpatrick17k_is_cut_at_the_highest_nodes_that_fit(real_data):
    path = real_data / "tables/fitzpatrick17k_taxonomy.csv"
    with path.open() as file:
        rows = list(csv.DictReader(file))
    tree = find_tree(str(path), [row["label"] for row in rows])
    merger = partition(tree, np.array([int(row["images"]) for row in rows]), 1000)
    sizes = Counter()
    for row in rows:
        sizes[row["nine_partition_label"]] += int(row["images"])
    middle = [row["nine_partition_label"] for row in rows]
    expected = [m if sizes[m] <= 1000 else r["label"] for m, r in zip(middle, rows, strict=True)]
    assert [merger.names[index] for index in merger.of_class] == expected
    assert 9 < len(merger.names) < len(rows) == 114


def test_an_archive_export_keeps_images_that_stop_at_an_inner_node(real_data):
    path = real_data / "tables/isic_archive_export_2024-10_metadata.csv"
    catalog = read_catalog(path, ReadOptions(taxonomy="isic"), need_images=False)
    tree, counts = find_tree("isic", catalog.classes, catalog.lineages), np.bincount(catalog.labels)
    with path.open() as file:
        rows = list(csv.DictReader(file))
    assert len(catalog) == len(rows) and counts[catalog.classes.index("Nevus")] == 21
    for level in (1, 2):
        merger = at_level(tree, level)
        found = dict(zip(merger.names, counts @ merger.matrix, strict=True))
        assert found == Counter(row[f"diagnosis_{level}"] for row in rows)
    merged = partition(tree, counts, 25)
    sizes = dict(zip(merged.names, counts @ merged.matrix, strict=True))
    assert (sizes["Nevus"], sizes["Malignant"], sum(sizes.values())) == (21, 21, 100)
    # A model of HAM10000's classes meets such an export at the top of the two trees.
    assert find_tree("isic", ("nv", "mel"), catalog.lineages) == find_tree("isic", ("nv", "mel"))
