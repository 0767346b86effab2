"""What links and scores say about a data set: its duplicates, conflicts, leaks and groups."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, combinations
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from hrl_jax.data.catalog import SPLITS, Catalog
from hrl_jax.data.groups import join, sharing
from hrl_jax.imaging.sharpness import BLURRY_BELOW
from hrl_jax.spil.links import SITTING, Links
from hrl_jax.spil.suspects import Suspects

INDIRECT = "indirect"  # The evidence for two images that are linked only through others.
RANDOM_TEST_SHARE = 0.2

_LARGEST_SET_PAIRED = 64  # Beyond this only the direct links are listed, not every pair.


@dataclass(frozen=True)
class Findings:
    catalog: Catalog
    links: Links
    groups: Shaped[np.ndarray, " images"]
    suspects: Suspects
    sharpness: Float[np.ndarray, " images"]

    @cached_property
    def duplicates(self) -> Links:
        """Every pair that shows the same skin."""
        seen = self.links.seen
        direct = set(map(tuple, seen.pairs.tolist()))
        members = defaultdict(list)
        for row, name in enumerate(join_lesions(self.catalog, self.links).tolist()):
            members[name].append(row)
        sets = (rows for rows in members.values() if len(rows) <= _LARGEST_SET_PAIRED)
        indirect = [pair for rows in sets for pair in combinations(rows, 2) if pair not in direct]
        return seen + Links.of(indirect, INDIRECT)

    @cached_property
    def conflicting(self) -> Bool[np.ndarray, " duplicates"]:
        return self._differ(self.catalog.labels)

    @cached_property
    def unlisted(self) -> Bool[np.ndarray, " duplicates"]:
        """The pairs that the source's own groups keep apart."""
        return self._differ(self.catalog.groups)

    @cached_property
    def crossing(self) -> Bool[np.ndarray, " duplicates"]:
        return self._differ(self.splits)

    @cached_property
    def splits(self) -> Shaped[np.ndarray, " images"]:
        """The given split, in which an unmarked image is one to train on; or "" throughout."""
        given = self.catalog.splits
        held_out = np.isin(given, SPLITS[1:])
        return np.where(held_out, given, "train" if held_out.any() else "")

    @cached_property
    def leaks(self) -> dict[tuple[str, str], Int[np.ndarray, "images 2"]]:
        """For (test, train) and so on: each image of the first with a relative in the second."""
        rows = {name: np.flatnonzero(self.splits == name).tolist() for name in SPLITS}
        groups, leaks = self.groups.tolist(), {}
        for earlier, later in combinations([name for name in SPLITS if rows[name]], 2):
            relative = {groups[row]: row for row in rows[earlier]}
            pairs = [(row, relative[groups[row]]) for row in rows[later] if groups[row] in relative]
            leaks[later, earlier] = np.array(pairs, int).reshape(-1, 2)
        return leaks

    @property
    def blurry(self) -> Bool[np.ndarray, " images"]:
        return self.sharpness < BLURRY_BELOW

    def summary(self) -> dict[str, Any]:
        """The counts, as plain values."""
        _, group, sizes = np.unique(self.groups, return_inverse=True, return_counts=True)
        by_split = {name: int(np.sum(self.splits == name)) for name in SPLITS}
        return {
            "images": len(self.catalog),
            "groups": len(sizes),
            "groups_by_size": _tally(sizes),
            "duplicate_pairs": len(self.duplicates),
            "duplicate_pairs_by_evidence": _tally(self.duplicates.evidence),
            "unlisted_pairs": int(self.unlisted.sum()),
            "conflicting_pairs": int(self.conflicting.sum()),
            "exif_links": int(np.sum(self.links.evidence == SITTING)),
            "leaks": [
                {"split": name, "linked_to": other, "images": len(pairs), "of": by_split[name]}
                for (name, other), pairs in self.leaks.items()
            ],
            "random_split_leak": random_split_leak(sizes[group]),
            "suspect_labels": int(self.suspects.flagged.sum()),
            "blurry": int(self.blurry.sum()),
            "classes": {
                name: self._class_counts(self.catalog.labels == label)
                for label, name in enumerate(self.catalog.classes)
            },
        }

    def _class_counts(self, rows: Bool[np.ndarray, " images"]) -> dict[str, int]:
        return {
            "images": int(rows.sum()),
            "groups": len(np.unique(self.groups[rows])),
            **{
                name: int(np.sum(self.splits[rows] == name))
                for name in SPLITS
                if name in self.splits
            },
            "suspect_labels": int(self.suspects.flagged[rows].sum()),
            "blurry": int(self.blurry[rows].sum()),
        }

    def _differ(self, values: np.ndarray) -> Bool[np.ndarray, " duplicates"]:
        first, second = self.duplicates.pairs.T
        return values[first] != values[second]


def join_groups(catalog: Catalog, links: Links) -> Shaped[np.ndarray, " images"]:
    """The source's groups joined by the links, as a split joins them."""
    given = sharing([group] for group in catalog.groups.tolist())
    return np.array(join(catalog.ids.tolist(), chain(given, links.pairs.tolist())))


def join_lesions(catalog: Catalog, links: Links) -> Shaped[np.ndarray, " images"]:
    """Names that are equal where the images show the same skin."""
    return np.array(join(catalog.ids.tolist(), links.seen.pairs.tolist()))


def random_split_leak(group_sizes: Int[np.ndarray, " images"]) -> float:
    """The expected share of test images with a relative in training, after a split by image."""
    return float(np.mean(1 - RANDOM_TEST_SHARE ** (group_sizes - 1)))


def _tally(values: np.ndarray) -> dict[str, int]:
    return {
        str(v): int(count) for v, count in zip(*np.unique(values, return_counts=True), strict=True)
    }
