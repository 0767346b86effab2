"""What keeps one run of an experiment from helping or hindering the next."""

import multiprocessing
import os
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any


def in_own_process[T](function: Callable[..., T], *arguments: Any) -> T:
    """So that JAX and PyTorch never share threads or an accelerator's memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


@contextmanager
def empty_cache() -> Iterator[None]:
    """For an experiment's own process, since HRL_CACHE is not set back afterwards."""
    with tempfile.TemporaryDirectory() as cache:
        os.environ["HRL_CACHE"] = cache
        yield
