"""S-PIL as a scikit-learn classifier, for features from anywhere."""

from typing import Any, Self

import numpy as np
from jaxtyping import Float, Int
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from hrl_jax.scoring.calibration import fit_temperature, softmax
from hrl_jax.spil.ridge import RidgeOptions, class_shares, fit_ridge
from hrl_jax.spil.selection import RANKINGS, most_confusing, squared_errors

_ROWS_AT_ONCE = 4096


class SPIL(ClassifierMixin, BaseEstimator):
    """A ridge network fitted in closed form, which also ranks its training images.

    The parameters are the `spil.*` config keys of the same names. After `fit`, `errors_` holds
    each training row's squared error, and `confusing_` the rows with the largest, worst first.
    """

    def __init__(
        self,
        hidden: int = 2000,
        class_weight_power: float = 0.0,
        ridge: float = 0.0,
        ranking: str = "in_sample",
        confusing_fraction: float = 0.1,
        random_state: int = 0,
    ) -> None:
        self.hidden = hidden
        self.class_weight_power = class_weight_power
        self.ridge = ridge
        self.ranking = ranking
        self.confusing_fraction = confusing_fraction
        self.random_state = random_state

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Rows of one group, such as one lesion's images, are held out together."""
        if self.ranking not in RANKINGS:
            raise ValueError(f"ranking must be one of {RANKINGS}, not {self.ranking!r}")
        X, y = validate_data(self, X, y, dtype=np.float32, ensure_min_samples=2)
        check_classification_targets(y)
        if groups is not None and len(groups := column_or_1d(groups)) != len(y):
            raise ValueError(f"there are {len(groups)} groups for {len(y)} rows")
        self.classes_, labels = np.unique(y, return_inverse=True)
        options = RidgeOptions(self.hidden, self.class_weight_power, self.ridge, self.random_state)
        fit = fit_ridge(X, labels, len(self.classes_), options, groups)
        self.network_, self.ridge_ = fit.network, fit.ridge
        self.class_prior_ = class_shares(labels, len(self.classes_), options)
        self.temperature_ = fit_temperature(fit.leave_group_out, labels, self.class_prior_)
        self.errors_ = squared_errors(fit, labels, self.ranking)
        self.confusing_ = most_confusing(self.errors_, self.confusing_fraction)
        return self

    def predict_proba(self, X: Any) -> Float[np.ndarray, "rows classes"]:
        check_is_fitted(self)
        X = validate_data(self, X, dtype=np.float32, reset=False)
        parts = np.split(X, range(_ROWS_AT_ONCE, len(X), _ROWS_AT_ONCE))
        scores = np.concatenate([self.network_(part) for part in parts], dtype=float)
        return softmax(scores / self.temperature_)

    def predict(self, X: Any) -> Int[np.ndarray, " rows"]:
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]
