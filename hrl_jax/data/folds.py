"""Grouped cross-validation: one split a fold, each with a validation part of its own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Int

from hrl_jax.data.catalog import Catalog
from hrl_jax.data.splits import Split, assign_folds, assign_splits


@dataclass(frozen=True)
class Folds:
    whole: Split  # Folded images are `test`, or `train` where the source has a test set.
    of_image: Int[np.ndarray, " images"]  # In the order of `whole`; -1 in that test set.
    splits: tuple[Split, ...]  # Each fold's images are the test set of its split.

    @property
    def has_own_test(self) -> bool:
        return bool((self.of_image < 0).any())

    def places(self, fold: int, name: str) -> Int[np.ndarray, " n"]:
        """Where in `whole` the fold's train, validation or test images are."""
        split = self.splits[fold]
        return np.searchsorted(self.whole.rows, split.rows[split.catalog.splits == name])


def pooled(catalog: Catalog, links: Int[np.ndarray, "pairs 2"], leaks: str) -> Split:
    """All images as training images, but for a test set that the source gives."""
    opened = replace(catalog, splits=np.where(catalog.splits == "test", "test", "").astype("U10"))
    split = assign_splits(opened, links, fractions=(1, 0, 0), leaks=leaks)
    return replace(split, notes=tuple(n for n in split.notes if "test share" not in n))


def make_folds(pool: Split, k: int, seed: int, fractions: Sequence[float]) -> Folds:
    """What a fold leaves is divided between training and validation as `fractions` says."""
    folded = np.flatnonzero(pool.catalog.splits == "train")
    catalog, rows = pool.catalog.take(folded), pool.rows[folded]
    of_image = np.full(len(pool.catalog), -1)
    of_image[folded] = assign_folds(replace(pool, catalog=catalog), k, seed)
    splits = []
    for fold in range(k):
        split = assign_splits(
            replace(catalog, splits=np.where(of_image[folded] == fold, "test", "").astype("U10")),
            np.zeros((0, 2), int),
            seed=seed + fold,  # Or the same groups would validate every fold, and train none.
            fractions=fractions,
            leaks="keep" if pool.leaky else "drop",
        )
        splits.append(replace(split, rows=rows[split.rows], notes=()))
    if len(folded) == len(of_image):
        pool = replace(pool, catalog=replace(catalog, splits=np.full(len(folded), "test", "U10")))
    return Folds(pool, of_image, tuple(splits))
