"""From a source to decoded images and a split that no patient, lesion or duplicate crosses."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from hrl_jax.console import say
from hrl_jax.data.catalog import SPLITS, Catalog
from hrl_jax.data.decoding import View
from hrl_jax.data.folds import pooled
from hrl_jax.data.options import ReadOptions
from hrl_jax.data.sources import read_catalog
from hrl_jax.data.splits import Split, assign_splits, check_split_options
from hrl_jax.data.store import ImageStore, open_stores
from hrl_jax.data.taxonomy import Merger, Tree
from hrl_jax.data.taxonomy_sources import find_tree
from hrl_jax.errors import some
from hrl_jax.files import OneOrMore
from hrl_jax.spil import duplicates
from hrl_jax.spil.links import Links


@dataclass(frozen=True)
class Images:
    """A source's images and what links them, before any split."""

    catalog: Catalog  # As the source gives it. Stores and links go by its rows.
    stores: dict[View, ImageStore]
    links: Links
    seconds: dict[str, float]  # By stage, in order.
    tree: Tree


@dataclass(frozen=True)
class Dataset(Images):
    split: Split  # Its row i is row `split.rows[i]` of the stores.

    def labels(self, split: str) -> np.ndarray:
        return self.split.catalog.labels[self.split.catalog.splits == split]

    def relabelled(self, merger: Merger) -> Self:
        split = replace(self.split, catalog=merger.relabelled(self.split.catalog))
        return replace(self, split=split, tree=())


def load_dataset(
    sources: OneOrMore,
    options: ReadOptions,
    *,
    test_sources: OneOrMore = (),
    views: Sequence[View],
    split_seed: int = 0,
    split_fractions: Sequence[float] = (0.7, 0.15, 0.15),
    leaks: str = "drop",
    for_folds: bool = False,
    saved_links: Path | None = None,
) -> Dataset:
    check_split_options(split_fractions, leaks)
    images = load_images(
        sources, options, test_sources=test_sources, views=views, saved_links=saved_links
    )
    catalog, links = images.catalog, images.links.pairs
    if for_folds:
        split = pooled(catalog, links, leaks)
    else:
        split = assign_splits(
            catalog, links, seed=split_seed, fractions=split_fractions, leaks=leaks
        )
    return Dataset(**vars(images), split=split)


def load_images(
    sources: OneOrMore,
    options: ReadOptions,
    *,
    test_sources: OneOrMore = (),
    views: Sequence[View],
    saved_links: Path | None = None,
) -> Images:
    """`saved_links` stand in for the search, in which another CPU may decide a close pair anew."""
    seconds: dict[str, float] = {}
    with timed(seconds, "Reading"):
        catalog = read_catalog(sources, options, test_sources=test_sources)
    say(_understood(catalog))
    tree = find_tree(options.taxonomy, catalog.classes, catalog.lineages)
    with timed(seconds, "Decoding"):
        views = list(dict.fromkeys([*views, duplicates.VIEW]))
        stores = dict(zip(views, open_stores(catalog.files, views), strict=True))
    with timed(seconds, "Duplicate search"):
        store = stores[duplicates.VIEW]
        links = Links.saved(saved_links, store.digests) if saved_links else None
        links = duplicates.find_links(store) if links is None else links
    return Images(catalog, stores, links, seconds, tree)


@contextmanager
def timed(seconds: dict[str, float], stage: str) -> Iterator[None]:
    started = time.monotonic()
    yield
    seconds[stage] = seconds.get(stage, 0) + time.monotonic() - started


def _understood(catalog: Catalog) -> str:
    """Said before the long work, so that a misread source can be stopped at once."""
    counts = np.bincount(catalog.labels, minlength=len(catalog.classes))
    classes = (f"{name} {count:,}" for name, count in zip(catalog.classes, counts, strict=True))
    given = [f"{name} {n:,}" for name in SPLITS if (n := np.sum(catalog.splits == name))]
    return (
        f"Found {len(catalog):,} images ({catalog.layout}): {some(classes, 12)}.\n"
        f"Groups given: {', '.join(catalog.grouped_by) or 'none'}. "
        f"Splits given: {', '.join(given) or 'none'}."
    )
