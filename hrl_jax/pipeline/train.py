"""From a source to a finished run folder."""

import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from hrl_jax import devices
from hrl_jax.console import say
from hrl_jax.data.options import ReadOptions
from hrl_jax.errors import UserError
from hrl_jax.files import fingerprint
from hrl_jax.inference.members import ClosedForm, with_ridge_network
from hrl_jax.inference.model import Member, Model
from hrl_jax.models.weights import random_head, weights_digest
from hrl_jax.pipeline.config import ConfigSource, flatten, load_config
from hrl_jax.pipeline.dataset import Dataset, Sources, load_dataset, timed
from hrl_jax.pipeline.deep import fine_tune, make_feed, make_recipe, split_logits
from hrl_jax.pipeline.results import summarise, write_results
from hrl_jax.pipeline.run_folder import RunFolder, locked
from hrl_jax.pipeline.shallow import (
    Extractor,
    Fit,
    closed_form_head,
    fit_on_training_set,
)
from hrl_jax.scoring.calibration import softmax
from hrl_jax.scoring.metrics import fit_temperature
from hrl_jax.spil.ridge import RidgeOptions
from hrl_jax.spil.selection import most_confusing, squared_errors
from hrl_jax.training.feed import check_batch_size
from hrl_jax.training.loop import Trainer

_LESS_MEMORY = (
    "Raise train.accumulation, which splits each batch into parts, and run the command again. "
    "On an accelerator, train.images=streamed frees the images' memory."
)


@dataclass(frozen=True)
class Run:
    workdir: Path
    metrics: dict[str, Any]  # As in metrics.json.

    def __str__(self) -> str:
        return summarise(self.metrics, self.workdir)


def train(
    data: Sources = (),
    *,
    config: ConfigSource | None = None,
    workdir: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
    test_data: Sources = (),
    profile: bool = False,
) -> Run:
    """Trains and scores a classifier, as `hrl train` does. Calling it again resumes.

    With no `data`, the default config runs on a small generated set.
    """
    sources, test_sources = _as_list(data), _as_list(test_data)
    if not sources and (config is not None or test_sources):
        raise UserError("give --data as well. --data=synthetic is a small generated set.")
    sources = sources or ["synthetic"]
    name = "default" if config is None or isinstance(config, ConfigDict) else os.fspath(config)
    settings = load_config(name if config is None else config, overrides)
    folder = Path(workdir or f"runs/{Path(sources[0]).resolve().stem}-{Path(name).stem}")
    command = _command(sources, test_sources, name, settings, folder)
    devices.prepare()
    with locked(folder.expanduser()), devices.advice_when_out_of_memory(_LESS_MEMORY):
        return _run(sources, test_sources, settings, folder.expanduser(), command, profile)


