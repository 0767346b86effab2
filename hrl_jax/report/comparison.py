"""A comparison of runs as a table for the terminal, for Markdown and for LaTeX."""

import json
from collections.abc import Callable
from typing import Any

from hrl_jax.report import text
from hrl_jax.scoring.metrics import TITLES

Comparison = dict[str, Any]


def as_text(comparison: Comparison) -> str:
    return f"{text.plain_table(_table(comparison))}\n\n{text.paragraph(_caption(comparison))}"


def as_markdown(comparison: Comparison) -> str:
    caption = text.markdown_text(_caption(comparison))
    return f"{text.markdown_table(_table(comparison))}\n\n{caption}"


def as_latex(comparison: Comparison) -> str:
    return text.latex_table(_table(comparison), _caption(comparison))


FORMATS: dict[str, Callable[[Comparison], str]] = {
    ".md": as_markdown,
    ".tex": as_latex,
    ".json": lambda comparison: json.dumps(comparison, indent=2, ensure_ascii=False),
}


def _table(comparison: Comparison) -> text.Table:
    runs = comparison["runs"]
    rows = [["Score", "Run", "Value", "Difference", "Verdict"]]
    for name in filter(runs[0].__contains__, TITLES):
        rows += [
            [
                TITLES[name] if run is runs[0] else "",
                run["name"] + (" (leaky)" if run["leaky"] else ""),
                text.with_interval(run[name], run["intervals"][name]),
                *_difference(run["differences"] and run["differences"][name]),
            ]
            for run in runs
        ]
    return rows


def _difference(paired: dict[str, Any] | None) -> tuple[str, str]:
    if paired is None:
        return "", ""
    value, low, high = (f"{x:+z.3f}" for x in (paired["difference"], *paired["interval"]))
    verdict = (
        "within noise"
        if paired["within_noise"]
        else "better"
        if paired["difference"] > 0
        else "worse"
    )
    return f"{value} ({low} to {high})".replace("-", "−"), verdict


def _caption(comparison: Comparison) -> str:
    runs = comparison["runs"]
    caption = (
        f"Scores on {comparison['images']:,} {comparison['split']} images in "
        f"{comparison['groups']:,} groups, and paired differences from {runs[0]['name']}, with 95% "
        "intervals from a bootstrap over groups. A difference is within noise where its interval "
        "includes 0. The intervals cover the choice of images, not the training seed, and are not "
        "adjusted for the number of comparisons."
    )
    return f"{caption} {text.LEAKY}" if any(run["leaky"] for run in runs) else caption
