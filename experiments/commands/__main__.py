"""Seconds and memory of every command and Python function. Needs Linux and an idle machine.

    python -m experiments.commands [--sets 100 10000] [--jobs audit predict]

Results are saved as they come, and the same command goes on where it stopped.
"""

import argparse
import json
import os
import shutil
import statistics
import sys
from pathlib import Path
from typing import Any

from experiments.commands.jobs import JOBS
from experiments.commands.process import HRL, run
from experiments.commands.sets import SETS, generate
from experiments.output import machine, replace_section, table
from hrl_jax.cache import COMPUTED
from hrl_jax.files import write_json

_ROOT = Path(__file__).parents[2]
_LARGE = 50_000  # From here on one search serves all jobs, and Python is timed warm alone.
_CALLS = """
import sys, time
from experiments.commands.jobs import JOBS
name, data, run, *outs = sys.argv[1:]
for out in outs:
    started = time.perf_counter()
    JOBS[name].call(data, run, out)
    print(time.perf_counter() - started)
"""
_COLUMNS = {
    "cold": "Command, cold",
    "warm": "warm",
    "python_cold": "Python, cold",
    "python_warm": "warm",
    "megabytes": "Peak MB",
}


def measure(name: str, data: Path, is_large: bool, folder: Path) -> dict[str, float]:
    trained, outs = folder / "run", [folder / f"out{index}" for index in range(4)]

    def empty_cache() -> None:
        for kind in set(COMPUTED) - ({"links"} if is_large and name != "prepare" else set()):
            shutil.rmtree(folder / "cache" / kind, ignore_errors=True)

    def command(out: Path) -> tuple[float, int, str]:
        words = JOBS[name].flags.split()
        return run(*HRL, *(word.format(data=data, run=trained, out=out) for word in words))

    os.environ["HRL_CACHE"] = str(folder / "cache")
    for out in folder.glob("out*"):
        shutil.rmtree(out) if out.is_dir() else out.unlink()
    empty_cache()
    cold, warm = command(outs[0]), command(outs[1])
    figures = {"cold": cold[0], "warm": warm[0], "megabytes": max(cold[1], warm[1])}
    if name == "train":
        figures["finished"] = command(outs[1])[0]
    if not is_large:
        empty_cache()
    calls = run(sys.executable, "-c", _CALLS, name, data, trained, *outs[2 + is_large :])[2]
    seconds = (round(float(line), 2) for line in reversed(calls.split()))
    figures |= dict(zip(("python_warm", "python_cold"), seconds, strict=False))
    if kept := {"train": trained, "predict": trained.with_suffix(".csv")}.get(name):
        shutil.rmtree(kept, ignore_errors=True)
        outs[0].replace(kept)
    return figures


def markdown(results: dict[str, Any]) -> str:
    def cell(value: float | None) -> str:
        return "" if value is None else f"{value:.2g}" if value < 10 else f"{value:,.0f}"

    rows = []
    for name in JOBS:
        for key, images in SETS.items():
            if figures := results["sets"].get(key, {}).get(name):
                rows.append([f"`{name}`", images.title, *(cell(figures.get(c)) for c in _COLUMNS)])
    finished = [
        cell(own["train"]["finished"]) for own in results["sets"].values() if "train" in own
    ]
    return (
        f"{table(['Job', 'Images', *_COLUMNS.values()], rows)}\n\n"
        f"`hrl train` on a finished run takes {', '.join(finished)} s on these sets, `hrl --help` "
        f"{results['help']:.2f} s and `hrl cache` {results['cache']:.2f} s."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--folder", type=Path, default=Path("runs/commands"), help="takes 12 GB")
    parser.add_argument("--out", type=Path, default=_ROOT / "experiments/results/commands.json")
    parser.add_argument("--docs", action="store_true", help="put the table into docs/speed.md")
    arguments = parser.parse_args()
    out, folder = arguments.out, arguments.folder.resolve()
    results = json.loads(out.read_bytes()) if out.exists() else machine() | {"sets": {}}
    for name, word in ("help", "--help"), ("cache", "cache"):
        if name not in results:
            results[name] = statistics.median(run(*HRL, word)[0] for _ in range(5))
    for key in arguments.sets:
        done, images = results["sets"].setdefault(key, {}), SETS[key]
        for name in (name for name in JOBS if name in arguments.jobs and name not in done):
            data = generate(images, folder / "images" / key)
            done[name] = measure(name, data, images.count >= _LARGE, folder / key)
            write_json(out, results)
            print(images.title, name, done[name], file=sys.stderr)
    print(markdown(results))
    if arguments.docs:
        replace_section(_ROOT / "docs/speed.md", "commands", markdown(results))


if __name__ == "__main__":
    main()
