"""`hrl predict`: seconds for one image as a whole command.

    python -m experiments.prediction

The weights are random and the image generated, which does not change the time.
"""

import json
import os
import statistics
import tempfile
from pathlib import Path
from typing import Any

from experiments.commands.process import HRL, run
from experiments.commands.sets import ImageSet, generate
from hrl_jax.files import write_json
from hrl_jax.inference.members import FineTuned
from hrl_jax.inference.model import Member, Model
from hrl_jax.models.weights import load_weights, random_head

RESULTS = Path(__file__).parent / "results" / "prediction.json"


def make_model(root: Path, name: str, size: int) -> Path:
    weights = load_weights(name, "random") | random_head(name, 7, seed=0)
    member = Member(FineTuned(name, size, "squash"), weights)
    Model(tuple("abcdefg"), (member,), (1 / 7,) * 7).save(root / name)
    return root / name


def predict(model: Path, image: Path) -> float:
    return run(*HRL, "predict", f"--model={model}", f"--data={image}")[0]


def latency(root: Path) -> dict[str, Any]:
    image = next(generate(ImageSet("one", 1, (600, 450)), root / "one").rglob("*.jpg"))
    results = {}
    for name, size in (("resnet18", 128), ("resnet50", 224)):
        model = make_model(root, name, size)
        first, *warm = (predict(model, image) for _ in range(4))
        results[f"{name}_{size}px"] = {"first": first, "warm": statistics.median(warm)}
    return results


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["HRL_CACHE"] = f"{scratch}/cache"
        results = {"seconds_for_one_image": latency(Path(scratch)), "cores": os.cpu_count()}
    write_json(RESULTS, results)
    print(json.dumps(results, indent=2))
