"""The report's figures, each as the text of an SVG file."""

import functools
import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Concatenate

import matplotlib as mpl
import numpy as np
from jaxtyping import Float, Int
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from hrl_jax.report.text import printable
from hrl_jax.scoring.curves import roc_curve
from hrl_jax.scoring.metrics import TITLES, Scores

# Okabe and Ito's colours, which colour-blind readers can tell apart. Dashes do that in grey print.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#1b2430", "#56b4e9")
_DASHES = ("-", "--", "-.")
_GREY = "#98a2b0"
_MOST_NAMED_CLASSES = 12
_STYLE: dict[Any, Any] = {
    "font.size": 10,
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#566272",
    "legend.frameon": False,
    "legend.fontsize": 9,
    "lines.linewidth": 1.6,
    "svg.fonttype": "none",  # Text stays text: editable, and in any script.
    "svg.hashsalt": "hrl-jax",
    "text.parse_math": False,  # A class name may hold dollar signs.
    "text.usetex": False,
}


def _svg[**P](draw: Callable[Concatenate[Axes, P], None]) -> Callable[P, str]:
    @functools.wraps(draw)
    def drawn(*arguments: P.args, **options: P.kwargs) -> str:
        with mpl.rc_context(_STYLE), warnings.catch_warnings():
            # The reader's browser supplies the glyphs.
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
            figure = Figure(figsize=(4.6, 3.8), layout="constrained")
            draw(figure.add_subplot(), *arguments, **options)
            text = io.StringIO()
            figure.savefig(text, format="svg", metadata={"Date": None})
        return text.getvalue()

    return drawn


def _short(name: str, length: int = 22) -> str:
    name = printable(name)
    return name if len(name) <= length else name[: length - 1] + "…"


def _by_epoch(axes: Axes, history: Mapping[str, np.ndarray], columns: Mapping[str, str]) -> None:
    for index, column in enumerate(filter(history.__contains__, columns)):
        style: dict[str, Any] = {"color": _COLOURS[index], "linestyle": _DASHES[index]}
        axes.plot(history["epoch"], history[column], marker=".", label=columns[column], **style)
    axes.figure.set_figheight(3.0)  # type: ignore[union-attr]
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.grid(axis="y", color="#eceff3")
    axes.set_xlabel("Epoch")
    axes.legend()


@_svg
def loss_curves(axes: Axes, history: Mapping[str, np.ndarray]) -> None:
    _by_epoch(axes, history, {"train_loss": "Training", "validation_loss": "Validation"})
    axes.set_ylabel("Loss")


@_svg
def score_curves(axes: Axes, history: Mapping[str, np.ndarray]) -> None:
    names = ("mean_auc", "balanced_accuracy")
    _by_epoch(axes, history, {f"validation_{name}": TITLES[name] for name in names})
    axes.set_ylabel("Score on validation")


@_svg
def confusion_matrix(axes: Axes, scores: Scores) -> None:
    counts, names = np.array(scores["confusion_matrix"]), scores["classes"]
    totals = np.array([[max(row["images"], 1)] for row in scores["per_class"].values()])
    shares, edges = counts / totals, np.arange(len(names) + 1) - 0.5
    named = len(names) <= _MOST_NAMED_CLASSES
    axes.pcolormesh(edges, edges, shares, cmap="Blues", vmin=0, vmax=1, rasterized=not named)
    axes.invert_yaxis()
    axes.set(xlabel="Predicted class", ylabel="True class")
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    if not named:
        return
    short = [_short(name) for name in names]
    slanted = max(map(len, short)) * len(short) > 42
    slant: dict[str, Any] = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(range(len(names)), short, **(slant if slanted else {}))
    axes.set_yticks(range(len(names)), short)
    for (row, column), count in np.ndenumerate(counts):
        colour = "white" if shares[row, column] > 0.55 else "#1b2430" if count else _GREY
        size = 10 if len(names) < 8 else 7
        axes.text(column, row, f"{count:,}", ha="center", va="center", color=colour, size=size)


def _unit_square(axes: Axes, across: str, up: str) -> None:
    axes.plot([0, 1], [0, 1], color=_GREY, linestyle=":", linewidth=1)
    axes.set(xlim=(-0.01, 1.01), ylim=(-0.01, 1.01), xlabel=across, ylabel=up)


@_svg
def roc_curves(
    axes: Axes,
    labels: Int[np.ndarray, " images"],
    probabilities: Float[np.ndarray, "images classes"],
    weights: Float[np.ndarray, " images"],
    scores: Scores,
) -> None:
    _unit_square(axes, "1 − specificity", "Sensitivity")
    named = len(scores["classes"]) <= _MOST_NAMED_CLASSES
    lines, names = [], []
    for index, (name, row) in enumerate(scores["per_class"].items()):
        if row["auc"] is None:
            continue
        style: dict[str, Any] = {"color": _COLOURS[0], "alpha": 0.3, "linewidth": 0.8}
        if named:
            style = {"color": _COLOURS[index % len(_COLOURS)], "linestyle": _DASHES[index % 3]}
        lines += axes.plot(*roc_curve(labels == index, probabilities[:, index], weights), **style)
        names.append(f"{_short(name)} ({row['auc']:.3f})")
    if named and lines:
        frame: dict[str, Any] = {"frameon": True, "edgecolor": "none", "framealpha": 0.85}
        axes.legend(lines, names, title="Class (AUC)", loc="lower right", alignment="left", **frame)


@_svg
def reliability(axes: Axes, bins: Sequence[Mapping[str, float]]) -> None:
    confidence, accuracy, share = (
        np.array([row[name] for row in bins]) for name in ("confidence", "accuracy", "share")
    )
    _unit_square(axes, "Probability given to the top class", "Share that is right")
    axes.bar((np.minimum(confidence, 0.99) * 10 // 1 + 0.5) / 10, share, 0.09, color="#dfe4ea")
    axes.plot(confidence, accuracy, marker="o", markersize=5, color=_COLOURS[0], clip_on=False)
