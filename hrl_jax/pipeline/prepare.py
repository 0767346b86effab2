"""Writes any source as a TFDS data set, with its leak-proof groups and splits."""

from collections.abc import Sequence
from pathlib import Path

from hrl_jax.data.options import ReadOptions
from hrl_jax.data.tfds_writer import dataset_folder, write_dataset
from hrl_jax.files import Given, OneOrMore, as_names
from hrl_jax.pipeline.dataset import load_dataset


def prepare(
    data: OneOrMore,
    out: Given,
    *,
    name: str = "",
    test_data: OneOrMore = (),
    split_seed: int = 0,
    split_fractions: Sequence[float] = (0.7, 0.15, 0.15),
    leaks: str = "drop",
    **options: str,
) -> Path:
    """Writes `out`/NAME/1.0.0 and returns that folder. `options` are those of `ReadOptions`.

    The split is the one that training on `data` would use, so both give the same result.
    """
    first = next(iter(as_names(data)), "").removeprefix("tfds:")
    folder = dataset_folder(Path(out).expanduser(), name or Path(first).resolve().stem)
    dataset = load_dataset(
        data,
        ReadOptions(**options),
        test_sources=test_data,
        views=[],
        split_seed=split_seed,
        split_fractions=split_fractions,
        leaks=leaks,
    )
    write_dataset(dataset.split.catalog, folder)
    return folder
