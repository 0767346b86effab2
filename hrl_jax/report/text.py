"""Scores as text: for a terminal, and as Markdown and LaTeX tables."""

import re
import textwrap
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
from rich.cells import cell_len

from hrl_jax.scoring.metrics import CLASS_TITLES, TITLES, Scores

Table = Sequence[Sequence[str]]  # The first row is the header.

LEAKY = (
    "Leaky: the model trained on these images, or on others of the same lesions or patients. "
    "The scores overstate how it does on new ones."
)
_MOST_CLASS_COLUMNS = 10
_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*"},  # A row break would take these as its own.
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "−": "$-$",
    "–": "--",
    "†": r"\dag{}",
}


def printable(text: str) -> str:
    """Without control characters, which would steer a terminal or break a table or an SVG."""
    return "".join(" " if unicodedata.category(c) in ("Cc", "Cs", "Cn") else c for c in text)


def figure(value: float | None, digits: int = 3) -> str:
    return "–" if value is None else f"{value:.{digits}f}"


def span(bounds: Sequence[float] | None) -> str:
    return "–".join(map(figure, bounds or []))


def with_interval(value: float | None, bounds: Sequence[float] | None) -> str:
    return f"{figure(value)} ({span(bounds)})" if bounds else figure(value)


def frequencies(classes: Sequence[str], shares: Sequence[float]) -> str:
    """Completes the words "the probabilities assume"."""
    present = {name: share for name, share in zip(classes, shares, strict=True) if share > 0}
    if max(present.values()) - min(present.values()) < 1e-6:
        return "equally frequent classes"
    listed = ", ".join(f"{printable(name)} {share:.1%}" for name, share in present.items())
    return f"these class frequencies: {listed}"


def plain_table(rows: Table) -> str:
    widths = [_width(column) for column in zip(*rows, strict=True)]
    return "\n".join(_line(row, widths) for row in rows)


def prediction_lines(
    ids: Iterable[str], classes: Sequence[str], rows: Iterable[tuple[str, np.ndarray]]
) -> Iterator[str]:
    """A table that can be printed while its rows are still being computed."""
    listed = classes if len(classes) <= _MOST_CLASS_COLUMNS else []
    header = ["Image", "Prediction", *(listed or ["Most probable classes"])]
    widths = [_width(chain(header[:1], ids)), _width([header[1], *classes])]
    widths += [_width([title, "0.000"]) for title in header[2:]]
    yield _line(header, widths)
    for name, row in rows:
        order = np.argsort(-row)
        best = [", ".join(f"{classes[column]} {row[column]:.3f}" for column in order[:3])]
        yield _line([name, classes[order[0]], *(map(figure, row) if listed else best)], widths)


def _width(cells: Iterable[str]) -> int:
    return max(cell_len(printable(cell)) for cell in cells)


def _line(cells: Sequence[str], widths: Sequence[int]) -> str:
    pairs = zip(map(printable, cells), widths, strict=True)
    return "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in pairs).rstrip()


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#@]|:(?=//)", r"\\\g<0>", printable(text))


def markdown_table(rows: Table) -> str:
    header, *body = ([markdown_text(cell) for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *body))


def latex_text(text: str) -> str:
    return printable(text).translate(str.maketrans(_LATEX))


def latex_table(rows: Table, caption: str) -> str:
    header, *body = (" & ".join(map(latex_text, row)) + r" \\" for row in rows)
    return "\n".join(
        [
            r"% Needs \usepackage{booktabs}.",
            r"\begin{table}",
            r"\centering\small",
            rf"\caption{{{latex_text(caption)}}}",
            rf"\begin{{tabular}}{{{'l' * len(rows[0])}}}",
            r"\toprule",
            header,
            r"\midrule",
            *body,
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table}",
        ]
    )


def paragraph(text: str) -> str:
    return textwrap.fill(printable(text), 100)


