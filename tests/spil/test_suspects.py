import numpy as np
import pytest

from hrl_jax.spil.findings import random_split_leak
from hrl_jax.spil.suspects import rank_labels


@pytest.fixture
def clouds():
    """Three classes that can be told apart, and a rare one that looks just like the first."""
    rng = np.random.default_rng(0)
    labels = np.repeat(np.arange(4), [300, 120, 60, 8])
    features = rng.normal(size=(len(labels), 10)) + 4 * np.eye(10)[labels % 3]
    return features.astype(np.float32), labels, np.arange(len(labels))


def test_changed_labels_come_first_with_the_true_class_suggested(clouds):
    features, true, rows = clouds
    labels, changed = true.copy(), [0, 1, 2, 310, 311, 430]
    labels[changed] = [1, 2, 1, 0, 2, 0]
    suspects = rank_labels(features, labels, rows, rows)
    assert set(changed) <= set(suspects.worst_first[:10])
    assert (suspects.suggested[changed] == true[changed]).all()
    assert suspects.flagged[changed].sum() >= 5
    assert suspects.flagged.sum() <= 8


def test_a_class_too_rare_to_learn_is_not_flagged(clouds):
    features, labels, rows = clouds
    assert not rank_labels(features, labels, rows, rows).flagged[labels == 3].any()


def test_copies_of_a_wrong_label_do_not_vouch_for_each_other(clouds):
    features, labels, rows = clouds
    features[:12], labels[:12], rows[:12] = features[0], 2, 0
    assert rank_labels(features, labels, rows, rows).flagged[:12].all()


def test_of_duplicates_that_disagree_the_odd_one_is_flagged(clouds):
    features, labels, rows = clouds
    features[:3], labels[0], rows[:3] = 2 * np.eye(10)[:2].sum(axis=0), 1, 0
    assert rank_labels(features, labels, rows, rows).flagged[:3].tolist() == [True, False, False]


def test_the_expected_leak_is_that_of_simulated_splits():
    rng = np.random.default_rng(0)
    groups = rng.integers(0, 30_000, 40_000)
    tested = rng.random(len(groups)) < 0.2
    simulated = np.isin(groups[tested], groups[~tested]).mean()
    assert random_split_leak(np.bincount(groups)[groups]) == pytest.approx(simulated, abs=0.015)
