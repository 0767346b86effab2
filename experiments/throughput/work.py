"""What both sides are given, and how both are timed."""

import math
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

CLASSES = 7
AUGMENTATION: dict[str, Any] = {
    "smallest_area": 0.7,
    "aspect": 4 / 3,
    "rotation": 90.0,
    "brightness": 0.2,
    "contrast": 0.2,
    "saturation": 0.2,
    "hue": 0.02,
}
_DISTINCT_IMAGES = 16
_WINDOW_SECONDS = 0.5


@dataclass(frozen=True)
class Job:
    """One line of one side, on one shape of work."""

    model: str
    size: int
    batch: int
    images: int
    task: str  # training, inference or spil.
    side: str  # ours or pytorch.
    line: str  # bare, device or files; with " float32" or " compiled" on PyTorch's side.


class Workload(NamedTuple):
    steps: Iterator[Any]  # Each item taken launches one step.
    wait: Callable[[Any], Any]  # Returns once the step that gave the item has finished.
    images_a_step: int


def measure(workload: Workload, setup_seconds: float, windows: int) -> dict[str, float]:
    """The rate is the median over windows of steps, with no waiting inside a window."""
    steps, wait, images = workload

    def run(count: int) -> float:
        begun = time.perf_counter()
        for _ in range(count):
            last = next(steps)
        wait(last)
        return (time.perf_counter() - begun) / count

    first = run(1)
    count = math.ceil(_WINDOW_SECONDS / run(1))
    steady = statistics.median(run(count) for _ in range(windows))
    return {
        "images_a_second": images / steady,
        "cold_seconds": setup_seconds + first,
        "compile_seconds": max(first - steady, 0),
    }


def labels(job: Job) -> np.ndarray:
    return np.arange(job.images) % CLASSES


def pixels(job: Job) -> np.ndarray:
    shape = (job.images, job.size, job.size, 3)
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def jpegs(folder: Path, count: int) -> list[Path]:
    """600×450, like HAM10000, at about 100 kB each. Written once for all jobs."""
    files = [folder / "images" / f"{index}.jpg" for index in range(count)]
    if not files[-1].exists():
        files[0].parent.mkdir(exist_ok=True)
        generator = np.random.default_rng(0)
        for file in files[:_DISTINCT_IMAGES]:
            blotches = Image.fromarray(generator.integers(60, 220, (9, 12, 3), np.uint8))
            grain = generator.normal(0, 7, (450, 600, 1))
            image = np.asarray(blotches.resize((600, 450), Image.Resampling.BICUBIC)) + grain
            Image.fromarray(image.clip(0, 255).astype(np.uint8)).save(file, quality=92)
        for index, file in enumerate(files[_DISTINCT_IMAGES:]):
            # Bytes after the picture's end make each a different file to a cache.
            file.write_bytes(files[index % _DISTINCT_IMAGES].read_bytes() + str(index).encode())
    return files
