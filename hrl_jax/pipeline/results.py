"""Ends a run: its predictions, scores and report."""

import json
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import islice, zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float, UInt8

from hrl_jax.data.catalog import Catalog
from hrl_jax.data.folds import Folds
from hrl_jax.data.splits import Split
from hrl_jax.data.tables import parse_number, read_table
from hrl_jax.data.taxonomy import Tree, coarser_levels
from hrl_jax.files import write_json, write_text
from hrl_jax.pipeline.predictions import as_written, write_predictions
from hrl_jax.report import text
from hrl_jax.report.card import CARD, model_card
from hrl_jax.report.run import Confusing, Mistake, RunReport, write_report
from hrl_jax.scoring.assessment import assess
from hrl_jax.scoring.curves import choose_thresholds
from hrl_jax.scoring.isic import score_weights
from hrl_jax.scoring.metrics import TITLES, score

if TYPE_CHECKING:
    from hrl_jax.inference.model import Model

# These keep the report under 5 MB, however many classes there are.
_MISTAKES = 12
_CONFUSING_A_CLASS = 8
_CONFUSING_IN_ALL = 160


def write_results(
    run: Path,
    split: Split,
    probabilities: Mapping[str, Float[np.ndarray, "_images classes"]],
    model: "Model",
    pixels: UInt8[np.ndarray, "images height width 3"],
    *,
    seconds: Mapping[str, float],
    command: str,
    folds: Folds | None = None,
) -> dict[str, Any]:
    """Writes `predictions/`, the reports, `figures/`, the model card and, last, `metrics.json`.

    `probabilities` are calibrated, by split, in the order of `split.catalog`. With `folds` they
    have a row for every image, of NaN outside the split. `split.rows` index `pixels`.
    """
    started = time.monotonic()
    catalog = split.catalog
    places = {
        name: np.flatnonzero(~np.isnan(values[:, 0]) if folds else catalog.splits == name)
        for name, values in probabilities.items()
    }
    written = {
        name: as_written(values[places[name]] if folds else values)
        for name, values in probabilities.items()
        if len(places[name])
    }
    parts = {name: catalog.take(places[name]) for name in written}
    thresholds = None
    # One fold's validation images are another's test images, so they may not fix its thresholds.
    if "validation" in parts and (not folds or folds.has_own_test):
        labels = parts["validation"].labels
        thresholds = choose_thresholds(labels, written["validation"], catalog.classes)
    metrics: dict[str, Any] = {
        "classes": list(catalog.classes),
        "leaky": split.leaky,
        "temperature": float(model.temperature),
        "class_prior": [float(share) for share in model.class_prior],
        "data": {"layout": catalog.layout, "licence": catalog.licence, "images": len(catalog)},
    }
    for name, part in parts.items():
        rows = zip(part.ids, written[name], strict=True)
        write_predictions(run / "predictions" / f"{name}.csv", catalog.classes, rows)
        scores = assess(part, written[name], class_prior=model.class_prior, thresholds=thresholds)
        metrics[name] = scores | {"leaky": split.leaky}

    if split.unscored:
        metrics["data"]["unscored"] = Counter(split.unscored.values())
    if model.tree:
        metrics["tree"] = model.tree
        metrics["levels"] = _level_scores(model.tree, parts, written, model.class_prior)
    shown = "test" if "test" in parts else "validation"
    models: Sequence[Any] = [model] * len(parts[shown])
    if folds:
        name = "validation" if folds.has_own_test else "test"
        of_image = folds.of_image[places[name]]
        metrics["out_of_fold"] = name
        metrics["folds"] = _fold_scores(parts[name], written[name], of_image)
        models = models if folds.has_own_test else [model.members[fold] for fold in of_image]
    mistakes = _mistakes(parts[shown], written[shown], models)
    metrics["seconds"] = {**seconds, "Scoring": time.monotonic() - started}
    report = RunReport(
        name=run.resolve().name,
        model=model.description,
        metrics=metrics,
        split=split,
        shown=shown,
        probabilities=written[shown],
        history=_history(run / "history.csv"),
        confusing=_confusing(run / "confusing.csv", split, pixels),
        mistakes=mistakes,
        seconds=metrics["seconds"],
        command=command,
        config=json.loads((run / "config.json").read_bytes()),
        is_combined=model.combiner is not None,
    )
    write_report(run, report)
    write_text(run / "model" / CARD, model_card(model, metrics))
    write_json(run / "metrics.json", metrics)
    return metrics


