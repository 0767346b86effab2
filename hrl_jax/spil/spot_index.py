"""Proposes pairs of images: each spot votes for the image that holds the spot most like it.

Spots are compared only within cells found by k-means (Sivic and Zisserman 2003), so the work grows
as spots^1.5. Descriptors and centres are small integers, whose products float32 holds exactly:
the result does not depend on the order in which a matrix library adds.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int, Int8

from hrl_jax.imaging.keypoints import DESCRIPTOR_LENGTH

type Mapper = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]

_PARTNERS = 4  # Proposed for each image.
_KMEANS_ROUNDS = 3
_KMEANS_SPOTS_A_CELL = 30
_SPOTS_A_TASK = 2**14
_PRODUCTS_A_BLOCK = 2**17  # Stays in a core's cache.


class SpotIndex:
    def __init__(
        self, descriptors: Int8[np.ndarray, "images spots 2 features"], mapper: Mapper = map
    ) -> None:
        self._images, self._spots_an_image = descriptors.shape[:2]
        self._spots = descriptors.reshape(-1, *descriptors.shape[2:])
        self._map = mapper
        present = np.flatnonzero(self._spots.any(axis=(1, 2))).astype(np.int32)
        self._cells: list[np.ndarray] = []
        self._mirrored = np.zeros(len(self._spots), bool)
        if len(present):
            cells, self._mirrored[present] = self._assign(present, self._centres(present))
            ends = np.cumsum(np.bincount(cells))
            self._cells = np.split(present[np.argsort(cells, kind="stable")], ends[:-1])

    def propose(
        self, asking: Bool[np.ndarray, " images"], groups: Int[np.ndarray, " images"]
    ) -> Int[np.ndarray, "pairs 2"]:
        """The likeliest partners of the asking images outside their groups, smaller row first."""

        def vote(cell: np.ndarray) -> np.ndarray:
            images = cell // self._spots_an_image
            voters = np.flatnonzero(asking[images])
            spots, group = self._oriented(cell, self._mirrored[cell]), groups[images]
            ballots = [np.zeros(0, np.int64)]
            for block in _blocks(voters, len(cell)):
                likeness = spots[block] @ spots.T
                likeness[group[block, None] == group] = 0
                best = likeness.argmax(axis=1)
                pairs = np.sort(np.stack([images[block], images[best]]), axis=0).astype(np.int64)
                ballots.append((pairs[0] * self._images + pairs[1])[group[block] != group[best]])
            return np.concatenate(ballots)

        ballots = np.concatenate([np.zeros(0, np.int64), *self._map(vote, self._cells)])
        codes, votes = np.unique(ballots, return_counts=True)
        codes, votes = codes[votes > 1], votes[votes > 1]
        pairs = np.stack(np.divmod(codes, self._images), axis=1)
        ends = pairs.ravel()
        order = np.lexsort((-np.repeat(votes, 2), ends))
        rank = np.arange(len(ends)) - np.searchsorted(ends[order], ends[order])
        return pairs[np.unique(order[(rank < _PARTNERS) & asking[ends[order]]] // 2)]

    def _oriented(self, spots: np.ndarray, mirrored: np.ndarray) -> Float[np.ndarray, "spots all"]:
        """Descriptors as flat vectors, mirrored where that brings them nearer their centre."""
        halves = self._spots[spots].astype(np.float32)
        halves[mirrored, 1] *= -1
        return halves.reshape(len(spots), 2 * halves.shape[-1])

    def _centres(self, present: np.ndarray) -> Float[np.ndarray, "cells 2 features"]:
        count = int(np.sqrt(len(present)))
        rng = np.random.default_rng(0)
        sample = rng.choice(present, min(count * _KMEANS_SPOTS_A_CELL, len(present)), replace=False)
        centres = self._spots[sample[:count]].astype(np.float32)
        for _ in range(_KMEANS_ROUNDS):
            cells, mirrored = self._assign(sample, centres)
            sums = centres.reshape(count, -1).astype(np.float64)
            np.add.at(sums, cells, self._oriented(sample, mirrored).astype(np.float64))
            sums *= DESCRIPTOR_LENGTH / (np.linalg.norm(sums, axis=1, keepdims=True) + 1e-9)
            centres = np.rint(sums).astype(np.float32).reshape(centres.shape)
        return centres

    def _assign(self, spots: np.ndarray, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each spot's nearest centre, and whether it is the spot's mirror image that is near."""
        kept, negated = np.ascontiguousarray(centres.transpose(1, 2, 0))

        def nearest(task: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            cells, mirrored = [], []
            for block in _blocks(task, len(centres)):
                halves = self._spots[block].astype(np.float32)
                signed = halves[:, 1] @ negated
                likeness = halves[:, 0] @ kept
                likeness += np.abs(signed)
                cells.append(likeness.argmax(axis=1).astype(np.int32))
                mirrored.append(signed[np.arange(len(block)), cells[-1]] < 0)
            return np.concatenate(cells), np.concatenate(mirrored)

        tasks = np.split(spots, range(_SPOTS_A_TASK, len(spots), _SPOTS_A_TASK))
        cells, mirrored = zip(*self._map(nearest, tasks), strict=True)
        return np.concatenate(cells), np.concatenate(mirrored)


def _blocks(rows: np.ndarray, columns: int) -> Iterator[np.ndarray]:
    step = max(_PRODUCTS_A_BLOCK // max(columns, 1), 64)
    return (rows[start : start + step] for start in range(0, len(rows), step))
