"""One split for every run of an experiment, on either side."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from hrl_jax.data.catalog import Catalog
from hrl_jax.data.decoding import View
from hrl_jax.files import fingerprint
from hrl_jax.scoring.figures import isic2017_tasks

if TYPE_CHECKING:
    from hrl_jax.pipeline.dataset import Dataset


def split_catalog(source: str, links: Path) -> Catalog:
    """The split that `hrl train` makes. The file `links` keeps it the same on other machines."""
    from hrl_jax import devices
    from hrl_jax.data.options import ReadOptions
    from hrl_jax.pipeline.dataset import load_dataset
    from hrl_jax.spil.duplicates import VIEW

    devices.prepare()
    dataset = load_dataset(source, ReadOptions(), views=[], saved_links=links)
    if not links.exists():
        dataset.links.save(links, dataset.stores[VIEW].digests)
    return dataset.split.catalog


def split_fingerprint(catalog: Catalog) -> str:
    return fingerprint(*(c.tolist() for c in (catalog.ids, catalog.labels, catalog.splits)))


def is_isic2017(catalog: Catalog) -> bool:
    """Whether it has just that challenge's classes, so that the challenge's own score applies."""
    return len(catalog.classes) == 3 and isic2017_tasks(catalog.classes) is not None


def as_dataset(catalog: Catalog, views: Sequence[View]) -> "Dataset":
    """Decodes the images, and keeps the catalog's split as it is."""
    from hrl_jax.data.splits import Split
    from hrl_jax.data.store import open_stores
    from hrl_jax.pipeline.dataset import Dataset
    from hrl_jax.spil.links import Links

    views = list(dict.fromkeys(views))
    stores = dict(zip(views, open_stores(catalog.files, views), strict=True))
    split = Split(catalog, np.arange(len(catalog)))
    return Dataset(catalog, stores, Links.of([], ""), {}, (), split)
