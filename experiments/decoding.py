"""Decoding speed: a cold image store against a two-worker Pillow DataLoader.

    python experiments/decoding.py SAMPLES

SAMPLES is a folder of original JPEGs, of 600×450 and of 6 megapixels. Each side makes 224×224
uint8 images of every file. The store also hashes the files and writes its pixels to disk.
"""

import argparse
import io
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import PIL
import torch
from PIL import Image

from hrl_jax.data.decoding import map_files, opened
from hrl_jax.data.store import open_store
from hrl_jax.files import write_json

SIZE = 224


class PillowImages:
    """What torchvision's ImageFolder does with Resize, before any conversion to float."""

    def __init__(self, files: list[Path]) -> None:
        self.files = files

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> np.ndarray:
        with Image.open(self.files[index]) as image:
            return np.array(image.convert("RGB").resize((SIZE, SIZE), Image.Resampling.BILINEAR))


def run_loader(files: list[Path]) -> None:
    # Forked workers start at once, which is the loader's best case.
    for _ in torch.utils.data.DataLoader(
        PillowImages(files), batch_size=8, num_workers=2, multiprocessing_context="fork"
    ):
        pass


def run_store(files: list[Path]) -> None:
    with tempfile.TemporaryDirectory() as cache:
        os.environ["HRL_CACHE"] = cache
        open_store(files, SIZE)


def run_bound(files: list[Path]) -> None:
    """Only the entropy decoding, which no reader can skip: libjpeg at an eighth of the size."""

    def scan(data: bytes) -> None:
        with opened(data) as image:
            image.draft(None, (1, 1))
            image.load()

    list(map_files(scan, files))


def seconds(work: Callable[[], None]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def compare(originals: list[bytes], count: int, repeats: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{index}.jpg") for index in range(count)]
        for index, file in enumerate(files):
            # Bytes after the picture's end make every file a different one to the cache.
            file.write_bytes(originals[index % len(originals)] + str(index).encode())
        sides = [partial(run, files) for run in (run_loader, run_store, run_bound)]
        timings = [[seconds(side) for side in sides] for _ in range(repeats)]
    loader, store, bound = (count / statistics.median(side) for side in zip(*timings, strict=True))
    return {
        "files": count,
        "kilobytes": round(statistics.mean(map(len, originals)) / 1000),
        "loader_images_a_second": round(loader, 1),
        "store_images_a_second": round(store, 1),
        "ratio": round(store / loader, 2),
        "entropy_decoding_alone_ratio": round(bound / loader, 2),
    }


def saved_again(data: bytes) -> bytes:
    buffer = io.BytesIO()
    Image.open(io.BytesIO(data)).save(buffer, "JPEG", quality=90)
    return buffer.getvalue()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("samples", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results/decoding.json")
    arguments = parser.parse_args()
    samples = [path.read_bytes() for path in sorted(arguments.samples.glob("*.jpg"))]
    small = [data for data in samples if Image.open(io.BytesIO(data)).size == (600, 450)]
    cases = {
        "600x450 originals": (small, 600),
        "600x450 at quality 90": (list(map(saved_again, small)), 600),
        "6 megapixels": ([data for data in samples if data not in small], 64),
    }
    results = {}
    for name, (originals, count) in cases.items():
        results[name] = compare(originals, count, arguments.repeats)
        print(name, results[name])
    versions = {"pillow": PIL.__version__, "torch": str(torch.__version__)}
    write_json(arguments.out, {"cores": os.cpu_count(), **versions, "results": results})


if __name__ == "__main__":
    main()
