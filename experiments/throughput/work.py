"""What both sides are given, and how both are timed."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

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


@dataclass(frozen=True)
class Job:
    """What one process does: some lines of one side, on one shape of work."""

    model: str
    size: int
    batch: int
    images: int
    task: str  # training, inference or spil.
    side: str  # ours or pytorch.
    setting: str  # Ours is auto. PyTorch's is float32, bfloat16, or compiled in the faster one.
    lines: tuple[str, ...] = ("bare",)  # Where batches come from: bare, device or files.


type Line = Callable[[int], float]  # Runs that many steps to their end; gives seconds a step.


def timed(run: Callable[[int], object]) -> Line:
    def line(steps: int) -> float:
        begun = time.perf_counter()
        run(steps)
        return (time.perf_counter() - begun) / steps

    return line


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