def overall_table(splits: dict[str, Scores]) -> Table:
    """A column for each named set of scores."""
    sets = list(splits.values())
    return [
        ["", *splits],
        ["Images (groups)", *(f"{s['images']:,} ({s['groups']:,})" for s in sets)],
        *(
            [title, *(with_interval(s[name], s["intervals"][name]) for s in sets)]
            for name, title in TITLES.items()
            if name in sets[0]
        ),
        [
            "Calibration error",
            *(figure(s["calibration"]["expected_calibration_error"]) for s in sets),
        ],
    ]


def class_table(scores: Scores, titles: dict[str, str] = CLASS_TITLES) -> Table:
    bounds = scores["intervals"]["per_class"]
    return [
        ["Class", "Images", *titles.values()],
        *(
            [name, f"{row['images']:,}", *(with_interval(row[k], bounds[name][k]) for k in titles)]
            for name, row in scores["per_class"].items()
        ),
    ]


def subgroup_table(scores: Scores) -> Table:
    names = ("balanced_accuracy", "mean_auc")
    return [
        ["Subgroup", "Images", "Classes", *(TITLES[name] for name in names)],
        *(
            [
                f"{attribute.replace('_', ' ')}: {value}",
                f"{row['images']:,}",
                str(len(row["classes_in_means"])),
                *(with_interval(row[name], row["intervals"][name]) for name in names),
            ]
            for attribute, values in scores["subgroups"].items()
            for value, row in values.items()
        ),
    ]


def run_tables(metrics: Mapping[str, Any], split: str) -> dict[str, Table]:
    """A run's scores by fold and by level of its tree, where it has them."""
    names = ("balanced_accuracy", "mean_auc", "accuracy")
    titles, tables = [TITLES[name] for name in names], {}
    if folds := metrics.get("folds"):
        tables["By fold"] = [
            ["Fold", "Images", *titles],
            *(
                [str(fold), f"{row['images']:,}", *(figure(row[name]) for name in names)]
                for fold, row in enumerate(folds)
            ),
        ]
    if levels := {level: sets[split] for level, sets in metrics.get("levels", {}).items()}:
        tables["Summed up the tree"] = [
            ["Level", *titles],
            *(
                [
                    f"{level}: "
                    + (
                        " / ".join(row["classes"])
                        if len(row["classes"]) < 4
                        else f"{len(row['classes'])} classes"
                    ),
                    *(with_interval(row[name], row["intervals"][name]) for name in names),
                ]
                for level, row in levels.items()
            ),
        ]
    return dict(tables)


def run_notes(metrics: Mapping[str, Any]) -> list[str]:
    """What sets a run's held-out images apart from those of a plain split."""
    notes = []
    if folds := metrics.get("folds"):
        notes.append(
            f"The {metrics['out_of_fold']} scores are out of fold: each image is "
            f"predicted by the one of {len(folds)} models that has not seen it. The saved model is "
            "their mean, and has seen all of these images."
        )
    if unscored := metrics["data"].get("unscored"):
        listed = ", ".join(f"{count:,} {reason}" for reason, count in unscored.items())
        notes.append(f"Images left out of validation and test: {listed}.")
    return notes


def describe(scores: Scores) -> str:
    """All that `hrl evaluate` prints."""
    tables = [overall_table({"Score (95% interval)": scores}), class_table(scores)]
    if "target_sensitivity" in scores:
        titles = {
            "sensitivity_at_threshold": f"Sensitivity (aim {scores['target_sensitivity']:g})",
            "specificity_at_threshold": "Specificity at that threshold",
        }
        tables.append(class_table(scores, titles))
    if scores["subgroups"]:
        tables.append(subgroup_table(scores))
    assumed = frequencies(scores["classes"], scores["calibration"]["class_frequencies"])
    notes = [f"Calibration error is for {assumed}.", *caveats(scores)]
    return "\n\n".join([*map(plain_table, tables), "\n".join(map(paragraph, notes))])


def caveats(scores: Scores) -> list[str]:
    return [*([LEAKY] if scores.get("leaky") else []), *scores["notes"]]
