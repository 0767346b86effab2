"""Which runs the race needs: the expert's best, and our shortest that is as good."""

from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import Any

from experiments.recipe.trial import Trial

type Result = Mapping[str, Any]
type Run = Callable[[Trial], Result]

_SEARCH_EPOCHS, _MOST_EPOCHS = 4, 32
_LEAST_GAIN = 0.002  # Of mean AUC, for which the expert would train twice as long.
_OUR_LENGTHS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
# What makes the expert's recipe of `default`.
_PLAIN = {
    "spil.enabled": False,
    "model.frozen_stages": 0,
    "model.closed_form_start": False,
    "model.closed_form_finish": False,
    "train.few_images": 0,
    "test_time_augmentation": False,
}


def mean(results: Sequence[Result], key: str = "mean_auc") -> float:
    return fmean(result[key] for result in results)


def best_rate(run: Run, network: Mapping[str, Any], rate: float) -> float:
    """Doubles or halves the rate until both neighbours score lower, on one seed."""

    def auc(rate: float) -> float:
        settings = {**network, "epochs": _SEARCH_EPOCHS, "rate": rate}
        return run(Trial("expert", settings))["mean_auc"]

    while (better := max(rate, rate / 2, rate * 2, key=auc)) != rate:
        rate = better
    return rate


def race(
    run: Run, network: Mapping[str, Any], rate: float, seeds: Sequence[int]
) -> dict[str, list[Result]]:
    """Each contestant's runs, by title. `run` must remember the trials that it has seen."""

    def runs(side: str, settings: Mapping[str, Any]) -> list[Result]:
        return [run(Trial(side, settings, seed)) for seed in seeds]

    def expert(epochs: int) -> list[Result]:
        return runs("expert", {**network, "epochs": epochs, "rate": rate})

    length = _SEARCH_EPOCHS
    while length < _MOST_EPOCHS and mean(expert(2 * length)) >= mean(expert(length)) + _LEAST_GAIN:
        length *= 2
    name, _, tag = network["model"].partition(".")
    same = {"model.name": name, "model.weights": tag, "data.image_size": network["size"]}
    plain = same | _PLAIN | {"train.epochs": length, "train.learning_rate": rate}
    for epochs in _OUR_LENGTHS:
        ours = runs("ours", same | {"train.epochs": epochs})
        if mean(ours) >= mean(expert(length)):
            break
    return {
        "The expert's script": expert(length),
        "Its recipe in hrl-jax": runs("ours", plain),
        "`default`, cut short": ours,
    }
