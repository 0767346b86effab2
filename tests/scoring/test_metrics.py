import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as oracle

from hrl_jax.scoring.calibration import calibration, fit_temperature, shift_prior, softmax
from hrl_jax.scoring.curves import choose_thresholds, roc_curve
from hrl_jax.scoring.metrics import score


def cases(seed, images=200, classes=4, digits=12):
    random = np.random.default_rng(seed)
    labels = random.permutation(np.arange(images) % classes)
    labels[classes * 2 :: 3] = 0
    logits = 1.5 * np.eye(classes)[labels] + random.normal(size=(images, classes))
    return labels, softmax(logits).round(digits)


@pytest.mark.parametrize("seed", range(4))
def test_weighted_scores_match_scikit_learn(seed):
    labels, probabilities = cases(seed)
    weights = np.random.default_rng(seed).choice([0, 0.5, 1, 3], len(labels))
    pair, options = (labels, probabilities.argmax(axis=1)), {"sample_weight": weights}
    scores = score(labels, probabilities, "abcd", weights)
    expected = {
        "balanced_accuracy": oracle.balanced_accuracy_score(*pair, **options),
        "accuracy": oracle.accuracy_score(*pair, **options),
        "macro_f1": oracle.f1_score(*pair, average="macro", **options),
        "macro_precision": oracle.precision_score(*pair, average="macro", **options),
        "mean_auc": oracle.roc_auc_score(np.eye(4)[labels], probabilities, **options),
    }
    assert {name: scores[name] for name in expected} == pytest.approx(expected, abs=1e-12)
    assert scores["per_class"]["b"]["specificity"] == pytest.approx(
        oracle.recall_score(pair[0] != 1, pair[1] != 1, **options)
    )
    counted = weights > 0
    confusion = oracle.confusion_matrix(pair[0][counted], pair[1][counted])
    assert scores["confusion_matrix"] == confusion.tolist()


@pytest.mark.parametrize("digits", [0, 1, 2])
def test_areas_and_curves_match_scikit_learn_with_tied_probabilities(digits):
    labels, probabilities = cases(0, digits=digits)
    for index, row in enumerate(score(labels, probabilities, "abcd")["per_class"].values()):
        pair = labels == index, probabilities[:, index]
        assert row["auc"] == pytest.approx(oracle.roc_auc_score(*pair))
        assert row["average_precision"] == pytest.approx(oracle.average_precision_score(*pair))
        expected = oracle.roc_curve(*pair, drop_intermediate=False)[:2]
        np.testing.assert_allclose(roc_curve(*pair), expected)


def test_a_tie_for_the_top_class_is_wrong():
    scores = score([0, 0, 1], [[0.5, 0.5], [0.9, 0.1], [0.2, 0.8]], "ab")
    assert (scores["balanced_accuracy"], scores["ties"]) == (0.75, 1)


def test_a_class_without_images_is_undefined_and_left_out_of_means():
    scores = score([0, 1], [[0.8, 0.1, 0.1], [0.1, 0.2, 0.7]], "abc")
    json.dumps(scores, allow_nan=False)
    assert scores["per_class"]["c"]["auc"] is scores["per_class"]["c"]["sensitivity"] is None
    assert scores["classes_in_means"] == ["a", "b"]
    assert (scores["balanced_accuracy"], scores["macro_precision"]) == (0.5, 0.5)


def test_one_class_alone_has_no_auc():
    assert score([0, 0], [[0.8, 0.2], [0.3, 0.7]], "ab")["mean_auc"] is None


def test_the_isic_2017_mean_leaves_nevus_out():
    labels, probabilities = cases(1, classes=3)
    scores = score(labels, probabilities, ["Melanoma", "nevus", "seborrheic_keratosis"])
    expected = np.mean([oracle.roc_auc_score(labels == i, probabilities[:, i]) for i in (0, 2)])
    assert scores["isic2017_mean_auc"] == pytest.approx(expected)
    assert "isic2017_mean_auc" not in score(labels, probabilities, "abc")