def summarise(metrics: Mapping[str, Any], run: Path) -> str:
    """What `hrl train` prints."""
    sets = {name.capitalize(): metrics[name] for name in ("test", "validation") if name in metrics}
    shown, scores = next(iter(sets.items()))
    notes = [
        f"In brackets: 95% intervals. The classes' scores are on the {shown.lower()} set.",
        f"Data: {metrics['data']['layout']}.",
        *text.run_notes(metrics),
        *text.caveats(scores),
    ]
    return "\n\n".join(
        [
            text.plain_table(text.overall_table(sets)),
            text.plain_table(text.class_table(scores)),
            *map(text.plain_table, text.run_tables(metrics, shown.lower()).values()),
            "\n".join([*map(text.paragraph, notes), f"Report: {run / 'report.html'}"]),
        ]
    )


def _level_scores(
    tree: Tree,
    parts: Mapping[str, Catalog],
    probabilities: Mapping[str, np.ndarray],
    class_prior: Sequence[float],
) -> dict[str, Any]:
    return {
        str(level): {
            name: assess(
                merger.relabelled(part),
                probabilities[name] @ merger.matrix,
                class_prior=np.array(class_prior) @ merger.matrix,
            )
            for name, part in parts.items()
        }
        for level, merger in coarser_levels(tree)
    }


def _fold_scores(part: Catalog, probabilities: np.ndarray, folds: np.ndarray) -> list[dict]:
    weights = score_weights(part)
    each = (
        score(part.labels, probabilities, part.classes, weights * (folds == fold))
        for fold in np.unique(folds)
    )
    return [{name: own[name] for name in ("images", *TITLES) if name in own} for own in each]


def _history(path: Path) -> dict[str, np.ndarray]:
    if not path.exists() or not (table := read_table(path, ["epoch"])).rows:
        return {}
    return {
        name: np.array([parse_number(cell) for cell in table.column(name)], float)
        for name in table.header
    }


def _confusing(path: Path, split: Split, pixels: np.ndarray) -> dict[str, Confusing]:
    if not path.exists():
        return {}
    table, catalog = read_table(path), split.catalog
    rows = dict(zip(catalog.ids.tolist(), range(len(catalog)), strict=True))
    by_class: dict[int, list[tuple[int, float]]] = {}
    for image, loss in zip(table.column("image"), table.numbers("loss"), strict=True):
        if image in rows:
            by_class.setdefault(catalog.labels[rows[image]], []).append((rows[image], loss))
    shown = min(_CONFUSING_A_CLASS, _CONFUSING_IN_ALL // max(len(by_class), 1))
    return {
        catalog.classes[label]: Confusing(
            len(chosen),
            [
                (str(catalog.ids[row]), pixels[split.rows[row]], loss)
                for row, loss in chosen[:shown]
            ],
        )
        for label, chosen in sorted(by_class.items())
    }


def _worst_rows(part: Catalog, probabilities: np.ndarray) -> list[int]:
    """The least probable true classes, one image a group, with every class taking its turn."""
    order = np.argsort(probabilities[np.arange(len(part)), part.labels], kind="stable")
    wrong = order[(probabilities.argmax(axis=1) != part.labels)[order]]
    wrong = wrong[np.sort(np.unique(part.groups[wrong], return_index=True)[1])]
    turns = zip_longest(*(wrong[part.labels[wrong] == k] for k in Counter(part.labels[wrong])))
    return list(islice((row for turn in turns for row in turn if row is not None), _MISTAKES))


def _mistakes(part: Catalog, probabilities: np.ndarray, models: Sequence["Model"]) -> list[Mistake]:
    """`models` has the one that predicted each image."""
    rows = _worst_rows(part, probabilities)
    called = probabilities[rows].argmax(axis=1)
    pictures = (
        next(iter(models[row].overlays(part.files[[row]], label[None])))
        for row, label in zip(rows, called, strict=True)
    )
    return [
        Mistake(
            str(part.ids[row]),
            part.classes[part.labels[row]],
            part.classes[predicted],
            probabilities[row, predicted],
            *picture,
        )
        for row, predicted, picture in zip(rows, called, pictures, strict=True)
    ]
