"""Ends a run: its predictions, scores and report."""

import json
import time
from collections import Counter
from collections.abc import Mapping
from itertools import islice, zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float, UInt8

from hrl_jax.data.catalog import Catalog
from hrl_jax.data.splits import Split
from hrl_jax.data.tables import parse_number, read_table
from hrl_jax.files import write_json, write_text
from hrl_jax.pipeline.predictions import as_written, write_predictions
from hrl_jax.report import text
from hrl_jax.report.card import CARD, model_card
from hrl_jax.report.run import Confusing, Mistake, RunReport, write_report
from hrl_jax.scoring.assessment import assess
from hrl_jax.scoring.curves import choose_thresholds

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
) -> dict[str, Any]:
    """Writes `predictions/`, the reports, `figures/`, the model card and, last, `metrics.json`.

    `probabilities` are calibrated, by split, in the order of `split.catalog`. `split.rows` index
    `pixels`.
    """
    started = time.monotonic()
    catalog = split.catalog
    written = {name: as_written(values) for name, values in probabilities.items() if len(values)}
    parts = {name: catalog.take(np.flatnonzero(catalog.splits == name)) for name in written}
    thresholds = None
    if "validation" in parts:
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

    shown = "test" if "test" in parts else "validation"
    mistakes = _mistakes(parts[shown], written[shown], model)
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
        *text.caveats(scores),
    ]
    return "\n\n".join(
        [
            text.plain_table(text.overall_table(sets)),
            text.plain_table(text.class_table(scores)),
            "\n".join([*map(text.paragraph, notes), f"Report: {run / 'report.html'}"]),
        ]
    )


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


def _mistakes(part: Catalog, probabilities: np.ndarray, model: "Model") -> list[Mistake]:
    rows = _worst_rows(part, probabilities)
    called = probabilities[rows].argmax(axis=1)
    pictures = model.overlays(part.files[rows], called)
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
