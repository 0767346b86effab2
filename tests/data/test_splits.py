from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from hrl_jax.data.catalog import SPLITS, Catalog
from hrl_jax.data.splits import assign_folds, assign_splits, describe
from hrl_jax.errors import UserError
from tests.data.builders import splits_of

NO_LINKS = np.zeros((0, 2), int)


def catalog_of(counts, groups=None, splits=None):
    size = sum(counts)
    ids = np.array([f"i{n:05}" for n in range(size)])
    return Catalog(
        layout="invented",
        classes=tuple("abcdef"[: len(counts)]),
        ids=ids,
        files=np.full(size, None),
        labels=np.repeat(np.arange(len(counts)), counts),
        groups=ids if groups is None else np.asarray(groups).astype(str),
        splits=np.array([""] * size if splits is None else splits),
    )


def sizes(split):
    return [int(np.sum(split.catalog.splits == name)) for name in SPLITS]


@pytest.mark.parametrize("seed", range(8))
def test_no_group_or_link_crosses_a_stratified_split_or_fold(seed):
    rng = np.random.default_rng(seed)
    groups, links = rng.integers(0, 1500, 1500), rng.integers(0, 1500, (100, 2))
    catalog = catalog_of([1100, 300, 100], groups)
    split = assign_splits(catalog, links, seed=seed)
    edges = np.concatenate([links, np.stack([np.arange(1500), 1500 + groups], axis=1)])
    graph = coo_array((np.ones(len(edges)), tuple(edges.T)), shape=(3000, 3000))
    truth = connected_components(graph, directed=False)[1][:1500]
    folds = assign_folds(split, 5, seed)
    together = zip(truth, split.catalog.groups, split.catalog.splits, folds, strict=True)
    assert len(set(together)) == len(set(truth)) == len(set(split.catalog.groups))
    for label in range(3):
        own = catalog.labels == label
        shares = [np.mean(split.catalog.splits[own] == name) for name in SPLITS]
        assert shares == pytest.approx([0.7, 0.15, 0.15], abs=0.02)
        assert np.bincount(folds[own]) / own.sum() == pytest.approx([0.2] * 5, abs=0.02)


