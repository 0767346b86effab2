"""How often the 95% intervals hold the truth, in simulation, and how long they take.

python experiments/intervals.py [coverage] [speed]
"""

import json
import platform
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from hrl_jax.files import write_json
from hrl_jax.scoring.calibration import softmax
from hrl_jax.scoring.intervals import intervals, paired_differences
from hrl_jax.scoring.metrics import CLASS_TITLES, TITLES, score

RESULTS = Path(__file__).parent / "results" / "intervals.json"
# Groups, the classes' shares, and how far apart the classes are.
SETTINGS = {
    "like_ham10000_test": (1100, (3.0, 4.4, 9.7, 1.0, 8.2, 72.4, 1.3), 2.2),
    "small": (100, (20.0, 52.0, 28.0), 1.6),
}


def simulate(
    random: np.random.Generator, groups: int, shares: tuple[float, ...], distance: float
) -> tuple[np.ndarray, list[np.ndarray], np.ndarray]:
    """Labels, two equally good models' probabilities, and groups, whose images err together."""
    classes = len(shares)
    member = np.repeat(np.arange(groups), 1 + random.poisson(0.6, groups))
    labels = random.choice(classes, groups, p=np.array(shares) / sum(shares))[member]
    shared = (
        distance * np.eye(classes)[labels] + 0.7 * random.normal(size=(groups, classes))[member]
    )
    models = [
        softmax(
            shared
            + 0.5 * random.normal(size=(groups, classes))[member]
            + 0.5 * random.normal(size=shared.shape)
        )
        for _ in range(2)
    ]
    return labels, models, member


def coverage(setting: str, trials: int = 2000, resamples: int = 200) -> dict[str, Any]:
    groups, shares, distance = SETTINGS[setting]
    random, classes = np.random.default_rng(0), [str(share) for share in shares]
    labels, (population, _), _ = simulate(random, 500_000, shares, distance)
    truth = score(labels, population, classes)
    held: dict[str, list[bool]] = {}

    def note(name: str, bounds: list[float] | None, value: float) -> None:
        if bounds:
            held.setdefault(name, []).append(bounds[0] <= value <= bounds[1])

    for _ in range(trials):
        labels, models, member = simulate(random, groups, shares, distance)
        cases = labels, models[0], classes
        by_group = intervals(*cases, member, resamples=resamples)
        by_image = intervals(*cases, np.arange(len(labels)), resamples=resamples)
        [paired] = paired_differences(labels, models, classes, member, resamples=resamples)
        for name in filter(truth.__contains__, TITLES):
            note(name, by_group[name], truth[name])
            note(f"{name}, resampling images", by_image[name], truth[name])
            note(f"{name}, paired difference", paired[name]["interval"], 0)
        for label in classes:
            for name in CLASS_TITLES:
                bounds, value = by_group["per_class"][label][name], truth["per_class"][label][name]
                note(f"{name} of the class with {label}%", bounds, value)
    rates = {name: round(float(np.mean(hits)), 3) for name, hits in held.items()}
    return {"groups": groups, "trials": trials, "resamples": resamples, "coverage": rates}


def speed(images: int = 10_000, resamples: int = 2000) -> dict[str, Any]:
    _, shares, distance = SETTINGS["like_ham10000_test"]
    labels, (model, _), member = simulate(np.random.default_rng(0), images, shares, distance)
    seconds = []
    for _ in range(3):
        started = time.perf_counter()
        intervals(labels[:images], model[:images], "abcdefg", member[:images], resamples=resamples)
        seconds.append(round(time.perf_counter() - started, 2))
    versions = {"python": platform.python_version(), "numpy": np.__version__}
    return {"images": images, "resamples": resamples, "seconds": seconds, **versions}


if __name__ == "__main__":
    parts = sys.argv[1:] or ["coverage", "speed"]
    results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    if "coverage" in parts:
        results |= {setting: coverage(setting) for setting in SETTINGS}
    if "speed" in parts:
        results["speed"] = speed()
    write_json(RESULTS, results)
    print(json.dumps(results, indent=2))
