"""Predictions files: `image`, then one probability a class. Matched to labels by name."""

import posixpath
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int

from hrl_jax.data.classes import class_key, plain_key
from hrl_jax.data.listing import image_stem, loosen
from hrl_jax.data.tables import IMAGE_COLUMNS, Table, parse_number, read_table, write_table
from hrl_jax.errors import UserError, some

# Ever looser spellings of an image's name: as it is, then without extension, folder and zeros.
_SPELLINGS: tuple[Callable[[str], str], ...] = (
    str,
    lambda name: image_stem(name.replace("\\", "/")).casefold(),
    lambda name: image_stem(posixpath.basename(name.replace("\\", "/"))).casefold(),
    lambda name: loosen(_SPELLINGS[2](name)),
)


@dataclass(frozen=True)
class Predictions:
    path: Path
    ids: list[str]
    classes: tuple[str, ...]
    probabilities: Float[np.ndarray, "images classes"]

    def columns(self, classes: Sequence[str], owner: str) -> Float[np.ndarray, "images classes"]:
        """The probabilities in the order of `classes`, which `owner` has."""
        found = match_names(classes, self.classes, (str, plain_key, class_key))
        missing = [name for name, column in zip(classes, found, strict=True) if column < 0]
        extra = [name for column, name in enumerate(self.classes) if column not in found]
        faults = [
            *([f"no column for class {some(missing, 10)}"] if missing else []),
            *([f"a column that is no class: {some(extra, 10)}"] if extra else []),
        ]
        if faults:
            raise UserError(
                f"{self.path} has {', and '.join(faults)}. Give it one column for each class of "
                f"{owner}: {some(classes, 20)}."
            )
        return self.probabilities[:, found]


def as_written(probabilities: Float[np.ndarray, "images classes"]) -> np.ndarray:
    """To eight significant digits. Scoring these gives exactly what scoring the file gives."""
    rounded = [float(f"{value:.8g}") for value in np.ravel(probabilities).tolist()]
    return np.reshape(rounded, np.shape(probabilities))


def write_predictions(
    path: Path, classes: Sequence[str], rows: Iterable[tuple[str, Float[np.ndarray, " classes"]]]
) -> None:
    write_table(
        path, ["image", *classes], ([str(name), *as_written(row).tolist()] for name, row in rows)
    )


def read_predictions(path: Path) -> Predictions:
    table = read_table(path)
    image = next(filter(None, map(table.find, (*IMAGE_COLUMNS, "lesion_id"))), None)
    classes = tuple(name for name in table.header if name != image and not _is_text(table, name))
    if image is None or not classes or not table.rows:
        raise UserError(
            f"{path} is no predictions file. It needs a column `image`, one column of "
            "probabilities a class, and a row an image."
        )
    ids = table.column(image)
    counts = Counter(ids)
    if "" in counts:
        raise UserError(
            f"{table.where([ids.index('')])}: no image is named. Name it, or remove it."
        )
    if twice := [row for row, name in enumerate(ids) if counts[name] > 1]:
        names = some(dict.fromkeys(ids[row] for row in twice))
        raise UserError(f"{table.where(twice)}: more than one row for {names}. Keep one of each.")
    probabilities = np.array([table.numbers(name) for name in classes]).T
    # Rounding in another tool's float32 sum may overshoot a little.
    if len(outside := np.argwhere(np.abs(probabilities - 0.5) > 0.5 + 1e-6)):
        row, column = outside[0]
        raise UserError(
            f"{table.where(np.unique(outside[:, 0]).tolist())}: {classes[column]} is "
            f"{probabilities[row, column]:g} for {ids[row]}. Probabilities lie between 0 and 1; "
            "pass logits through a softmax first."
        )
    return Predictions(path, ids, classes, probabilities)


def _is_text(table: Table, name: str) -> bool:
    """Such as the predicted class's name, which other tools write beside the probabilities."""
    cells = {cell.casefold() for cell in table.column(name)} - {"", "nan"}
    return bool(cells) and all(parse_number(cell) is None for cell in cells)


def match_names(
    names: Iterable[str],
    known: Iterable[str],
    spellings: Sequence[Callable[[str], str]] = _SPELLINGS,
) -> Int[np.ndarray, " names"]:
    """Each name's place in `known`, or -1. A loose spelling counts only where it fits just one."""
    names, known = list(names), list(known)
    found = np.full(len(names), -1)
    for spell in spellings:
        if (found >= 0).all():
            break
        ours, theirs = list(map(spell, names)), list(map(spell, known))
        uses, owners = Counter(ours), Counter(theirs)
        places = {key: place for place, key in enumerate(theirs) if owners[key] == uses[key] == 1}
        found = np.where(found >= 0, found, [places.get(key, -1) for key in ours])
    return found
