"""Joins rows that share anything, directly or through other rows."""

from collections.abc import Hashable, Iterable, Iterator, Sequence


def sharing(keys_of_rows: Iterable[Iterable[Hashable]]) -> Iterator[tuple[int, int]]:
    """Enough pairs of rows to connect all that have a key in common."""
    first: dict[Hashable, int] = {}
    for row, keys in enumerate(keys_of_rows):
        for key in keys:
            if first.setdefault(key, row) != row:
                yield first[key], row


def join(ids: Sequence[str], pairs: Iterable[Sequence[int]]) -> list[str]:
    """Each row's connected component, named by its smallest id."""
    parent = list(range(len(ids)))

    def root(row: int) -> int:
        while parent[row] != row:
            parent[row] = parent[parent[row]]
            row = parent[row]
        return row

    for a, b in pairs:
        smaller, larger = sorted((root(a), root(b)), key=ids.__getitem__)
        parent[larger] = smaller
    return [ids[root(row)] for row in range(len(ids))]
