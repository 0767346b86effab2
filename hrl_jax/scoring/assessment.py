"""Everything that is reported about one set of predictions: one entry of `metrics.json`."""

import numpy as np
from jaxtyping import Float

from hrl_jax.data.catalog import Catalog
from hrl_jax.errors import UserError, some
from hrl_jax.scoring.calibration import Prior, calibration
from hrl_jax.scoring.curves import SENSITIVITY
from hrl_jax.scoring.figures import Scorer
from hrl_jax.scoring.intervals import RESAMPLES, intervals
from hrl_jax.scoring.isic import official_scores, score_weights
from hrl_jax.scoring.metrics import Scores, number, score
from hrl_jax.scoring.subgroups import subgroup_scores

FEW_GROUPS = 10


def assess(
    catalog: Catalog,
    probabilities: Float[np.ndarray, "images classes"],
    *,
    class_prior: Prior | None = None,
    thresholds: dict[str, float] | None = None,
    sensitivity: float = SENSITIVITY,
    resamples: int = RESAMPLES,
) -> Scores:
    """Scores, intervals, calibration and subgroups, with `notes` on how to read them.

    `thresholds` are those that reached `sensitivity` on validation. `class_prior` gives the class
    frequencies that the probabilities assume, where that is known.
    """
    weights = score_weights(catalog)
    unweighted = int((weights == 0).sum())
    rows = scored_rows(catalog)
    catalog, probabilities, weights = catalog.take(rows), probabilities[rows], weights[rows]
    labels, classes, groups = catalog.labels, catalog.classes, catalog.groups

    scores = score(labels, probabilities, classes, weights)
    scores["groups"] = len(set(groups))
    for index, name in enumerate(classes):
        scores["per_class"][name]["groups"] = len(set(groups[labels == index]))
    if thresholds:
        figures = Scorer(labels, probabilities, classes, thresholds).by_class(weights[:, None])
        scores["target_sensitivity"] = sensitivity
        for index, (name, row) in enumerate(scores["per_class"].items()):
            row["threshold"] = thresholds.get(name)
            for figure in ("sensitivity_at_threshold", "specificity_at_threshold"):
                row[figure] = number(figures[figure][index, 0])
    return scores | {
        "intervals": intervals(
            labels, probabilities, classes, groups, weights, thresholds, resamples
        ),
        "resamples": resamples,
        "calibration": calibration(labels, probabilities, class_prior, weights),
        "subgroups": subgroup_scores(catalog, probabilities, weights),
        "isic": official_scores(labels, probabilities, classes, weights),
        "notes": _notes(scores, unweighted),
    }


def scored_rows(catalog: Catalog) -> np.ndarray:
    """The rows that count, in the order of their ids, so that no figure depends on a file's."""
    order = np.argsort(catalog.ids)
    rows = order[score_weights(catalog)[order] > 0]
    if not len(rows):
        raise UserError("there is no image to score: every one has weight 0, or has no label.")
    return rows


def _notes(scores: Scores, unweighted: int) -> list[str]:
    groups = {name: row["groups"] for name, row in scores["per_class"].items()}
    notes = []
    if absent := [name for name, count in groups.items() if not count]:
        notes.append(
            f"No image is of class {some(absent)}: such a class has no sensitivity or AUC, and "
            f"the means cover only {some(scores['classes_in_means'], 12)}."
        )
    if few := [f"{name} ({count})" for name, count in groups.items() if 0 < count < FEW_GROUPS]:
        notes.append(
            f"Fewer than {FEW_GROUPS} independent groups in {some(few)}: "
            "scores and intervals that involve such a class are rough."
        )
    if scores["ties"]:
        notes.append(
            f"Images with two equally probable top classes: {scores['ties']:,}. They count as "
            "wrong, and are in no column of the confusion matrix."
        )
    if unweighted:
        notes.append(
            f"Images left out, as the official scorer gives them no weight: {unweighted:,}."
        )
    return notes
