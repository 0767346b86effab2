"""What a source holds: one row an image, before any pixel is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol, Self

import numpy as np
from jaxtyping import Int, Shaped

SPLITS = ("train", "validation", "test")


class ImageFile(Protocol):
    """An encoded image, such as a `pathlib.Path`. Its `str` says where it is."""

    def read_bytes(self) -> bytes: ...


@dataclass(frozen=True)
class Catalog:
    layout: str  # What was recognised, in words.
    classes: tuple[str, ...]
    ids: Shaped[np.ndarray, " images"]  # Unique strings.
    files: Shaped[np.ndarray, " images"]  # `ImageFile`s; None where only labels were asked for.
    labels: Int[np.ndarray, " images"]  # Indices into `classes`; -1 in a source without labels.
    groups: Shaped[np.ndarray, " images"]  # Strings, equal where the source's tables link images.
    splits: Shaped[np.ndarray, " images"]  # One of `SPLITS` where the source fixes it, else "".
    # Strings for subgroup scores, "" where unknown: sex, age, site, skin_type, source.
    # Also `score_weight`, where the table has the official scorer's weights.
    attributes: Mapping[str, Shaped[np.ndarray, " images"]] = field(default_factory=dict)
    licence: str = ""
    empty_classes: tuple[str, ...] = ()  # One-hot columns that no image belongs to.
    left_out: tuple[str, ...] = ()  # Ids in the source with a blank label or a dropped class.
    grouped_by: tuple[str, ...] = ()  # The columns and tables that `groups` comes from.
    lineages: tuple[tuple[str, ...], ...] = ()  # The source's own tree of diagnoses, if asked for.
    notes: tuple[str, ...] = ()  # What a user should know about the reading, in sentences.

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: Sequence[int] | np.ndarray) -> Self:
        return replace(
            self,
            ids=self.ids[rows],
            files=self.files[rows],
            labels=self.labels[rows],
            groups=self.groups[rows],
            splits=self.splits[rows],
            attributes={name: values[rows] for name, values in self.attributes.items()},
        )
