"""From the arms' curves to the study's figures."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import stats

from experiments.convergence.protocol import ARMS

SHARES = (0.95, 0.98, 0.99)
_TRAILING_EPOCHS = 3


@dataclass(frozen=True)
class Result:
    """One arm's finished runs."""

    runs: dict[int, dict[str, Any]]  # By seed.
    seconds: dict[str, Any] | None

    def curves(self, key: str) -> Float[np.ndarray, "seeds epochs"]:
        return np.array([run[key] for run in self.runs.values()])

    def by_seed(self, values: Float[np.ndarray, " seeds"]) -> dict[int, float]:
        return dict(zip(self.runs, values.tolist(), strict=True))

    def axis(self, unit: str) -> Float[np.ndarray, " epochs"] | None:
        """Where each epoch ends, in epochs, images or seconds. None if it has not been timed."""
        images = self.curves("images")[0]
        done = np.arange(len(images))
        if unit == "seconds":
            if self.seconds is None:
                return None
            return self.seconds["first_epoch"] + self.seconds["later_epoch"] * done
        return done + 1 if unit == "epochs" else images.cumsum()


def read_results(folder: Path) -> dict[str, Result]:
    results = {}
    for name in ARMS:
        files = {path.stem.rpartition("-")[2]: path for path in folder.glob(f"{name}-*.json")}
        saved = {key: json.loads(path.read_bytes()) for key, path in sorted(files.items())}
        seconds = saved.pop("seconds", None)
        if saved:
            results[name] = Result({int(seed): run for seed, run in saved.items()}, seconds)
    return results


def trailing_mean(curves: Float[np.ndarray, "seeds epochs"]) -> Float[np.ndarray, "seeds epochs"]:
    """The first epochs average the fewer that there are."""
    ends = range(1, curves.shape[1] + 1)
    return np.stack([curves[:, max(end - _TRAILING_EPOCHS, 0) : end].mean(1) for end in ends], 1)


def epochs_to(
    target: float, curves: Float[np.ndarray, "seeds epochs"]
) -> Float[np.ndarray, " seeds"]:
    """The first epoch whose trailing mean reaches the target; infinite if none does."""
    reached = trailing_mean(curves) >= target
    return np.where(reached.any(1), reached.argmax(1) + 1, np.inf)


class Difference(NamedTuple):
    mean: float
    margin: float  # Half of Student's 95% interval.
    detectable: float  # The true difference that a paired t-test finds about four times in five.


def paired(own: dict[int, float], other: dict[int, float]) -> Difference | None:
    """Over the seeds that both have. None with fewer than two, or if one never got there."""
    differences = np.array([own[seed] - other[seed] for seed in own.keys() & other.keys()])
    if len(differences) < 2 or not np.isfinite(differences).all():
        return None
    error, student = stats.sem(differences), stats.t(len(differences) - 1)
    margin = student.ppf(0.975) * error
    return Difference(differences.mean(), margin, margin + student.ppf(0.8) * error)
