"""A run's report: `report.html`, its twin without images or ids, and the figures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, UInt8

from hrl_jax.data.catalog import SPLITS, Catalog
from hrl_jax.data.splits import Split
from hrl_jax.files import write_text
from hrl_jax.nested import flatten
from hrl_jax.report import page, plots, text
from hrl_jax.scoring.assessment import FEW_GROUPS
from hrl_jax.scoring.isic import score_weights
from hrl_jax.scoring.metrics import CLASS_TITLES, TITLES

Pixels = UInt8[np.ndarray, "height width 3"]


@dataclass(frozen=True)
class Confusing:
    """One class's share of S-PIL's choice."""

    count: int
    worst: Sequence[tuple[str, Pixels, float]]  # Id, picture and loss.


@dataclass(frozen=True)
class Mistake:
    image: str
    label: str
    predicted: str
    probability: float
    pixels: Pixels
    overlay: Pixels


@dataclass(frozen=True)
class RunReport:
    name: str
    model: str  # In words.
    metrics: Mapping[str, Any]
    split: Split
    shown: str  # The split that the headline, the plots and the mistakes come from.
    probabilities: Float[np.ndarray, "images classes"]  # On that split.
    history: Mapping[str, np.ndarray]  # Empty for a model without epochs.
    confusing: Mapping[str, Confusing]
    mistakes: Sequence[Mistake]
    seconds: Mapping[str, float]
    command: str
    config: Mapping[str, Any]  # config.json
    is_combined: bool = False  # Whether the model is made of several that are calibrated apart.


def write_report(folder: Path, report: RunReport) -> None:
    catalog, scores = report.split.catalog, report.metrics[report.shown]
    figures = _figures(report)
    for name, svg in figures.items():
        write_text(folder / "figures" / f"{name}.svg", svg)
    values = {
        "run": report,
        "scores": scores,
        "sets": {name: report.metrics[name] for name in SPLITS[::-1] if name in report.metrics},
        "titles": {name: title for name, title in TITLES.items() if name in scores},
        "class_titles": CLASS_TITLES,
        "catalog": catalog,
        "counts": _counts(catalog),
        "leaky": text.LEAKY,
        "run_notes": text.run_notes(report.metrics),
        "run_tables": text.run_tables(report.metrics, report.shown),
        "few_groups": FEW_GROUPS,
        "assumed": text.frequencies(catalog.classes, report.metrics["class_prior"]),
        "settings": _in_words(report.config.get("config", {})),
        "environment": _in_words({k: report.config.get(k, {}) for k in ("devices", "versions")}),
        "figures": {
            name: page.data_address(svg.encode(), "image/svg+xml") for name, svg in figures.items()
        },
        "thumbnail": page.thumbnail,
    }
    write_text(folder / "report.html", page.render("run.html", private=True, **values))
    write_text(folder / "report-shareable.html", page.render("run.html", private=False, **values))


def _figures(report: RunReport) -> dict[str, str]:
    catalog, scores = report.split.catalog, report.metrics[report.shown]
    rows = catalog.splits == report.shown
    weights = score_weights(catalog)[rows]
    figures = {
        "confusion": plots.confusion_matrix(scores),
        "roc": plots.roc_curves(catalog.labels[rows], report.probabilities, weights, scores),
        "calibration": plots.reliability(scores["calibration"]["bins"]),
    }
    if report.history:
        figures["loss"] = plots.loss_curves(report.history)
        figures["learning"] = plots.score_curves(report.history)
    return figures


def _counts(catalog: Catalog) -> dict[str, dict[str, Any]]:
    """Images by class, and groups, in each split that has any."""
    return {
        name: {
            "classes": np.bincount(catalog.labels[rows], minlength=len(catalog.classes)).tolist(),
            "groups": len(set(catalog.groups[rows].tolist())),
        }
        for name in SPLITS
        if (rows := catalog.splits == name).any()
    }


def _in_words(nested: Mapping[str, Any]) -> dict[str, str]:
    def words(items: list[Any]) -> str:
        return ", ".join(f"{item:g}" if isinstance(item, float) else str(item) for item in items)

    return {
        key: words(value if isinstance(value, list) else [value])
        for key, value in flatten(nested).items()
        if value not in ("", None, [])
    }
