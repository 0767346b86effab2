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
from hrl_jax.data.folds import Folds
from hrl_jax.data.options import ReadOptions
from hrl_jax.data.splits import describe
from hrl_jax.errors import UserError
from hrl_jax.files import Given, OneOrMore, as_names
from hrl_jax.nested import flatten
from hrl_jax.pipeline.config import ConfigSource, load_config
from hrl_jax.pipeline.cross_validation import cross_validate, divide
from hrl_jax.pipeline.dataset import Dataset, load_dataset, timed
from hrl_jax.pipeline.ensembles import Plan
from hrl_jax.pipeline.exposure import SEEN_BY_MEMBERS
from hrl_jax.pipeline.held_out import seen_by_members, unclear, without
from hrl_jax.pipeline.member_configs import as_flags
from hrl_jax.pipeline.results import summarise, write_results
from hrl_jax.pipeline.run_folder import RunFolder, as_begun, locked
from hrl_jax.pipeline.split_outputs import split_probabilities
from hrl_jax.pipeline.training_folder import TrainingFolder
from hrl_jax.spil import duplicates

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
    data: OneOrMore = (),
    *,
    config: ConfigSource | None = None,
    workdir: Given | None = None,
    overrides: Mapping[str, Any] | None = None,
    test_data: OneOrMore = (),
    profile: bool = False,
) -> Run:
    """Trains and scores a classifier, as `hrl train` does. Calling it again resumes.

    With no `data`, the default config runs on a small generated set.
    """
    sources, test_sources = as_names(data), as_names(test_data)
    if not sources and (config is not None or test_sources):
        raise UserError("give --data as well. --data=synthetic is a small generated set.")
    sources = sources or ["synthetic"]
    name = "default" if config is None or isinstance(config, ConfigDict) else os.fspath(config)
    settings = load_config(name if config is None else config, overrides)
    folder = Path(workdir or f"runs/{Path(sources[0]).resolve().stem}-{Path(name).stem}")
    settings = as_begun(folder.expanduser(), settings, overrides or ())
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
    plan, data = Plan.of(config), config.data
    open_ended = not any(learner.recipe.optimizer.depends_on_length for learner in plan.learners)
    run = RunFolder(folder, config, plan.weights_fingerprint, open_ended)
    dataset = load_dataset(
        sources,
        ReadOptions(**{key.name: data[key.name] for key in fields(ReadOptions)}),
        test_sources=test_sources,
        views=plan.views,
        split_seed=data.split_seed,
        split_fractions=data.split_fractions,
        leaks=data.leaks,
        for_folds=bool(config.folds),
        saved_links=run.links,
    )
    dataset, folds = _hold_out(config, dataset, plan)
    split, catalog, store = dataset.split, dataset.split.catalog, dataset.stores[plan.views[0]]
    say(describe(split))
    for own in folds.splits if folds else [split]:
        plan.check(replace(dataset, split=own))
    if metrics := run.begin(split, dataset.links, store.digests, folds.of_image if folds else None):
        say(f"{folder} is already finished.")
        return Run(folder, metrics)

    labels = dict(zip(catalog.ids.tolist(), np.array(catalog.classes)[catalog.labels], strict=True))
    training = TrainingFolder(folder, labels, profile)
    if folds:
        model, probabilities = cross_validate(plan, dataset, folds, training)
    else:
        model, validation = plan.fit(dataset, training)
        with timed(dataset.seconds, "Prediction"):
            test = split_probabilities(model, dataset, "test")
        probabilities = {"validation": validation, "test": test}

    if devices.is_first_host():
        training.sum_up_parts()
        if plan.reused:
            plan.exposure.write(folder / SEEN_BY_MEMBERS)
        model = replace(model, tree=dataset.tree)
        model.save(folder / "model")
        write_results(
            folder,
            split,
            probabilities,
            model,
            store.pixels,
            seconds=dataset.seconds,
            command=command,
            folds=folds,
        )
    devices.wait_for_hosts("results written")
    return Run(folder, run.metrics())


def _hold_out(config: ConfigDict, dataset: Dataset, plan: Plan) -> tuple[Dataset, Folds | None]:
    """The final split: without the held-out images that must not be scored, and with its folds."""
    split, store = dataset.split, dataset.stores[duplicates.VIEW]
    if plan.reused:
        split = without(split, seen_by_members(split, store, plan.exposure))
    judged = (split.catalog.splits != "train") | bool(config.folds)
    reasons = unclear(split, store, judged & config.data.filter_held_out)
    folds = divide(config, split, reasons) if config.folds else None
    return replace(dataset, split=folds.whole if folds else without(split, reasons)), folds


def _command(
    sources: list[str], test_sources: list[str], name: str, config: ConfigDict, folder: Path
) -> str:
    """The shell command that repeats this run, however it was started."""
    named = flatten(load_config(name).to_dict())
    changes = as_flags(flatten(config.to_dict()), named)
    return shlex.join(
        [
            *("hrl", "train", f"--config={name}"),
            *(f"--data={source}" for source in sources),
            *(f"--test_data={source}" for source in test_sources),
            f"--workdir={folder}",
            *(f"--config.{key}={value}" for key, value in changes.items()),
        ]
    )
