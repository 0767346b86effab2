"""Links between images that show one lesion, found with no table of lesions or patients."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
from filelock import FileLock
from jaxtyping import UInt8
from PIL import Image

from hrl_jax.cache import cache_folder, cached_arrays
from hrl_jax.console import progress
from hrl_jax.data import decoding
from hrl_jax.data.store import ImageStore
from hrl_jax.files import atomic, fingerprint
from hrl_jax.imaging.alignment import align, correlate
from hrl_jax.imaging.keypoints import Keypoints, find_keypoints
from hrl_jax.spil.links import COPY, IDENTICAL, SAME_SKIN, Links, limit_chains, link_sittings
from hrl_jax.spil.spot_index import Mapper, SpotIndex

VIEW = (160, "squash")  # The same for every config, so that the split is too.

_VERSION = 4  # Part of the cache key: raise it when any link could change.
# Either confirms a pair: the least (spots that agree on one map, overall and quiet correlation).
# The second is for copies whose faint texture is lost, or that never had any.
_CONFIRMING = np.array([(6, 0.3, 0.22), (25, 0.65, -1)])
_COPY_CORRELATION = 0.9
_USUAL_FRAME = (4, 3)  # What a square image most likely was, if it has been squashed.
_MOST_ROUNDS = 6
_IMAGES_A_TASK, _PAIRS_A_TASK = 8, 16

type _Reader = Callable[[np.ndarray], UInt8[np.ndarray, "images size size 3"]]


def find_links(store: ImageStore) -> Links:
    """Identical files, copies, other photographs of the same skin, and EXIF sittings.

    `store` holds `VIEW`. Each distinct file is searched once, in the order of its hash, so neither
    names nor the order of the rows matter.
    """
    digests, firsts, distinct = np.unique(store.digests, return_index=True, return_inverse=True)
    key = fingerprint(digests.tolist(), VIEW, decoding.VERSION, _VERSION)
    path = cache_folder("links") / f"{key}.npz"
    with FileLock(path.with_suffix(".lock")):
        if (columns := cached_arrays(path)) is None:
            columns = search(store, firsts).columns()
            with atomic(path) as scratch:
                np.savez(scratch, **columns)
    seen = Links(**columns)
    sittings = link_sittings(store.camera[firsts], store.captured[firsts])
    kept = limit_chains(seen + sittings, len(firsts)).renumbered(firsts)
    repeats = np.flatnonzero(firsts[distinct] != np.arange(len(store)))
    return Links.of(np.stack([firsts[distinct[repeats]], repeats], axis=1), IDENTICAL) + kept


def search(store: ImageStore, rows: np.ndarray) -> Links:
    """The confirmed pairs among these rows of `store`, by their places in `rows`."""

    def reader(restored: bool) -> _Reader:
        return lambda images: read_views(store, rows[images], restored)

    everything = np.ones(len(rows), bool)
    links = _extend(Links.of([], SAME_SKIN), reader(False), everything, _CONFIRMING)
    # An image that was turned and then squashed to a square is stretched along another axis than
    # its squashed original. Nothing in the files says so, so squares get a second look as if they
    # had been, which takes only the surest pairs.
    squares = np.ptp(store.frames[rows], axis=1) == 0
    return _extend(links, reader(True), squares, _CONFIRMING[1:]) if squares.any() else links


def _extend(links: Links, read: _Reader, asking: np.ndarray, confirming: np.ndarray) -> Links:
    """`links`, and those that join the asking images to further ones."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    count, tried = len(asking), np.zeros(0, int)

    def components() -> np.ndarray:
        graph = coo_array((np.ones(len(links)), tuple(links.pairs.T)), (count, count))
        return connected_components(graph, directed=False)[1]

    with on_all_cores() as mapper:
        keypoints = all_keypoints(read, count, mapper)
        index, groups = SpotIndex(keypoints.descriptors, mapper), components()
        # An image's copies take all its votes, so whatever was linked asks again without them.
        for _ in range(_MOST_ROUNDS):
            pairs = index.propose(asking, groups)
            codes = pairs @ [count, 1]
            found = _confirm(pairs[~np.isin(codes, tried)], keypoints, read, confirming, mapper)
            if not len(found):
                break
            links, tried = links + found, np.union1d(tried, codes)
            groups = components()
            asking = np.isin(groups, groups[found.pairs])
    return links


