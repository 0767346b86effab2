"""A tree of diseases over a set's classes: its levels, and its partition into training classes."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int

from hrl_jax.data.catalog import Catalog
from hrl_jax.errors import UserError

Lineage = tuple[str, ...]  # A node's ancestors from the top, then the node.
Tree = tuple[Lineage, ...]  # Each class's lineage. A class may be an inner node.


class Merger(NamedTuple):
    """Classes joined into fewer."""

    names: tuple[str, ...]
    of_class: Int[np.ndarray, " classes"]  # Indices into `names`.

    @classmethod
    def keeping(cls, classes: Sequence[str]) -> Self:
        return cls(tuple(classes), np.arange(len(classes)))

    def relabelled(self, catalog: Catalog) -> Catalog:
        return replace(catalog, classes=self.names, labels=self.of_class[catalog.labels])

    @property
    def matrix(self) -> Float[np.ndarray, "classes merged"]:
        """Probabilities times this are summed up the tree."""
        return np.eye(len(self.names))[self.of_class]

    def shares(self, counts: Int[np.ndarray, " classes"]) -> Float[np.ndarray, "merged classes"]:
        """Merged probabilities times this are shared among the classes by their counts."""
        weights = self.matrix.T * np.maximum(counts, 0.5)
        return weights / weights.sum(axis=1, keepdims=True)


def depth(tree: Tree) -> int:
    return max(map(len, tree), default=0)


def at_level(tree: Tree, level: int) -> Merger:
    """Level 1 is the top. A class above the level stays a class of its own."""
    if not tree:
        raise UserError("--level needs a tree of the classes. Add --taxonomy=isic or a file.")
    if not 1 <= level <= depth(tree):
        raise UserError(f"the tree has the levels 1 to {depth(tree)}, and no level {level}.")
    return _merged([lineage[:level] for lineage in tree])


def coarser_levels(tree: Tree) -> Iterator[tuple[int, Merger]]:
    """The levels that say something new: with two classes or more, but fewer than the next."""
    mergers = [at_level(tree, level) for level in range(1, depth(tree) + 1)]
    sizes = [1, *(len(merger.names) for merger in mergers)]
    for level, merger in enumerate(mergers, 1):
        if sizes[level - 1] < sizes[level] < len(tree):
            yield level, merger


def partition(tree: Tree, counts: Int[np.ndarray, " classes"], largest: float) -> Merger:
    """Esteva et al.'s training classes: the highest nodes with at most `largest` images under them.

    The images labelled only with a node that is split form a class of their own.
    """
    under: Counter[Lineage] = Counter()
    for lineage, count in zip(tree, counts.tolist(), strict=True):
        under.update(dict.fromkeys(_nodes([lineage]), count))
    nodes = [next((n for n in _nodes([own]) if under[n] <= largest), own) for own in tree]
    # Where one node holds every image, it is the root in all but name, and the root is split.
    if len(set(nodes)) == 1 < len(set(tree)):
        return partition(tree, counts, under[nodes[0]] - 1)
    return _merged(nodes)


def named_nodes(lineages: Iterable[Lineage]) -> dict[str, list[Lineage]]:
    """Every node, inner ones too, by its own name."""
    found = defaultdict(list)
    for node in dict.fromkeys(_nodes(lineages)):
        found[node[-1]].append(node)
    return found


def _nodes(lineages: Iterable[Lineage]) -> Iterator[Lineage]:
    return (lineage[:end] for lineage in lineages for end in range(1, len(lineage) + 1))


def _merged(nodes: Sequence[Lineage]) -> Merger:
    distinct = sorted(set(nodes))
    uses = Counter(node[-1] for node in distinct)
    names = tuple(node[-1] if uses[node[-1]] == 1 else " > ".join(node) for node in distinct)
    return Merger(names, np.array([distinct.index(node) for node in nodes]))