@pytest.mark.parametrize("sensitivity", [0.01, 0.7, 0.9, 1.0])
def test_a_threshold_is_the_highest_that_reaches_the_sensitivity(sensitivity):
    labels, probabilities = cases(2)
    thresholds = choose_thresholds(labels, probabilities, "abcd", sensitivity)
    for index, threshold in enumerate(thresholds.values()):
        own = probabilities[labels == index, index]
        assert (own >= threshold).mean() >= sensitivity > (own > threshold).mean()


def gaussian_classes(frequencies, images=40_000):
    """Labels at these frequencies, and the true logits for equally frequent classes."""
    random = np.random.default_rng(0)
    labels = random.choice(len(frequencies), images, p=frequencies)
    return labels, np.eye(len(frequencies))[labels] + random.normal(size=(images, len(frequencies)))


@pytest.mark.parametrize("temperature", [1e-6, 3.0])
def test_the_temperature_is_recovered_on_unbalanced_classes(temperature):
    labels, logits = gaussian_classes([0.8, 0.15, 0.05])
    fitted = fit_temperature(logits * temperature, labels, [1 / 3] * 3)
    assert fitted == pytest.approx(temperature, rel=0.04)


def test_a_faultless_validation_set_does_not_make_the_model_certain():
    logits = 5 * np.eye(2)[[0, 1] * 9]
    temperature = fit_temperature(logits, np.array([0, 1] * 9), [0.5, 0.5])
    assert softmax(logits / temperature).max() == pytest.approx(19 / 20)


def test_calibration_is_judged_under_the_assumed_frequencies():
    actual, equal = [0.8, 0.15, 0.05], [1 / 3] * 3
    labels, logits = gaussian_classes(actual)
    balanced = softmax(logits)
    shifted = shift_prior(balanced, equal, actual)

    def error(probabilities, prior):
        return calibration(labels, probabilities, prior)["expected_calibration_error"]

    assert max(error(balanced, equal), error(shifted, None)) < 0.015
    assert error(shifted, equal) > 0.2
    assert calibration(labels, shifted, None)["log_loss"] == pytest.approx(
        oracle.log_loss(labels, shifted)
    )


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(2, 5), st.data())
def test_any_few_tied_scores_match_scikit_learn_in_any_order(classes, data):
    labels = np.r_[0:classes, data.draw(st.lists(st.integers(0, classes - 1), max_size=20))]
    labels = labels.astype(int)
    row = st.lists(st.sampled_from([0, 1e-9, 0.25, 0.5, 1]), min_size=classes, max_size=classes)
    values = np.array([data.draw(row) for _ in labels], float)
    order = data.draw(st.permutations(range(len(labels))))
    scores, truth = score(labels[order], values[order], "abcde"[:classes]), np.eye(classes)[labels]
    assert scores["mean_auc"] == pytest.approx(oracle.roc_auc_score(truth, values))
    expected = oracle.average_precision_score(truth, values)
    assert scores["mean_average_precision"] == pytest.approx(expected)
    rivals = np.where(truth, -1, values).max(axis=1)
    called = np.where(values[truth == 1] > rivals, labels, (labels + 1) % classes)
    expected = oracle.balanced_accuracy_score(labels, called)
    assert scores["balanced_accuracy"] == pytest.approx(expected)


def test_one_image_of_a_rare_class_cannot_flatten_the_probabilities_but_many_can_move_them():
    logits, labels = np.tile([2.0, 0], (61, 1)), np.r_[[0] * 60, 1]
    assert fit_temperature(logits, labels, [0.5, 0.5]) > 1000
    assert 1 < fit_temperature(logits, labels, [0.5, 0.5], expected=1) < 2
    labels, logits = gaussian_classes([0.8, 0.2])
    assert fit_temperature(3 * logits, labels, [0.5, 0.5], expected=1) == pytest.approx(3, rel=0.04)
