"""Rewrites the tables and the plots of docs/speed.md from the benchmark's JSON.

python -m experiments.throughput.tables
"""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from experiments.output import replace_section, save_figure, table

type Record = dict[str, Any]

_ROOT = Path(__file__).parents[2]
_TITLES = {
    "training": "Training",
    "inference": "Inference",
    "spil": "S-PIL, from pixels to the confusing list",
}
_LINE_NAMES = {"bare": "bare step", "device": "on device", "files": "DataLoader"}
_MARKS = {"bare": ("o", "#999999"), "device": ("s", "#0072b2"), "files": ("D", "#d55e00")}


def _by_shape(rows: Sequence[Record], task: str) -> dict[str, list[Record]]:
    """Each shape's rows begin with ours, which the ratios refer to."""
    shapes = defaultdict(list)
    for row in rows:
        if row["task"] == task:
            shapes["{model}, {size} px, batch {batch}".format(**row)].append(row)
    return {shape: own for shape, own in shapes.items() if own[0]["side"] == "ours"}


def _name(row: Record) -> str:
    if row["side"] == "ours":
        return "hrl-jax" + ", streamed" * (row["line"] == "files")
    line = f", {_LINE_NAMES[row['line']]}" * (row["task"] == "training")
    return f"PyTorch {row['setting']}{line}"


def _rate(value: float) -> str:
    return f"{value:,.{int(value < 100)}f}"


def markdown(rows: Sequence[Record]) -> str:
    parts = []
    for task, title in _TITLES.items():
        cells = [
            [
                shape if row is own[0] else "",
                _name(row),
                f"{_rate(row['median'])} ({_rate(min(row['rates']))}–{_rate(max(row['rates']))})",
                "" if row["side"] == "ours" else f"**{own[0]['median'] / row['median']:.2f}**",
                f"{row['cold_seconds']:.0f} ({row['compile_seconds']:.0f})",
                f"{(row['peak_device_megabytes'] or row['peak_host_megabytes']) / 1024:.1f}",
            ]
            for shape, own in _by_shape(rows, task).items()
            for row in own
        ]
        if cells:
            header = ["Work", "Side", "Images/s", "Ratio", "Cold (compiling), s", "Peak GB"]
            parts.append(f"### {title}\n\n{table(header, cells)}")
    return "\n\n".join(parts)


def plot(rows: Sequence[Record], path: Path) -> None:
    """Ours over PyTorch's fastest setting of each line."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import NullLocator

    tasks = {task: shapes for task in _TITLES if (shapes := _by_shape(rows, task))}
    heights = [len(shapes) + 1 for shapes in tasks.values()]
    figure = Figure((8, 1.2 + 0.28 * sum(heights)), layout="constrained")
    panels = figure.subplots(len(tasks), sharex=True, height_ratios=heights, squeeze=False)[:, 0]
    for panel, (task, shapes) in zip(panels, tasks.items(), strict=True):
        for line, (marker, colour) in _MARKS.items():
            points = [
                (own[0]["median"] / max(theirs), y)
                for y, own in enumerate(shapes.values())
                if (
                    theirs := [
                        r["median"] for r in own if (r["side"], r["line"]) == ("pytorch", line)
                    ]
                )
            ]
            if points:
                label = _LINE_NAMES[line] if panel is panels[0] else None
                panel.plot(*zip(*points, strict=True), marker, color=colour, label=label)
        panel.set(yticks=range(len(shapes)), yticklabels=list(shapes), ylim=(len(shapes), -1))
        panel.set_title(_TITLES[task], loc="left", fontsize=10)
        panel.axvline(1, color="black", linewidth=0.8)
        panel.grid(color="#eeeeee")
    panels[-1].set(xlabel="hrl-jax's images a second over PyTorch's fastest", xscale="log")
    low, high = panels[-1].get_xlim()
    ticks = [t for t in (0.5, 0.7, 1, 1.5, 2, 3, 5, 10, 20) if low / 1.5 < t < high * 1.3]
    panels[-1].set_xticks(ticks, [f"{tick}×" for tick in ticks])
    panels[-1].xaxis.set_minor_locator(NullLocator())
    figure.legend(loc="outside upper right", ncols=3, frameon=False)
    save_figure(figure, path)


def main() -> None:
    page = _ROOT / "docs" / "speed.md"
    for path in sorted((_ROOT / "experiments" / "results").glob("throughput-*.json")):
        rows = json.loads(path.read_bytes())["rows"]
        plot(rows, page.with_name(f"{path.stem}.svg"))
        block = f"![Ratios to PyTorch]({path.stem}.svg)\n\n{markdown(rows)}"
        replace_section(page, path.stem, block)


if __name__ == "__main__":
    main()
