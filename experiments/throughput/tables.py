"""Rewrites the tables and the plot of docs/speed.md from the benchmark's JSON.

python -m experiments.throughput.tables
"""

import json
import re
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from hrl_jax.files import write_text

type Record = dict[str, Any]

_ROOT = Path(__file__).parents[2]
_TITLES = {
    "training": "Training",
    "inference": "Inference",
    "spil": "S-PIL, from pixels to the confusing list",
}
_OUR_LINE = {"training": "device", "inference": "bare", "spil": "bare"}


def summarise(runs: Iterable[Record]) -> list[Record]:
    """Only a job's first run has no compiled code cached, so the cold figures are that run's."""
    by_job = defaultdict(list)
    for run in runs:
        by_job[tuple(run["job"].items())].append(run)
    return [
        dict(job)
        | {
            "repeats": len(repeats),
            "median": statistics.median(rates := [run["images_a_second"] for run in repeats]),
            "least": min(rates),
            "most": max(rates),
            **{key: repeats[0][key] for key in ("device", "cold_seconds", "compile_seconds")},
            **{key: max(run[key] for run in repeats) for key in repeats[0] if "peak" in key},
        }
        for job, repeats in by_job.items()
    ]


def _by_shape(summary: Sequence[Record], task: str) -> dict[str, dict[str, Record]]:
    shapes: dict[str, dict[str, Record]] = defaultdict(dict)
    for row in summary:
        if row["task"] == task:
            side = "hrl-jax" if row["side"] == "ours" else "PyTorch"
            shape = f"{row['model']}, {row['size']} px, batch {row['batch']}"
            shapes[shape][f"{side} {row['line']}"] = row
    return {name: lines for name, lines in shapes.items() if f"hrl-jax {_OUR_LINE[task]}" in lines}


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def markdown(summary: Sequence[Record]) -> str:
    parts = []
    for task, title in _TITLES.items():
        rows = []
        for shape, lines in _by_shape(summary, task).items():
            ours = lines[f"hrl-jax {_OUR_LINE[task]}"]["median"]
            for index, (name, row) in enumerate(lines.items()):
                peak = row["peak_device_megabytes"] or row["peak_host_megabytes"]
                cells = [
                    "" if index else shape,
                    name if task == "training" else name.replace(" bare", ""),
                    f"{row['median']:,.1f} ({row['least']:,.1f}–{row['most']:,.1f})",
                    "" if row["side"] == "ours" else f"**{ours / row['median']:.2f}**",
                    f"{row['cold_seconds']:.0f} ({row['compile_seconds']:.0f})",
                    f"{peak / 1024:.1f}",
                ]
                rows.append(cells)
        if rows:
            header = ["Work", "Line", "Images/s", "Ratio", "Cold (compiling), s", "Peak GB"]
            parts.append(f"### {title}\n\n{_table(header, rows)}")
    return "\n\n".join(parts)


def plot(summary: Sequence[Record], path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure((8, 7), layout="constrained")
    tasks = {task: shapes for task in _TITLES if (shapes := _by_shape(summary, task))}
    heights = [len(shapes) + 1 for shapes in tasks.values()]
    panels = figure.subplots(len(tasks), sharex=True, height_ratios=heights, squeeze=False)[:, 0]
    marks = {
        "float32": ("o", "#999999"),
        "bfloat16": ("s", "#0072b2"),
        "compiled": ("D", "#d55e00"),
    }
    for panel, (task, shapes) in zip(panels, tasks.items(), strict=True):
        for kind, (marker, colour) in marks.items():
            for y, lines in enumerate(shapes.values()):
                theirs = [
                    row["median"]
                    for row in lines.values()
                    if row["side"] == "pytorch" and [*row["line"].split(), "bfloat16"][1] == kind
                ]
                if theirs:
                    ratio = lines[f"hrl-jax {_OUR_LINE[task]}"]["median"] / max(theirs)
                    label = f"PyTorch {kind}" if y == 0 and panel is panels[0] else None
                    panel.plot(ratio, y, marker, color=colour, label=label)
        panel.set(yticks=range(len(shapes)), yticklabels=list(shapes), ylim=(len(shapes), -1))
        panel.set_title(_TITLES[task], loc="left", fontsize=10)
        panel.axvline(1, color="black", linewidth=0.8)
        panel.grid(axis="y", color="#eeeeee")
    panels[-1].set(xlabel="hrl-jax's images a second over PyTorch's", xlim=(0, None))
    figure.legend(loc="outside upper right", ncols=3, frameon=False)
    with rc_context({"svg.hashsalt": "throughput", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def main() -> None:
    page = _ROOT / "docs" / "speed.md"
    for path in sorted((_ROOT / "experiments" / "results").glob("throughput-*.json")):
        summary = json.loads(path.read_bytes())["summary"]
        plot(summary, page.with_name(f"{path.stem}.svg"))
        block = f"\n![Ratios to PyTorch]({path.stem}.svg)\n\n{markdown(summary)}\n"
        between_marks = rf"(?<=<!-- {path.stem} -->).*(?=<!-- end of {path.stem} -->)"
        write_text(page, re.sub(between_marks, block, page.read_text("utf-8"), flags=re.DOTALL))


if __name__ == "__main__":
    main()
