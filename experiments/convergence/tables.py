"""The study's tables and plots."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from experiments.convergence.analysis import SHARES, Result, epochs_to, paired, trailing_mean
from experiments.convergence.protocol import ARMS, PLAIN
from experiments.output import save_figure, table

_UNITS = ("epochs", "images", "seconds")
_RIVALS = ("pytorch", "random", "matched")
_CURVES = {
    "validation_score": "Validation score, trailing mean",
    "test_score": "Test score, trailing mean",
    "train_loss": "Training loss, without repeats",
    "test_loss": "Test loss",
}
_COLOURS = (
    *("#1b2430", "#98a2b0", "#d55e00", "#56b4e9", "#0072b2"),
    *("#e69f00", "#009e73", "#cc79a7", "#7b3294"),
)

type Measure = Callable[[np.ndarray], np.ndarray]  # From each seed's curve to its one figure.


def _mean(curves: np.ndarray) -> np.ndarray:
    return curves.mean(1)


def _final(curves: np.ndarray) -> np.ndarray:
    return trailing_mean(curves)[:, -1]


def _cell(own: Result, plain: Result, key: str, measure: Measure, digits: int) -> str:
    values = measure(own.curves(key))
    if np.isinf(values).any():
        return ", ".join("never" if np.isinf(value) else f"{value:g}" for value in values)
    text = f"{values.mean():.{digits}f}"
    difference = paired(own.by_seed(values), plain.by_seed(measure(plain.curves(key))))
    if difference and own is not plain:
        text += f" ({difference.mean:+.{digits}f} ± {difference.margin:.{digits}f})"
    return text


def _row(own: Result, plain: Result, split: str) -> Iterator[str]:
    key = f"{split}_score"
    yield str(len(own.runs))
    for share in SHARES:
        target = share * _final(plain.curves(key)).mean()
        yield _cell(own, plain, key, partial(epochs_to, target), 1)
    yield _cell(own, plain, key, _mean, 3)
    difference = paired(
        own.by_seed(_mean(own.curves(key))), plain.by_seed(_mean(plain.curves(key)))
    )
    yield f"{difference.detectable:.3f}" if difference and own is not plain else ""
    yield _cell(own, plain, key, _final, 3)


def markdown(results: Mapping[str, Result]) -> str:
    """Each figure is a mean over seeds. Brackets hold its paired difference from the plain arm."""
    plain, parts = results[PLAIN], []
    reached = [f"Epochs to {share:.0%}" for share in SHARES]
    header = ["Arm", "Seeds", *reached, "Mean over epochs", "Detectable", "Final"]
    for split in ("validation", "test"):
        rows = [[ARMS[name].title, *_row(own, plain, split)] for name, own in results.items()]
        parts += [f"## {split.capitalize()}", table(header, rows)]
    if "hrl" in results and (rivals := [name for name in _RIVALS if name in results]):
        rows = [
            [
                *(ARMS[name].title, split.capitalize()),
                *(
                    _cell(results["hrl"], results[name], f"{split}_score", m, 3)
                    for m in (_mean, _final)
                ),
            ]
            for name, split in itertools.product(rivals, ("validation", "test"))
        ]
        header = ["Against", "Split", "Mean over epochs", "Final"]
        parts += ["## HRL against PyTorch and the controls", table(header, rows)]
    if "test_melanoma_auc" in next(iter(plain.runs.values())):
        # The paper measures its ablations from HRL.
        others = [name for name in (PLAIN, "hrl") if name in results]
        rows = [
            [
                ARMS[name].title,
                *(_cell(own, results[other], "test_melanoma_auc", _final, 3) for other in others),
            ]
            for name, own in results.items()
        ]
        header = ["Arm", *(f"Final AUC, against {ARMS[other].title}" for other in others)]
        parts += ["## Melanoma on the test set", table(header, rows)]
    if timed := [(ARMS[name].title, own.seconds) for name, own in results.items() if own.seconds]:
        rows = [[title, *map(str, seconds.values())] for title, seconds in timed]
        header = ["Arm", "Hardware", "To the end of the first epoch", "Each later epoch"]
        parts += ["## Seconds", table(header, rows)]
    return "\n\n".join(parts) + "\n"


def plot(results: Mapping[str, Result], path: Path) -> None:
    """Lines are means over seeds, and the band is the plain arm's range."""
    figure = Figure((11, 11), layout="constrained")
    panels = figure.subplots(len(_CURVES), len(_UNITS), sharex="col", sharey="row")
    colours = dict(zip(ARMS, _COLOURS, strict=True))
    for row, (key, title) in zip(panels, _CURVES.items(), strict=True):
        row[0].set_ylabel(title)
        for (panel, unit), name in itertools.product(zip(row, _UNITS, strict=True), results):
            x, curves = results[name].axis(unit), results[name].curves(key)
            if x is None:
                continue
            curves = trailing_mean(curves) if key.endswith("score") else curves
            style = "D" if len(x) == 1 else "--" if ARMS[name].config.startswith("hrl_") else "-"
            panel.plot(x, curves.mean(0), style, color=colours[name], label=ARMS[name].title)
            if name == PLAIN:
                panel.fill_between(x, curves.min(0), curves.max(0), color="#e4e7eb")
    for panel, unit in zip(panels[-1], _UNITS, strict=True):
        panel.set_xlabel(unit.capitalize())
    legend = panels[0, 0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside upper center", ncols=5, frameon=False)
    save_figure(figure, path)
