"""Writes a split catalog as a TFDS data set in ArrayRecord, an example at a time.

TFDS's own builder sorts each split first, and without TensorFlow fails at about 1 GB.
"""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from hrl_jax.console import progress
from hrl_jax.data.catalog import SPLITS, Catalog
from hrl_jax.data.decoding import as_jpeg_or_png
from hrl_jax.data.tfds import ORIGIN
from hrl_jax.errors import UserError
from hrl_jax.files import atomic

VERSION = "1.0.0"
SHARD_BYTES = 256 * 2**20


def dataset_folder(out: Path, name: str) -> Path:
    """Where a data set of about this name goes in the TFDS data folder `out`. It must be new."""
    import tensorflow_datasets as tfds

    name = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")
    # Given a name from its catalogue, TFDS would run that builder instead of reading the files.
    if not name[:1].isalpha() or name in tfds.list_builders(with_community_datasets=False):
        name = f"hrl_{name}".rstrip("_")
    folder = out / name / VERSION
    if out.exists() and not out.is_dir():
        raise UserError(f"--out must be a folder, and {out} is a file.")
    if folder.exists():
        raise UserError(f"{folder} exists already. Remove it, or choose another --out or --name.")
    return folder


def write_dataset(catalog: Catalog, folder: Path) -> None:
    """Nothing is resized or compressed with loss: the pixels are the source's."""
    import tensorflow_datasets as tfds

    name = folder.parent.name
    texts = {"id": catalog.ids, "group": catalog.groups, **catalog.attributes}
    features = tfds.features.FeaturesDict(
        {
            "image": tfds.features.Image(shape=(None, None, 3)),
            "label": tfds.features.ClassLabel(names=catalog.classes),
            **{key: tfds.features.Text() for key in texts},
        }
    )

    def examples(split: str) -> Iterator[bytes]:
        for row in np.flatnonzero(catalog.splits == split):
            image = as_jpeg_or_png(catalog.files[row].read_bytes())
            example = {key: str(values[row]) for key, values in texts.items()}
            yield features.serialize_example(
                {"image": image, "label": catalog.labels[row], **example}
            )

    with atomic(folder) as scratch, progress("Writing", len(catalog)) as advance:
        scratch.mkdir()
        infos = []
        for split in filter(catalog.splits.__contains__, SPLITS):
            lengths, size = _write_shards(examples(split), scratch / f"{name}-{split}", advance)
            infos.append(tfds.core.SplitInfo(name=split, shard_lengths=lengths, num_bytes=size))
        tfds.folder_dataset.write_metadata(
            data_dir=scratch,
            features=features,
            split_infos=infos,
            version=VERSION,
            check_data=False,  # The check needs TensorFlow.
            description=ORIGIN + catalog.layout,
            supervised_keys=("image", "label"),
            license=catalog.licence or None,
        )


def _write_shards(
    examples: Iterator[bytes], stem: Path, advance: Callable[[int], None]
) -> tuple[list[int], int]:
    from array_record.python.array_record_module import ArrayRecordWriter

    lengths: list[int] = []
    total = 0
    example = next(examples, None)
    while example is not None:
        # One record a chunk allows random access, and images do not compress further.
        writer = ArrayRecordWriter(f"{stem}.{len(lengths)}", "group_size:1,uncompressed")
        lengths.append(0)
        limit = total + SHARD_BYTES
        try:
            while example is not None and total < limit:
                writer.write(example)
                lengths[-1] += 1
                total += len(example)
                advance(1)
                example = next(examples, None)
            writer.close()
        except RuntimeError as error:  # How ArrayRecord reports a full disk.
            raise UserError(f"{stem.parent.parent} cannot be written: {error}") from None
    for index in range(len(lengths)):
        Path(f"{stem}.{index}").rename(f"{stem}.array_record-{index:05}-of-{len(lengths):05}")
    return lengths, total
