"""`hrl predict`: seconds for one image from a warm start, and peak memory against image count.

python experiments/prediction.py [latency] [memory]

The weights are random and the images generated, which changes neither figure.
"""

import io
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from hrl_jax.files import write_json

RESULTS = Path(__file__).parent / "results" / "prediction.json"
# In a process of its own: a child's peak memory starts from its parent's size.
SAVE_MODEL = """
import pathlib, sys, numpy as np
from hrl_jax.inference.members import FineTuned
from hrl_jax.inference.model import Member, Model
from hrl_jax.models.weights import load_weights, outline
folder, name, size = sys.argv[1:]
head = np.zeros((7, outline(name).pooled_width), np.float32)
weights = load_weights(name, "random") | {"head/weight": head, "head/bias": head[:, 0]}
member = Member(FineTuned(name, int(size), "squash"), weights)
Model(tuple("abcdefg"), (member,), (1 / 7,) * 7).save(pathlib.Path(folder))
"""


def make_model(root: Path, name: str, size: int) -> Path:
    subprocess.run([sys.executable, "-c", SAVE_MODEL, root / name, name, str(size)], check=True)
    return root / name


def make_images(folder: Path, count: int, size: tuple[int, int]) -> Path:
    folder.mkdir()
    coarse = np.random.default_rng(0).integers(256, size=(9, 12, 3), dtype=np.uint8)
    encoded = io.BytesIO()
    Image.fromarray(coarse).resize(size).save(encoded, "JPEG")
    for index in range(count):
        (folder / f"ISIC_{index:07}.jpg").write_bytes(encoded.getvalue())
    return folder


def predict(model: Path, data: Path, *flags: str) -> tuple[float, float]:
    """Seconds and peak megabytes of the whole command."""
    command = [sys.executable, "-m", "hrl_jax", "predict", f"--model={model}", f"--data={data}"]
    started = time.perf_counter()
    process = subprocess.Popen([*command, *flags], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("hrl predict failed")
    return round(time.perf_counter() - started, 2), round(usage.ru_maxrss / 1024)


def latency(root: Path) -> dict[str, Any]:
    image = next(make_images(root / "one", 1, (600, 450)).iterdir())
    results = {}
    for name, size in (("resnet18", 128), ("resnet50", 224)):
        model = make_model(root, name, size)
        first, *warm = (predict(model, image)[0] for _ in range(4))
        results[f"{name}_{size}px"] = {"first": first, "warm": statistics.median(warm)}
    return results


def memory(root: Path) -> dict[str, Any]:
    """A small input makes the list of files as large a part of the memory as it can be."""
    model, results = make_model(root, "resnet18", 32), {}
    for count in (1000, 100_000):
        images = make_images(root / str(count), count, (48, 36))
        for _ in range(2 if count == 1000 else 1):  # The very first run compiles.
            results[f"{count}_images"] = predict(model, images, f"--out={root}/{count}.csv")[1]
    return results


if __name__ == "__main__":
    parts = {"latency": ("seconds_for_one_image", latency), "memory": ("peak_megabytes", memory)}
    results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    for part in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["HRL_CACHE"] = f"{scratch}/cache"
            results[parts[part][0]] = parts[part][1](Path(scratch))
    write_json(RESULTS, results | {"cores": os.cpu_count()})
    print(json.dumps(results, indent=2))
