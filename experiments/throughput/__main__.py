"""Images a second, beside PyTorch with timm. Needs no network and no data.

    python -m experiments.throughput [--quick]

The sides take turns, each job in its own process. Results are saved as they come, and the same
command goes on where it stopped. `python -m experiments.throughput.tables` draws them.
"""

import argparse
import contextlib
import importlib.metadata
import itertools
import json
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

from experiments.throughput.tables import markdown, summarise
from experiments.throughput.work import Job, jpegs
from hrl_jax.files import write_json

_QUICK_SECONDS = 450

# Model, image size, batch, images. The first of each model runs every line.
_SHAPES = {
    "cpu": [
        ("resnet18", 128, 32, 1024),
        ("resnet50", 224, 32, 256),
        ("densenet121", 160, 32, 256),
        ("resnet18", 224, 8, 256),
        ("resnet50", 160, 8, 256),
        ("densenet121", 224, 8, 256),
        ("resnet18", 96, 128, 1024),
    ],
    "gpu": [
        (model, 224, batch, 8192)
        for batch in (256, 32)
        for model in ("resnet50", "resnet18", "densenet121")
    ],
    "tiny": [("resnet18", 32, 4, 32)],
}
# Task, side, line, and whether it runs only on the first shape of each model on a CPU.
_LINES = [
    ("training", "ours", "device", False),
    ("training", "ours", "files", True),
    ("training", "ours", "bare", True),
    ("training", "pytorch", "bare float32", False),
    ("training", "pytorch", "bare", False),
    ("training", "pytorch", "device", True),
    ("training", "pytorch", "files", True),
    ("training", "pytorch", "device compiled", True),
    ("inference", "ours", "bare", False),
    ("inference", "pytorch", "bare", False),
    ("inference", "pytorch", "bare compiled", True),
    ("spil", "ours", "bare", True),
    ("spil", "pytorch", "bare", True),
]
# On a CPU the step hides the loader; on a GPU, compiling might speed every line up.
_GPU_LINES = [("training", "pytorch", "files compiled"), ("training", "pytorch", "bare compiled")]


def plan(kind: str) -> list[Job]:
    shapes = _SHAPES[kind]
    jobs = [
        Job(*shape, *line)
        for index, shape in enumerate(shapes)
        for *line, only_first in _LINES
        if not (only_first and kind == "cpu" and index >= 3)
    ]
    return jobs + [Job(*shape, *line) for shape in shapes for line in _GPU_LINES if kind == "gpu"]


def run_worker(jobs: list[Job], folder: Path, seconds: float | None) -> list[dict[str, Any]]:
    """A job that fails prints its traceback, and is missing from the results."""
    command = [sys.executable, "-m", "experiments.throughput.worker", str(folder)]
    command.append(json.dumps([asdict(job) for job in jobs]))
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, process_group=0) as worker:
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                worker.wait(seconds)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(worker.pid, signal.SIGKILL)
        lines = worker.communicate()[0].splitlines()
    return [json.loads(line) for line in lines if line.startswith('{"job"')]


def machine() -> dict[str, Any]:
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    libraries = ("jax", "flax", "optax", "torch", "timm", "numpy")
    return {
        "processor": processor[1] if processor else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "versions": {"python": platform.python_version()}
        | {name: importlib.metadata.version(name) for name in libraries},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", choices=_SHAPES, help="by default gpu if there is one")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--quick", action="store_true", help="one repeat, cut at eight minutes")
    parser.add_argument("--only", default="", help="a pattern, such as 'resnet50.*training'")
    parser.add_argument("--out", type=Path, help="by default experiments/results/throughput-*.json")
    arguments = parser.parse_args()
    kind = arguments.shapes or ("gpu" if shutil.which("nvidia-smi") else "cpu")
    out = arguments.out or Path(__file__).parents[1] / "results" / f"throughput-{kind}.json"
    runs = json.loads(out.read_bytes())["runs"] if out.exists() else []
    jobs = [
        j for j in plan(kind) if re.search(arguments.only, " ".join(map(str, vars(j).values())))
    ]
    deadline = time.monotonic() + _QUICK_SECONDS

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        jpegs(folder, max(job.images for job in jobs))
        for repeat in range(1 if arguments.quick else arguments.repeats):
            done = [run["job"] for run in runs]
            missing = [job for job in jobs if done.count(asdict(job)) <= repeat]
            for _, turn in itertools.groupby(missing, lambda j: (j.model, j.batch, j.task, j.side)):
                left = deadline - time.monotonic() if arguments.quick else None
                if left is not None and left <= 0:
                    break
                for run in run_worker(list(turn), folder, left):
                    print(*run["job"].values(), run["images_a_second"], file=sys.stderr)
                    runs.append(run)
                write_json(out, {**machine(), "summary": summarise(runs), "runs": runs})
        if (folder / "profile").exists():
            shutil.copytree(folder / "profile", out.with_suffix(".profile"), dirs_exist_ok=True)
    print(markdown(summarise(runs)))


if __name__ == "__main__":
    main()
