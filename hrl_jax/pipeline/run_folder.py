"""A run folder while it is being written, and whether a command may go on in it."""

import importlib.metadata
import json
import platform
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from ml_collections import ConfigDict

import hrl_jax
from hrl_jax import devices
from hrl_jax.data.splits import Split
from hrl_jax.data.tables import read_table, write_table
from hrl_jax.errors import UserError, some
from hrl_jax.files import fingerprint, remove_partial, write_json
from hrl_jax.nested import flatten, within
from hrl_jax.pipeline.config import load_config
from hrl_jax.pipeline.finished import FinishedRun
from hrl_jax.pipeline.settings import base_config
from hrl_jax.spil.links import Links

FORMAT = 1

_RUN_FILES = (
    *("config.json", "split.csv", "confusing.csv", "history.csv", "metrics.json"),
    *("report.html", "predictions", "model", "checkpoints", "figures", "parts", "links.npz"),
)
_SPLIT_COLUMNS = ("image", "label", "group", "split", "digest")
_FREE_KEYS = {"train.accumulation", "train.images", "train.checkpoint_seconds", "data.image_folder"}
_LENGTH_KEYS = {"train.epochs", "train.patience"}
_LIBRARIES = {"jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "grain", "numpy", "pillow"}
_ELSEWHERE = "Choose a new --workdir."


class RunFolder:
    """Every host reads it, and only the first writes."""

    def __init__(self, path: Path, config: ConfigDict, weights: str, open_ended: bool) -> None:
        """Refuses a folder that holds anything else than a run of this recipe.

        `weights` is a fingerprint of the starting weights. `open_ended` says that no schedule
        depends on the number of epochs.
        """
        self.path, self._is_open_ended = path, open_ended
        self.links = path / "links.npz"
        self._record: dict[str, Any] = {
            "format": FORMAT,
            "config": json.loads(config.to_json()),
            "weights": weights,
            "versions": _versions(),
            "devices": devices.describe_devices(),
        }
        self._earlier = _read_record(path)
        changed = self._check_recipe(self._earlier) if self._earlier else set()
        if self._earlier:
            # `as_begun` goes by the keys that the record lacks, also when it resumes the next time.
            self._record["config"] = within(self._record["config"], self._earlier["config"])
        self._is_extended = bool(changed & _LENGTH_KEYS)

    def begin(
        self, split: Split, links: Links, digests: np.ndarray, folds: np.ndarray | None
    ) -> dict[str, Any] | None:
        """Refuses other data than before. Returns the metrics if the run is already finished.

        `links` and `digests` go by the rows of the source, before any image is left out.
        """
        catalog = split.catalog
        labels = np.array(catalog.classes)[catalog.labels]
        columns = (catalog.ids, labels, catalog.groups, catalog.splits, digests[split.rows])
        rows = list(zip(*(column.tolist() for column in columns), strict=True))
        data = {"layout": catalog.layout, "images": len(rows), "fingerprint": fingerprint(rows)}
        if self._earlier and self._earlier["data"]["fingerprint"] != data["fingerprint"]:
            raise UserError(
                f"{self.path} holds a run on other data: {self._difference(rows)}. {_ELSEWHERE}"
            )
        metrics = self.path / "metrics.json"
        if metrics.exists() and not self._is_extended:
            return self.metrics()
        devices.wait_for_hosts("run folder read")
        if devices.is_first_host():
            metrics.unlink(missing_ok=True)
            for pattern in ("predictions", "figures", "parts/**/"):
                for folder in list(self.path.glob(pattern)):
                    remove_partial(folder)
            remove_partial(self.path)
            write_json(self.path / "config.json", self._record | {"data": data})
            links.save(self.links, digests)
            more = {} if folds is None else {"fold": np.where(folds < 0, "", folds.astype(str))}
            more |= catalog.attributes
            table = zip(*columns, *more.values(), strict=True)
            write_table(self.path / "split.csv", [*_SPLIT_COLUMNS, *more], table)
            if dropped := {**split.dropped, **split.unscored}:
                write_table(self.path / "dropped.csv", ["image", "reason"], dropped.items())
        return None

    def metrics(self) -> dict[str, Any]:
        return FinishedRun(self.path).metrics

    def _check_recipe(self, earlier: Mapping[str, Any]) -> set[str]:
        # A key that is newer than the run has, in the base config, the value that changes nothing.
        old = flatten(json.loads(base_config().to_json())) | flatten(earlier["config"])
        new = flatten(self._record["config"])
        changed = {key for key in new if old[key] != new[key]}
        # The weights themselves are compared, wherever they now lie.
        free = _FREE_KEYS | {"train.patience"}
        if earlier["weights"] == self._record["weights"]:
            free |= {"model.weights", "spil.weights"}
        if self._is_open_ended and old["train.epochs"] and new["train.epochs"]:
            free |= {"train.epochs"}
        differences = [f"{key} was {old[key]!r}, is {new[key]!r}" for key in sorted(changed - free)]
        if not differences and earlier["weights"] != self._record["weights"]:
            differences = ["the starting weights have changed"]
        if differences:
            listed = "".join(f"\n  {difference}" for difference in differences)
            raise UserError(f"{self.path} holds a run with another recipe:{listed}\n{_ELSEWHERE}")
        if changed & _LENGTH_KEYS and new["train.epochs"]:
            self._check_can_extend(new["train.epochs"])
        return changed

    def _check_can_extend(self, epochs: int) -> None:
        history = self.path / "history.csv"
        done = len(read_table(history, ["epoch"]).rows) if history.exists() else 0
        if epochs < done:
            raise UserError(f"{self.path} has already trained for {done} epochs. {_ELSEWHERE}")
        if done and not any((self.path / "checkpoints").glob("*")):
            raise UserError(f"{self.path} has no checkpoint to train on from. {_ELSEWHERE}")

    def _difference(self, rows: list[tuple[str, ...]]) -> str:
        path = self.path / "split.csv"
        if not path.exists():
            return "its fingerprint differs"
        table = read_table(path)
        old = {row[0]: row for row in zip(*map(table.column, _SPLIT_COLUMNS), strict=True)}
        new = {row[0]: row for row in rows}
        found = {"new images": new.keys() - old.keys(), "missing images": old.keys() - new.keys()}
        for index, what in ((1, "label"), (4, "content"), (2, "group"), (3, "split")):
            both = old.keys() & new.keys()
            found[f"another {what} for"] = {i for i in both if old[i][index] != new[i][index]}
        return "; ".join(f"{what} {some(sorted(ids), 3)}" for what, ids in found.items() if ids)


def _read_record(path: Path) -> dict[str, Any] | None:
    present = [name for name in _RUN_FILES if (path / name).exists()]
    if not present:
        return None
    try:
        record = json.loads((path / "config.json").read_bytes())
        is_newer = record["format"] > FORMAT
    except (OSError, ValueError, KeyError, TypeError):
        raise UserError(
            f"{path} holds {some(present)}, but no run's config.json. {_ELSEWHERE}"
        ) from None
    if is_newer:
        raise UserError(f"{path} was written by a newer hrl-jax. Upgrade to open it.")
    return record


def as_begun(path: Path, config: ConfigDict, chosen: Collection[str]) -> ConfigDict:
    """`config` without what `default` has gained since the run in `path` began, unless `chosen`."""
    if not (earlier := _read_record(path)):
        return config
    base, default, now = (flatten(c.to_dict()) for c in (base_config(), load_config(), config))
    newer = base.keys() - flatten(earlier["config"]).keys() - set(chosen)
    undone = {key: base[key] for key in newer if now[key] in (base[key], default[key])}
    return load_config(config, undone) if undone else config


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keeps a second run out of the folder. Leaves no folder behind if nothing was written."""
    with ExitStack() as stack:
        if devices.is_first_host():
            if path.exists() and not path.is_dir():
                raise UserError(f"{path} is a file, not a folder. {_ELSEWHERE}")
            is_new = not path.exists()
            path.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(FileLock(path / ".lock", timeout=0))
            except Timeout:
                raise UserError(
                    f"another run is at work in {path}. Wait for it, or choose a new --workdir."
                ) from None
            if is_new:
                stack.callback(_remove_if_unused, path)
        yield


def _remove_if_unused(path: Path) -> None:
    if all(entry.name == ".lock" for entry in path.iterdir()):
        shutil.rmtree(path, ignore_errors=True)


def _versions() -> dict[str, str]:
    installed = {name: importlib.metadata.version(name) for name in sorted(_LIBRARIES)}
    return {"hrl-jax": hrl_jax.__version__, "python": platform.python_version(), **installed}
