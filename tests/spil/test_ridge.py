import tracemalloc

import numpy as np
import pytest
from scipy.special import expit
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from sklearn.utils.estimator_checks import check_estimator

from hrl_jax import SPIL
from hrl_jax.spil.discriminant import as_discriminant
from hrl_jax.spil.ridge import RidgeOptions, fit_ridge
from hrl_jax.spil.selection import most_confusing, squared_errors


def clusters(count=600, inputs=30):
    generator = np.random.default_rng(0)
    labels = generator.choice(3, count, p=[0.7, 0.2, 0.1])
    x = generator.normal(size=(3, inputs))[labels] + generator.normal(size=(count, inputs))
    return np.float32(x * generator.uniform(0.1, 50, inputs) + 20), labels


def with_ones(x):
    return np.column_stack([x, np.ones(len(x))])


def standardised(x):
    x = np.float64(x)
    return with_ones((x - x.mean(0)) / x.std(0))


def test_the_solution_matches_a_float64_solve():
    x, labels = clusters()
    fit = fit_ridge(x, labels, 3, RidgeOptions(hidden=200, ridge=0.5))
    h = with_ones(expit(standardised(x) @ np.float64(fit.network.projection)) - 0.5)
    expected = np.linalg.solve(h.T @ h + 0.5 * np.eye(201), h.T @ np.eye(3)[labels])
    np.testing.assert_allclose(fit.network.output, expected, atol=1e-3 * np.abs(expected).max())
    np.testing.assert_allclose(fit.network(x), h @ expected, atol=1e-4)
    np.testing.assert_allclose(fit.in_sample, h @ expected, atol=1e-3)


def test_held_out_scores_equal_fitting_again_without_those_images():
    x, labels = clusters()
    groups = np.random.default_rng(1).integers(0, 150, len(x))
    fit = fit_ridge(x, labels, 3, RidgeOptions(0, class_weight_power=1, ridge=3.0), groups)
    h, weights = standardised(x), len(x) / 3 / np.bincount(labels)[labels]
    for row in (0, 17, 599):
        for found, kept in (
            (fit.leave_one_out, np.arange(len(x)) != row),
            (fit.leave_group_out, groups != groups[row]),
        ):
            oracle = Ridge(3.0, fit_intercept=False)
            oracle.fit(h[kept], np.eye(3)[labels[kept]], weights[kept])
            np.testing.assert_allclose(found[row], oracle.predict(h[[row]])[0], atol=1e-4)


def test_twins_in_a_group_do_not_talk_the_ridge_down():
    generator = np.random.default_rng(0)
    groups = np.arange(200) // 2
    x, labels = generator.normal(size=(100, 150))[groups], generator.integers(0, 3, 100)[groups]
    options = RidgeOptions(hidden=0)
    by_group, by_image = (fit_ridge(x, labels, 3, options, g).ridge for g in (groups, None))
    assert by_group > 100 * by_image


def test_a_giant_group_and_a_constant_column_are_harmless():
    x, labels = clusters()
    x[:, 0] = 0.1
    fit = fit_ridge(x, labels, 3, RidgeOptions(hidden=0), np.arange(len(x)) // 400)
    x[:, 0] = 1000
    assert np.mean(fit.leave_group_out.argmax(1) == labels) > 0.95
    assert np.mean(fit.network(x).argmax(1) == labels) > 0.95


def test_wrong_labels_are_the_most_confusing():
    x, labels = clusters()
    labels[:6] = (labels[:6] + 1) % 3
    errors = squared_errors(fit_ridge(x, labels, 3, RidgeOptions(hidden=50)), labels)
    assert set(most_confusing(errors, 0.01)) == set(range(6))
    assert len(most_confusing(errors, 0.1)) == 60


def test_the_discriminant_unmasks_a_class_between_two_others():
    labels = np.arange(900) % 3
    x = np.random.default_rng(0).normal(size=(900, 2)) + 4 * labels[:, None]
    fit = fit_ridge(x, labels, 3, RidgeOptions(hidden=0))
    expected = LinearDiscriminantAnalysis().fit(x, labels).predict(x)
    found = as_discriminant(fit, labels, np.full(3, 1 / 3)).network(x).argmax(1)
    assert np.mean(fit.network(x).argmax(1) == expected) < 0.85 < 0.98 < np.mean(found == expected)


def test_the_fit_holds_no_copy_of_the_descriptors():
    x, labels = clusters(30_000, 400)
    fit_ridge(x[:300], labels[:300], 3, RidgeOptions(hidden=50))
    tracemalloc.start()
    fit_ridge(x, labels, 3, RidgeOptions(hidden=50))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 3  # What it holds is three scores for each image, class and λ.


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_the_estimator_passes_scikit_learns_checks():
    rounding = {"check_methods_subset_invariance": "it asks float32 sums to agree to 1e-7"}
    check_estimator(SPIL(hidden=20), expected_failed_checks=rounding)
