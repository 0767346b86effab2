from collections import Counter
from dataclasses import replace

import numpy as np

from hrl_jax.data.balancing import BalancedSampler
from hrl_jax.data.folds import make_folds, pooled
from tests.invented_runs import invent_catalog

NO_LINKS = np.zeros((0, 2), int)


def test_every_image_is_tested_once_by_a_model_that_never_met_its_lesion():
    folds = make_folds(pooled(invent_catalog(), NO_LINKS, "drop"), 5, 0, (0.7, 0.15, 0.15))
    assert sorted(np.concatenate([folds.places(k, "test") for k in range(5)])) == list(range(360))
    for fold in range(5):
        places = [folds.places(fold, name) for name in ("train", "validation", "test")]
        lesions = [set(folds.whole.catalog.groups[own]) for own in places]
        assert sum(map(len, lesions)) == len(set.union(*lesions)) == 180
        assert set(folds.of_image[places[2]]) == {fold} and 45 < len(places[1]) < 56


def test_a_given_test_set_and_its_lesions_stay_out_of_every_fold():
    splits = np.array(["test"] * 61 + ["validation"] * 39 + ["train"] * 260)
    pool = pooled(replace(invent_catalog(), splits=splits), NO_LINKS, "drop")
    folds = make_folds(pool, 3, 0, (0.7, 0.15, 0.15))
    assert folds.has_own_test and list(folds.whole.dropped) == ["case0061"]
    assert all(split.rows.tolist() == list(range(62, 360)) for split in folds.splits)


def test_balanced_epochs_have_equal_classes_and_leave_no_image_out_for_long():
    labels = np.array([0] * 50 + [1] * 8 + [2] * 2)
    sampler = BalancedSampler(60, labels=labels)
    epochs = [list(sampler.epoch(number)) for number in (1, 2, 3)]
    assert all(Counter(labels[rows]) == {0: 20, 1: 20, 2: 20} for rows in epochs)
    assert len(sampler) == 60 and set(np.concatenate(epochs)) == set(range(60))
    confused = BalancedSampler(60, [58], labels=labels)
    counts = Counter(confused.epoch(1))
    assert (counts[58], counts[59]) == (14, 7)
