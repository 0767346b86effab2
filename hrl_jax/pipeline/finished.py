"""A finished run, read back from its folder."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from jaxtyping import Float, Int, Shaped

from hrl_jax.data.catalog import Catalog, ImageFile
from hrl_jax.data.labelled import isic_ids
from hrl_jax.data.options import ReadOptions
from hrl_jax.data.tables import Table, read_table
from hrl_jax.errors import UserError, some
from hrl_jax.files import digest
from hrl_jax.pipeline.exposure import SEEN_BY_MEMBERS, Exposure
from hrl_jax.pipeline.predictions import Predictions, match_names, read_predictions
from hrl_jax.scoring.metrics import Scores

HELD_OUT = ("test", "validation")
_OWN_FILES = ("config.json", "metrics.json", "split.csv", "history.csv", "confusing.csv", "model")


@dataclass(frozen=True)
class FinishedRun:
    folder: Path

    def __post_init__(self) -> None:
        if not self.folder.is_dir():
            raise UserError(f"there is no run folder {self.folder}.")
        if not _is_run(self.folder):
            raise UserError(
                f"{self.folder} is no finished run: it lacks split.csv or metrics.json. "
                "Give the --workdir of an `hrl train` that has ended."
            )

    @classmethod
    def holding(cls, path: Path) -> Self | None:
        """The run that `path` is, or lies in."""
        path = path.absolute()
        return next((cls(folder) for folder in (path, *path.parents[:2]) if _is_run(folder)), None)

    @cached_property
    def metrics(self) -> dict[str, Any]:
        return _read_json(self.folder / "metrics.json")

    @cached_property
    def config(self) -> dict[str, Any]:
        return _read_json(self.folder / "config.json")

    @property
    def read_options(self) -> ReadOptions:
        used = self.config["config"].get("data", {})
        return ReadOptions(**{key.name: used.get(key.name) or "" for key in fields(ReadOptions)})

    @property
    def scores(self) -> dict[str, Scores]:
        """By split, the test set first."""
        return {name: self.metrics[name] for name in HELD_OUT if self.metrics.get(name)}

    @cached_property
    def _table(self) -> Table:
        return read_table(self.folder / "split.csv")

    @cached_property
    def catalog(self) -> Catalog:
        table, classes = self._table, tuple(self.metrics["classes"])
        labels = table.column("label")
        if unknown := set(labels) - set(classes):
            raise UserError(f"{table.path} was changed: the run has no class {some(unknown)}.")
        return Catalog(
            layout="a run's split",
            classes=classes,
            ids=np.array(table.column("image")),
            files=np.full(len(labels), None),
            labels=np.array([classes.index(label) for label in labels]),
            groups=np.array(table.column("group")),
            splits=np.array(table.column("split"), "U10"),
            attributes={name: self.column(name) for name in ["score_weight"] if table.find(name)},
        )

    def column(self, name: str) -> Shaped[np.ndarray, " images"]:
        """Of split.csv; blank if it has no such column."""
        table = self._table
        return np.array(table.column(name) if table.find(name) else [""] * len(table.rows))

    @cached_property
    def roles(self) -> Shaped[np.ndarray, " images"]:
        """Each image's split for the saved model, which has trained on every fold."""
        return np.where(self.column("fold") != "", "train", self.catalog.splits)

    @cached_property
    def seen_by_members(self) -> Exposure:
        """Where members were finished runs, whose data may have been another."""
        return Exposure.read(self.folder / SEEN_BY_MEMBERS)

    @property
    def exposure(self) -> Exposure:
        groups = self.catalog.groups
        roles = np.where(np.isin(groups, groups[self.roles == "train"]), "train", self.roles)
        columns = (self.catalog.ids.tolist(), self.column("digest").tolist(), roles.tolist())
        own = [row for row in zip(*columns, strict=True) if row[2] != "test"]
        return Exposure([*own, *self.seen_by_members.rows])

    def rows(self, split: str) -> Int[np.ndarray, " images"]:
        """Those of `catalog` that the split's predictions file holds."""
        if split == "validation" and "folds" in self.metrics:
            ids = read_predictions(self.predictions_file(split)).ids
            return np.flatnonzero(np.isin(self.catalog.ids, ids))
        return np.flatnonzero(self.catalog.splits == split)

    def predictions_file(self, split: str) -> Path:
        return self.folder / "predictions" / f"{split}.csv"

    def predictions(self, split: str) -> tuple[Int[np.ndarray, " images"], np.ndarray]:
        """The split's rows in `catalog`, and their probabilities."""
        if split not in self.scores:
            has = " and ".join(self.scores) or "none"
            raise UserError(f"{self.folder} has no {split} set. The sets it scored: {has}.")
        rows = self.rows(split)
        predictions = read_predictions(self.predictions_file(split))
        owner = f"the {split} set of {self.folder}"
        return rows, aligned(predictions, self.catalog.take(rows), owner)

    def find(
        self, ids: Sequence[str] | np.ndarray, files: Sequence[ImageFile | None] | np.ndarray = ()
    ) -> Int[np.ndarray, " images"]:
        """Each image's row in `catalog`, or -1: by name, and failing that by its file's content."""
        rows = match_names(ids, self.catalog.ids)
        trained = np.flatnonzero(self.roles == "train")
        by_isic_id = {key: row for row in trained for key in isic_ids(self.catalog.ids[row])}
        for index in np.flatnonzero(rows < 0).tolist():
            rows[index] = max((by_isic_id.get(key, -1) for key in isic_ids(ids[index])), default=-1)
        # A training image's row comes last, so that it wins where two files are the same.
        order = np.argsort(self.roles == "train", kind="stable")
        by_digest = dict(zip(self.column("digest")[order].tolist(), order.tolist(), strict=True))
        for index, file in enumerate(files):
            if rows[index] < 0 and file is not None:
                rows[index] = by_digest.get(file_digest(file), -1)
        return rows


def aligned(
    predictions: Predictions, catalog: Catalog, owner: str
) -> Float[np.ndarray, "images classes"]:
    """The probabilities in the catalog's order. The file must hold exactly its rows and classes."""
    found = match_names(catalog.ids, predictions.ids)
    check_rows(
        predictions, catalog.ids[found < 0], np.delete(predictions.ids, found[found >= 0]), owner
    )
    return predictions.columns(catalog.classes, owner)[found]


def check_rows(
    predictions: Predictions, missing: np.ndarray, extra: np.ndarray, owner: str
) -> None:
    faults = [
        *([f"no row for {some(missing)}"] if len(missing) else []),
        *([f"a row too many for {some(extra)}"] if len(extra) else []),
    ]
    if faults:
        raise UserError(
            f"{predictions.path} has {', and '.join(faults)}. "
            f"It needs one row for each image of {owner}, and no other."
        )


def check_not_part_of_a_run(out: Path) -> None:
    """A run's own files cannot be made again without training."""
    run = FinishedRun.holding(out)
    if run is None or not out.exists():
        return
    own = [*run.folder.glob("model/*"), *map(run.predictions_file, HELD_OUT)]
    own += [run.folder / name for name in _OWN_FILES]
    if out.resolve() in {path.resolve() for path in own}:
        raise UserError(f"{out} is part of the run {run.folder}. Choose another name for --out.")


def _is_run(folder: Path) -> bool:
    return (folder / "split.csv").is_file() and (folder / "metrics.json").is_file()


def file_digest(file: ImageFile) -> str | None:
    try:
        return digest(file.read_bytes())
    except OSError:
        return None


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged ({error}). Restore it, or train again.") from None