def read_views(
    store: ImageStore, rows: np.ndarray, restored: bool = False
) -> UInt8[np.ndarray, "images size size 3"]:
    """The squashed images, stretched most of the way back and cropped to a square.

    Left squashed, a 4:3 image differs from its turned copy by a stretch of up to 1.78, which loses
    matches. Fully restored, it differs from a copy that was itself squashed by 1.33. Undoing two
    thirds of the squash makes the worse of the two least: 1.21. `restored` undoes all of it, and
    takes square images for squashed ones.
    """
    pixels, frames = store.read(rows), store.frames[rows]
    if restored:
        frames = np.where(frames[:, :1] == frames[:, 1:], _USUAL_FRAME, frames)
    size = pixels.shape[1]
    for image, frame in zip(pixels, frames, strict=True):
        kept = np.maximum(frame.min() / frame, 0.5) ** (1 if restored else 2 / 3)
        (left, top), (right, bottom) = size * (1 - kept) / 2, size * (1 + kept) / 2
        box = (left, top, right, bottom)
        image[:] = Image.fromarray(image).resize((size, size), Image.Resampling.BICUBIC, box)
    return pixels


@contextmanager
def on_all_cores() -> Iterator[Mapper]:
    """A `map` over threads. The matrices are small, so each thread multiplies its own alone."""
    from threadpoolctl import threadpool_limits

    # Once it has freed a block this large, glibc reuses smaller ones instead of mapping each
    # anew. That saves a third of the search's time.
    np.empty(30 * 2**20, np.uint8)
    pool = ThreadPoolExecutor(min(decoding.usable_cores(), 8), thread_name_prefix="search")
    try:
        with threadpool_limits(1, user_api="blas"):
            yield pool.map
    finally:
        pool.shutdown(cancel_futures=True)


def _tasks(rows: np.ndarray, size: int) -> list[Any]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def all_keypoints(read: _Reader, count: int, mapper: Mapper) -> Keypoints:
    first = find_keypoints(read(np.arange(1)))
    keypoints = Keypoints(*(np.empty((count, *part.shape[1:]), part.dtype) for part in first))

    def fill(rows: np.ndarray) -> int:
        for whole, part in zip(keypoints, find_keypoints(read(rows)), strict=True):
            whole[rows] = part
        return len(rows)

    with progress("Looking for duplicates", count) as advance:
        for done in mapper(fill, _tasks(np.arange(count), _IMAGES_A_TASK)):
            advance(done)
    return keypoints


def _confirm(
    pairs: np.ndarray, keypoints: Keypoints, read: _Reader, confirming: np.ndarray, mapper: Mapper
) -> Links:
    def confirm(task: np.ndarray) -> Links:
        maps, matches = align(keypoints.take(task[:, 0]), keypoints.take(task[:, 1]))
        aligned = matches >= confirming[:, 0].min()
        task, maps, matches = task[aligned], maps[aligned], matches[aligned]
        correlation, quiet = correlate(read(task[:, 0]), read(task[:, 1]), maps)
        measured = np.stack([matches, correlation, quiet], axis=1)
        passed = (measured[:, None] >= confirming).all(axis=2).any(axis=1)
        evidence = np.where(correlation >= _COPY_CORRELATION, COPY, SAME_SKIN)
        return Links(task, evidence, matches, correlation).take(passed)

    found = [Links.of([], SAME_SKIN)]
    with progress("Aligning", len(pairs), "pairs") as advance:
        tasks = _tasks(pairs, _PAIRS_A_TASK)
        for task, links in zip(tasks, mapper(confirm, tasks), strict=True):
            found.append(links)
            advance(len(task))
    return Links.joined(found)
