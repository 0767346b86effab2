"""Each job as a command and as a Python call. `out` is a new name each time."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import hrl_jax

# So small a network leaves what grows with the images, and not with the model, to be seen.
RECIPE = {"data.image_size": 32, "train.epochs": 1, "test_time_augmentation": False}


class Job(NamedTuple):
    flags: str
    call: Callable[..., Any]  # Of `data`, `run` and `out`.


def _train(data: Path, run: Path, out: Path) -> Any:
    return hrl_jax.train(data, workdir=out, overrides=RECIPE)


_TRAINING = "train --data={data} " + " ".join(f"--config.{k}={v}" for k, v in RECIPE.items())

# In order: `train` leaves the run, and `predict` the file that `evaluate` scores.
JOBS = {
    "prepare": Job(
        "prepare --data={data} --out={out}", lambda data, run, out: hrl_jax.prepare(data, out)
    ),
    "audit": Job(
        "audit --data={data} --workdir={out}", lambda data, run, out: hrl_jax.audit(data, out)
    ),
    "train": Job(_TRAINING + " --workdir={out}", _train),
    "predict": Job(
        "predict --model={run} --data={data} --out={out}",
        lambda data, run, out: hrl_jax.predict(run, data, out),
    ),
    "evaluate": Job(
        "evaluate --predictions={run}.csv --data={data}",
        lambda data, run, out: hrl_jax.evaluate(f"{run}.csv", data),
    ),
    "compare": Job("compare {run} {run}", lambda data, run, out: hrl_jax.compare(run, run)),
    "export": Job(
        "export --model={run} --out={out}", lambda data, run, out: hrl_jax.export(run, out)
    ),
}