def _run(
    sources: list[str],
    test_sources: list[str],
    config: ConfigDict,
    folder: Path,
    command: str,
    profile: bool,
) -> Run:
    # All that can be refused is tried before the long work.
    if config.train.epochs:
        check_batch_size(config.train.batch_size, config.train.accumulation)
    recipe = make_recipe(config)
    network = Extractor.of_model(config)
    spil = Extractor.of_spil(config, network) if config.spil.enabled else None
    extractors = [network, spil] if spil else [network]
    run = RunFolder(folder, config, fingerprint([weights_digest(e.weights) for e in extractors]))

    dataset = load_dataset(
        sources,
        ReadOptions(**{key.name: config.data[key.name] for key in fields(ReadOptions)}),
        test_sources=test_sources,
        views=[extractor.view for extractor in extractors],
        split_seed=config.data.split_seed,
        split_fractions=config.data.split_fractions,
        leaks=config.data.leaks,
    )
    store, split, seconds = dataset.stores[network.view], dataset.split, dataset.seconds
    if metrics := run.begin(split, store.digests[split.rows]):
        say(f"{folder} is already finished.")
        return Run(folder, metrics)

    confusing: list[str] = []
    if spil:
        with timed(seconds, "Descriptors and S-PIL"):
            fit = fit_on_training_set(dataset, spil, _ridge_options(config))
            confusing = _find_confusing(config, dataset, fit, run)
    if spil and not config.train.epochs:
        fit = fit.as_discriminant() if config.spil.discriminant else fit
        model = _closed_form_model(spil, fit, split.catalog.classes)
    else:
        if config.model.closed_form_start:
            with timed(seconds, "Closed-form start"):
                head = closed_form_head(dataset, network, spil, config.train.class_correction)
        else:
            head = random_head(config.model.name, len(split.catalog.classes), config.seed)
        with timed(seconds, "Training"):
            trainer = Trainer(recipe, network.weights | head, make_feed(config, dataset, confusing))
            model = fine_tune(
                config, dataset, trainer, run, folder / "profile" if profile else None
            )
            del trainer
    with timed(seconds, "Prediction"):
        model = replace(model, test_time_augmentation=config.test_time_augmentation)
        model, probabilities = _calibrate_and_predict(model, dataset)

    if devices.is_first_host():
        model.save(run.new_model_folder())
        write_results(
            folder, split, probabilities, model, store.pixels, seconds=seconds, command=command
        )
    devices.wait_for_hosts("results written")
    return Run(folder, run.metrics())


def _ridge_options(config: ConfigDict) -> RidgeOptions:
    spil = config.spil
    return RidgeOptions(spil.hidden, spil.class_weight_power, spil.ridge, config.seed)


def _find_confusing(config: ConfigDict, dataset: Dataset, fit: Fit, run: RunFolder) -> list[str]:
    catalog = dataset.split.catalog
    errors = squared_errors(fit.ridge, fit.labels, config.spil.ranking)
    worst = most_confusing(errors, config.spil.confusing_fraction)
    say(f"S-PIL finds {len(worst):,} of {len(errors):,} training images confusing.")
    ids, labels = catalog.ids[catalog.splits == "train"], np.array(catalog.classes)[fit.labels]
    return run.keep_confusing(ids[worst], labels[worst], errors[worst].astype(float).round(6))


def _closed_form_model(spil: Extractor, fit: Fit, classes: tuple[str, ...]) -> Model:
    descriptor = spil.descriptor
    function = ClosedForm(descriptor.extractor, *spil.view, descriptor.stages, descriptor.gabor)
    member = Member(function, with_ridge_network(spil.weights, fit.ridge.network))
    return Model(classes, (member,), tuple(fit.class_prior.tolist()), fit.temperature())


def _calibrate_and_predict(model: Model, dataset: Dataset) -> tuple[Model, dict[str, np.ndarray]]:
    """The only place where a model meets the test set."""
    catalog = dataset.split.catalog
    logits = {name: split_logits(model, dataset, name) for name in ("validation", "test")}
    if len(labels := catalog.labels[catalog.splits == "validation"]):
        temperature = fit_temperature(logits["validation"], labels, model.class_prior)
        model = replace(model, temperature=temperature)
    return model, {name: softmax(x.astype(float) / model.temperature) for name, x in logits.items()}


def _as_list(sources: Sources) -> list[str]:
    several = [sources] if isinstance(sources, str | os.PathLike) else sources
    return [os.fspath(source) for source in several]


def _command(
    sources: list[str], test_sources: list[str], name: str, config: ConfigDict, folder: Path
) -> str:
    """The shell command that repeats this run, however it was started."""
    named = flatten(load_config(name).to_dict())
    changes = {k: v for k, v in flatten(config.to_dict()).items() if v != named[k]}
    return shlex.join(
        [
            *("hrl", "train", f"--config={name}"),
            *(f"--data={source}" for source in sources),
            *(f"--test_data={source}" for source in test_sources),
            f"--workdir={folder}",
            *(f"--config.{key}={value}" for key, value in changes.items()),
        ]
    )
