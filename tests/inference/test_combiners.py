import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from hrl_jax.inference.combiners import Mean, Tasks
from hrl_jax.inference.stacking import fit_stack
from hrl_jax.scoring.calibration import softmax


@pytest.mark.parametrize(("classes", "seen"), [(2, [0, 1]), (4, [0, 1, 2, 3]), (4, [0, 2, 3])])
def test_the_stored_arrays_decide_as_scikit_learn_does(classes, seen):
    random = np.random.default_rng(0)
    labels = random.choice([seen[0], *seen], 400)
    members = softmax(np.eye(classes)[labels] + random.normal(size=(3, 400, classes)))
    stack = fit_stack(list(members[:, :200]), labels[:200], gamma=0.05)
    svm = SVC(C=10, gamma=0.05, class_weight="balanced", decision_function_shape="ovo")
    old = np.hstack(members[:, :200])
    spread = PCA(0.99).fit_transform(old).var(axis=0, ddof=1).mean() ** 0.5
    oracle = make_pipeline(PCA(0.99), svm).fit(old / spread, labels[:200])

    scores, new = stack.scores(list(members[:, 200:])), np.hstack(members[:, 200:]) / spread
    wins_every_vote = scores.max(axis=1) > 0
    assert wins_every_vote.mean() > 0.95
    assert (scores.argmax(axis=1) == oracle.predict(new))[wins_every_vote].all()
    margins = oracle.decision_function(new)
    first = -margins if classes == 2 else margins[:, : len(seen) - 1].min(axis=1)
    np.testing.assert_allclose(scores[:, 0], first, atol=1e-5)
    assert not np.delete(stack(list(members)), seen, axis=1).round(9).any()


def test_tasks_keep_their_own_answers_and_the_rest_is_floored_at_zero():
    melanoma, keratosis = np.array([[0.8, 0.2], [0.1, 0.9]]), np.array([[0.7, 0.3], [0.4, 0.6]])
    found = Tasks(np.array([0, 2]), np.array([0, 1, 0]))([melanoma, keratosis])
    np.testing.assert_allclose(found, [[0.2, 0.5, 0.3], [0.9, 0, 0.6]])


def test_members_are_brought_to_one_prior_before_their_mean():
    mean = Mean(np.array([[0.5, 0.5], [0.9, 0.1]]), np.array([0.5, 0.5]))
    np.testing.assert_allclose(mean([np.array([[0.3, 0.7]]), np.array([[0.9, 0.1]])]), [[0.4, 0.6]])
