"""Pairs of images that belong in one group, with their evidence, and a bound on their chains."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from datetime import datetime, timedelta
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Int, Shaped

from hrl_jax.cache import cached_arrays
from hrl_jax.console import say
from hrl_jax.files import atomic, fingerprint

# Evidence, strongest first.
IDENTICAL, COPY, SAME_SKIN, SITTING = "identical", "copy", "same skin", "exif"

MOST_PHOTOGRAPHS = 50  # In a group made by links alone. Copies of a photograph count as one.
_SITTING_GAP = timedelta(seconds=60)
_LONGEST_SITTING = 12  # More is a stuck clock, a scanner or a whole clinic, and says nothing.


@dataclass(frozen=True)
class Links:
    pairs: Int[np.ndarray, "links 2"]  # Rows of the catalog.
    evidence: Shaped[np.ndarray, " links"]
    matches: Int[np.ndarray, " links"]  # Spots that agree on one map; 0 where none was fitted.
    correlation: Float[np.ndarray, " links"]  # Of the aligned texture; NaN where none was fitted.

    @staticmethod
    def of(pairs: Sequence[Sequence[int]] | np.ndarray, evidence: str) -> "Links":
        count = len(pairs)
        rows = np.array(pairs, int).reshape(count, 2)
        return Links(rows, np.full(count, evidence), np.zeros(count, int), np.full(count, np.nan))

    @staticmethod
    def joined(parts: Sequence["Links"]) -> "Links":
        columns = zip(*(part.columns().values() for part in parts), strict=True)
        return Links(*map(np.concatenate, columns))

    @staticmethod
    def saved(path: Path, digests: Shaped[np.ndarray, " images"]) -> "Links | None":
        """None unless the file is whole, and was saved for these images in this order."""
        columns = cached_arrays(path)
        if columns is None or columns.pop("images", "") != fingerprint(digests.tolist()):
            return None
        return Links(**columns)

    def save(self, path: Path, digests: Shaped[np.ndarray, " images"]) -> None:
        with atomic(path) as scratch:
            # `images` comes last, so a zip whose directory ends early has lost it too.
            np.savez_compressed(scratch, **self.columns(), images=fingerprint(digests.tolist()))

    def __len__(self) -> int:
        return len(self.pairs)

    def __add__(self, other: "Links") -> "Links":
        return Links.joined([self, other])

    @property
    def seen(self) -> "Links":
        """Those that show one lesion, which a sitting's photographs need not."""
        return self.take(self.evidence != SITTING)

    def columns(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def take(self, links: np.ndarray) -> "Links":
        return Links(*(column[links] for column in self.columns().values()))

    def renumbered(self, rows: Int[np.ndarray, " images"]) -> "Links":
        return replace(self, pairs=np.sort(rows[self.pairs], axis=1))


def link_sittings(
    cameras: Shaped[np.ndarray, " images"], times: Shaped[np.ndarray, " images"]
) -> Links:
    """Photographs that one camera took within a minute of each other: one patient, most likely."""
    shots = defaultdict(list)
    for row in np.flatnonzero((cameras != "") & (times != "")).tolist():
        try:
            shots[cameras[row]].append((datetime.strptime(times[row], "%Y:%m:%d %H:%M:%S"), row))
        except ValueError:
            continue  # EXIF writes an unknown time as blanks or zeros.
    sittings: list[list[int]] = []
    for roll in shots.values():
        previous = None
        for time, row in sorted(roll):
            if previous is None or time - previous > _SITTING_GAP:
                sittings.append([])
            sittings[-1].append(row)
            previous = time
    pairs = [pair for rows in sittings if len(rows) <= _LONGEST_SITTING for pair in pairwise(rows)]
    return Links.of(pairs, SITTING)


def limit_chains(links: Links, images: int) -> Links:
    """Joins groups by the strongest links first, and refuses those that would make a giant."""
    from scipy.cluster.hierarchy import DisjointSet

    groups = DisjointSet(range(images))
    photographs = [1] * images
    kept = []
    for link in np.argsort(-links.correlation, kind="stable").tolist():
        a, b = (groups[row] for row in links.pairs[link].tolist())
        if a != b:
            # Copies correlate best, so they are all joined before any other link is tried.
            together = 1 if links.evidence[link] == COPY else photographs[a] + photographs[b]
            if together > MOST_PHOTOGRAPHS:
                continue
            groups.merge(a, b)
            photographs[groups[a]] = together
        kept.append(link)
    if refused := len(links) - len(kept):
        say(
            f"Note: {refused:,} weak links were ignored, since they would have chained more than "
            f"{MOST_PHOTOGRAPHS} different photographs into one group. If one lesion really has "
            "that many, give its id in a lesion_id column."
        )
    return links.take(np.array(kept, int))
