"""The images that a trained model has seen, known by their names and by their contents."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from jaxtyping import Shaped

from hrl_jax.data.labelled import isic_ids
from hrl_jax.data.tables import read_table, write_table
from hrl_jax.pipeline.predictions import match_names

SEEN_BY_MEMBERS = "seen_by_members.csv"

_COLUMNS = ("image", "digest", "split")
_ROLES = ("", "validation", "train")  # Ever closer to the model.


@dataclass(frozen=True)
class Exposure:
    rows: Sequence[tuple[str, ...]]  # An id, a file's hash, and train or validation.

    @classmethod
    def read(cls, path: Path) -> Self:
        if not path.exists():
            return cls([])
        return cls(list(zip(*map(read_table(path).column, _COLUMNS), strict=True)))

    def write(self, path: Path) -> None:
        write_table(path, _COLUMNS, dict.fromkeys(self.rows))

    def roles(
        self, ids: Sequence[str] | np.ndarray, digests: Sequence[str | None] | np.ndarray
    ) -> Shaped[np.ndarray, " images"]:
        """The closest role that each image has had, or ""."""
        closest = sorted((_ROLES.index(role), image, digest) for image, digest, role in self.rows)
        by_name = {image: rank for rank, image, _ in closest}
        by_key: dict[str | None, int] = {
            key: rank
            for rank, image, digest in closest
            for key in (digest, *isic_ids(image))
            if key
        }
        named = np.array([*by_name.values(), 0])[match_names(ids, by_name)]
        keyed = [
            max(by_key.get(key, 0) for key in (digest, *isic_ids(image)))
            for image, digest in zip(ids, digests, strict=True)
        ]
        return np.array(_ROLES)[np.maximum(named, keyed)]