def test_the_split_follows_the_seed_and_not_the_row_order():
    catalog = catalog_of([60, 40], np.arange(100) // 2)
    shuffled = catalog.take(np.random.default_rng(0).permutation(100))
    first = splits_of(assign_splits(catalog, NO_LINKS, seed=1).catalog)
    assert splits_of(assign_splits(shuffled, NO_LINKS, seed=1).catalog) == first
    assert splits_of(assign_splits(catalog, NO_LINKS, seed=2).catalog) != first


def test_one_more_link_moves_few_images():
    catalog = catalog_of([1500, 500])
    before = assign_splits(catalog, NO_LINKS).catalog.splits
    for link in np.random.default_rng(0).integers(0, 2000, (10, 1, 2)):
        assert np.sum(assign_splits(catalog, link).catalog.splits != before) <= 8


GIVEN = ["train"] * 6 + ["validation"] * 2 + ["test"] * 2
LEAKS = np.array([[0, 8], [1, 0], [12, 16], [7, 9]])


def test_a_leaking_given_split_loses_training_images_only():
    catalog = catalog_of([10, 10], splits=GIVEN * 2)
    split = assign_splits(catalog, LEAKS)
    assert split.dropped == {
        "i00000": "linked to test image i00008",
        "i00001": "linked to test image i00008",
        "i00012": "linked to validation image i00016",
    }
    assert np.array_equal(split.catalog.splits, catalog.splits[split.rows])
    assert sizes(split) == [9, 4, 4]
    assert "i00012" in describe(split)
    assert "Validation and test overlap: 1 validation images" in describe(split)
    assert not split.leaky


def test_keeping_leaks_keeps_a_given_split_and_says_so():
    split = assign_splits(catalog_of([10, 10], splits=GIVEN * 2), LEAKS, leaks="keep")
    assert split.catalog.splits.tolist() == GIVEN * 2
    assert split.leaky
    assert "1 test and 1 validation images are linked to a training image" in describe(split)


def test_keeping_leaks_splits_by_image():
    split = assign_splits(catalog_of([100, 100], np.arange(200) // 50), NO_LINKS, leaks="keep")
    assert sizes(split) == [140, 30, 30]


def test_validation_is_drawn_from_training_where_only_test_is_given():
    catalog = catalog_of([100, 100], splits=(["train"] * 85 + ["test"] * 15) * 2)
    split = assign_splits(catalog, NO_LINKS)
    assert sizes(split) == [140, 30, 30]
    assert np.array_equal(split.catalog.splits == "test", catalog.splits == "test")


def test_rows_marked_train_among_blank_ones_stay_in_training():
    split = assign_splits(catalog_of([40, 40], splits=["train", ""] * 40), NO_LINKS)
    assert set(split.catalog.splits[::2]) == {"train"}
    assert sizes(split) == [56, 12, 12]


def test_a_test_share_of_zero_leaves_no_test_image():
    assert sizes(assign_splits(catalog_of([50, 50]), NO_LINKS, fractions=(0.8, 0.2, 0))) == [
        80,
        20,
        0,
    ]


def test_small_classes_train_first_and_are_named():
    split = assign_splits(catalog_of([34, 3, 2, 1]), NO_LINKS)
    present = [set(split.catalog.splits[split.catalog.labels == label]) for label in range(4)]
    assert present == [set(SPLITS), set(SPLITS), {"train", "test"}, {"train"}]
    assert "no validation images, so no score there covers them: c, d." in describe(split)


def test_a_giant_group_goes_to_training():
    groups = np.where(np.arange(200) % 100 < 60, -1, np.arange(200))
    split = assign_splits(catalog_of([100, 100], groups), NO_LINKS)
    assert sizes(split) == [140, 30, 30]
    assert "One group holds 120" in describe(split)


@pytest.mark.parametrize(
    ("catalog", "options", "message"),
    [
        (catalog_of([20]), {}, "two classes"),
        (
            replace(catalog_of([20, 20], np.arange(40) % 2), grouped_by=("group",)),
            {},
            "--group_columns",
        ),
        (catalog_of([20, 20]), {"fractions": (70, 15, 15)}, "data.split_fractions"),
        (catalog_of([20, 20]), {"leaks": "ignore"}, "drop or keep"),
    ],
)
def test_what_cannot_be_split_is_refused(catalog, options, message):
    with pytest.raises(UserError, match=message):
        assign_splits(catalog, NO_LINKS, **options)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(st.integers(1, 25), min_size=2, max_size=4), st.booleans(), st.data())
def test_any_small_set_is_split_without_a_leak_or_refused(counts, has_given_test, data):
    def each_image(values):
        return data.draw(st.lists(values, min_size=sum(counts), max_size=sum(counts)))

    rows = st.integers(0, sum(counts) - 1)
    groups, links = each_image(st.integers(0, 200)), data.draw(st.lists(st.tuples(rows, rows)))
    splits = each_image(st.sampled_from(["", "", "", "test"])) if has_given_test else None
    catalog = catalog_of(counts, groups, splits)
    try:
        split = assign_splits(catalog, np.array(links, int).reshape(-1, 2))
    except UserError as error:
        assert "two classes" in str(error) or "no images are left" in str(error)
        return
    side = dict(zip(split.rows.tolist(), split.catalog.splits.tolist(), strict=True))
    related = [*links, *((a, b) for a in side for b in side if groups[a] == groups[b])]
    assert all(side[a] == side[b] for a, b in related if a in side and b in side)
    assert sorted([*split.catalog.ids, *split.dropped]) == sorted(catalog.ids)
    assert all(side[row] == "test" for row in np.flatnonzero(catalog.splits == "test"))
    assert set(side.values()) == set(SPLITS)
