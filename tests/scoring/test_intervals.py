import numpy as np
import pytest
from scipy import stats

from experiments.intervals import coverage, simulate
from hrl_jax.scoring.intervals import intervals, paired_differences


def test_intervals_cover_the_truth_where_resampling_images_does_not():
    rates = coverage("small", trials=300, resamples=100)["coverage"]
    for name in ("balanced_accuracy", "mean_auc", "accuracy"):
        assert 0.91 < rates[name] < 0.985
        assert 0.91 < rates[f"{name}, paired difference"] < 0.985
        assert rates[f"{name}, resampling images"] < rates[name] - 0.03


def test_copies_of_an_image_do_not_narrow_an_interval():
    labels, (model, _), groups = simulate(np.random.default_rng(0), 80, (1, 1), 1.0)
    once = intervals(labels, model, "ab", groups)
    rows = np.repeat(np.arange(len(labels)), 5)
    copied = intervals(labels[rows], model[rows], "ab", groups[rows])
    assert copied["mean_auc"] == pytest.approx(once["mean_auc"])


@pytest.mark.parametrize(("right", "images"), [(10, 10), (0, 10), (150, 200)])
def test_sensitivity_on_independent_images_has_wilsons_interval(right, images):
    labels = np.repeat([0, 1], images)
    called = np.where(np.arange(2 * images) < right, 0, 1)
    bounds = intervals(labels, np.eye(2)[called], "ab", np.arange(2 * images))
    expected = stats.binomtest(right, images).proportion_ci(method="wilson")
    assert bounds["per_class"]["a"]["sensitivity"] == pytest.approx(list(expected), abs=0.004)


def test_pairing_shows_a_small_steady_gain_that_the_intervals_hide():
    labels, (model, _), groups = simulate(np.random.default_rng(0), 300, (1, 1), 1.0)
    better = model + 0.01 * np.eye(2)[labels]
    gain, same = paired_differences(labels, [model, better, model], "ab", groups)
    low, high = intervals(labels, model, "ab", groups)["mean_auc"]
    assert 0 < gain["mean_auc"]["interval"][0] < gain["mean_auc"]["difference"] < (high - low) / 4
    assert not gain["mean_auc"]["within_noise"]
    assert same["mean_auc"]["within_noise"]
