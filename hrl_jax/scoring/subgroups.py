"""Scores within each sex, age band, body site, skin type and source."""

from collections import Counter

import numpy as np
from jaxtyping import Float, Shaped

from hrl_jax.data.catalog import Catalog
from hrl_jax.scoring.intervals import intervals
from hrl_jax.scoring.metrics import Scores, score

ATTRIBUTES = ("sex", "age", "site", "skin_type", "source")
_FIGURES = ("balanced_accuracy", "mean_auc", "accuracy")
_AGE_BANDS = {30: "under 30", 45: "30 to 44", 60: "45 to 59", 75: "60 to 74", np.inf: "75 and over"}
_UNKNOWN, _OTHER = "unknown", "other"
_MOST_VALUES = 20
_RESAMPLES = 500  # Fixes an interval's width to about 3%.


def subgroup_scores(
    catalog: Catalog,
    probabilities: Float[np.ndarray, "images classes"],
    weights: Float[np.ndarray, " images"],
) -> dict[str, dict[str, Scores]]:
    """By attribute and value. An attribute that is the same for all images is left out."""
    result = {}
    for attribute in filter(catalog.attributes.__contains__, ATTRIBUTES):
        values = _values(attribute, catalog.attributes[attribute])
        names = sorted(set(values.tolist()), key=_place)
        if len(names) > 1:
            result[attribute] = {
                name: _within(values == name, catalog, probabilities, weights) for name in names
            }
    return result


def _within(
    rows: np.ndarray, catalog: Catalog, probabilities: np.ndarray, weights: np.ndarray
) -> Scores:
    cases = catalog.labels[rows], probabilities[rows], catalog.classes
    scores = score(*cases, weights[rows])
    bounds = intervals(*cases, catalog.groups[rows], weights[rows], resamples=_RESAMPLES)
    return {
        "images": scores["images"],
        "groups": len(set(catalog.groups[rows])),
        **{name: scores[name] for name in (*_FIGURES, "classes_in_means")},
        "intervals": {name: bounds[name] for name in _FIGURES},
    }


def _values(attribute: str, written: Shaped[np.ndarray, " images"]) -> np.ndarray:
    values = [str(value).strip() or _UNKNOWN for value in written]
    if attribute == "age":
        values = [_age_band(value) for value in values]
    common = dict(Counter(values).most_common(_MOST_VALUES))
    return np.array([value if value in common else _OTHER for value in values])


def _age_band(written: str) -> str:
    try:
        age = float(written.replace(",", "."))
    except ValueError:
        return written  # Already a band.
    return next((name for limit, name in _AGE_BANDS.items() if 0 <= age < limit), _UNKNOWN)


def _place(value: str) -> tuple[int, str]:
    last = [*_AGE_BANDS.values(), _OTHER, _UNKNOWN]
    return (last.index(value) if value in last else -1), value
