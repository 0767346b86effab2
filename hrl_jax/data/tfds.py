"""Reads data sets in the format of TensorFlow Datasets, without TensorFlow.

The metadata is read as plain JSON, because TFDS's own reader imports any module that it names.
"""

import json
import os
import re
import struct
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from hrl_jax.cache import cache_folder, mark_used
from hrl_jax.console import progress, say
from hrl_jax.data.discovery import NoSuchColumn
from hrl_jax.data.entries import Part, split_mentioned
from hrl_jax.data.labelled import Sheet, read_sheet
from hrl_jax.data.options import ReadOptions
from hrl_jax.data.store import stamp
from hrl_jax.data.tables import Table
from hrl_jax.errors import UserError, suggest
from hrl_jax.files import fingerprint, write_text

ORIGIN = "Written by hrl prepare from: "  # Starts the description.
_INFO = "dataset_info.json"
_ID_FEATURES = ("id", "image_id", "image/filename", "file_name", "filename")


@dataclass(frozen=True, slots=True)
class Record:
    """One example's encoded image."""

    shard: str
    shard_stamp: str
    position: int  # An index in ArrayRecord, and a byte offset in TFRecord.
    feature: str

    @property
    def stamp(self) -> str:
        return f"{self.shard_stamp} {self.position} {self.feature}"

    def read_bytes(self) -> bytes:
        values = _example(self.shard, self.shard_stamp, self.position)[self.feature]
        return b"".join(values.bytes_list.value)

    def __str__(self) -> str:
        return f"{self.shard}, record {self.position}"


def find_version(folder: Path) -> Path | None:
    """The latest version of the one data set that `folder` is, or holds."""
    versions = _versions(folder, depth=3)
    if len({version.parent for version in versions}) > 1:
        choices = ", ".join(sorted({str(version.parent) for version in versions}))
        raise UserError(f"{folder} holds several TFDS data sets. Give one of: {choices}.")
    return max(versions, key=lambda v: [int(n) for n in re.findall(r"\d+", v.name)], default=None)


def read_named(name: str, options: ReadOptions) -> Part:
    """NAME[/CONFIG][:VERSION] in TFDS's data folder, which TFDS first builds if it is not there."""
    match = re.fullmatch(r"(\w+(?:/\w[\w.\-]*)?)(?::(\d+\.\d+\.\d+))?", name)
    if not match:
        raise UserError(f"tfds:{name} is not a TFDS name. Write tfds:NAME[/CONFIG][:VERSION].")
    root = Path(os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets").expanduser()
    folder = root / match[1] / (match[2] or "")
    return read_folder(find_version(folder) or _build(name, root), options)


def read_folder(folder: Path, options: ReadOptions) -> Part:
    try:
        info = json.loads((folder / _INFO).read_bytes())
        features = json.loads((folder / "features.json").read_bytes())["featuresDict"]["features"]
        images = sorted(name for name, feature in features.items() if "image" in feature)
        class_names = {
            name: _class_names(folder, name)
            for name, feature in features.items()
            if "classLabel" in feature
        }
        shards = [shard for split in info["splits"] for shard in _shards(folder, info, split)]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{folder} is not a TFDS data set that can be read: {error!r}.") from None
    if not images or not (class_names or options.label):
        raise UserError(
            f"{folder} is not an image classification set: it has {', '.join(features)}."
        )
    image = _pick("image_column", options.image_column, images, "image", folder)
    scalars = [
        n
        for n, kinds in features.items()
        if {"classLabel", "text", "scalar", "tensor"} & set(kinds)
    ]
    label = _pick(
        "label", options.label, scalars if options.label else list(class_names), "label", folder
    )

    records, rows = [], []
    with progress("Reading", len(shards), "files") as advance:
        for split, shard, length in shards:
            shard_stamp = fingerprint(stamp(shard))
            for position, cells in _scan(str(shard), shard_stamp, length, sorted(scalars)):
                records.append(Record(str(shard), shard_stamp, position, image))
                for name, names in class_names.items():
                    cells[name] = names.get(cells[name], cells[name])
                rows.append(cells | {"split": split_mentioned(split)})
            advance(1)
    unique = (
        n for n in _ID_FEATURES if n in scalars and len({row[n] for row in rows}) == len(rows)
    )
    id_feature = next(unique, None)
    ids = [
        row[id_feature] if id_feature else f"{info['name']}_{i:07}" for i, row in enumerate(rows)
    ]
    header = [name for name in dict.fromkeys([*scalars, "split"]) if name != image]
    cells_of_rows = [[i, *(row[name] for name in header)] for i, row in zip(ids, rows, strict=True)]
    table = Table(str(folder), (image, *header), cells_of_rows, list(range(1, len(rows) + 1)))

    part = read_sheet(Sheet(info["name"], table, None, image, (label,)), None, options)
    files = dict(zip(ids, records, strict=True))
    for entry in part.entries:
        entry.file = files[entry.id]
    _, found, origin = info.get("description", "").partition(ORIGIN)
    part.layout = f"TFDS data set {info['name']}" + (f", from {origin}" if found else "")
    part.licence = info.get("redistributionInfo", {}).get("license", "")
    return part


def _versions(folder: Path, depth: int) -> list[Path]:
    """Empty if it holds anything else: a set prepared inside its source is not the source."""
    if (folder / _INFO).is_file() and (folder / "features.json").is_file():
        return [folder]
    versions = []
    for child in folder.glob("[!.]*") if depth else ():
        if child.name != "downloads" and "incomplete" not in child.name:  # TFDS's own litter.
            if not (found := _versions(child, depth - 1)):
                return []
            versions += found
    return versions


def _build(name: str, root: Path) -> Path:
    import tensorflow_datasets as tfds

    known = tfds.list_builders(with_community_datasets=False)
    if (base := re.split(r"[/:]", name)[0]) not in known:
        hint = suggest(base, [*known, *(path.name for path in root.glob("*"))])
        raise UserError(
            f"there is no TFDS data set {name} in {root} or in TFDS's catalogue. "
            + (hint if hint.startswith("Did") else "TFDS_DATA_DIR names another folder.")
        )
    say(f"TFDS is fetching and building {name} in {root}")
    try:
        builder = tfds.builder(name, data_dir=root, file_format="array_record")
        builder.download_and_prepare()
    except Exception as error:  # Each data set's builder fails in its own ways.
        raise UserError(f"TFDS could not build {name}: {error}") from None
    return Path(builder.data_dir)


def _pick(flag: str, chosen: str, candidates: list[str], usual: str, folder: Path) -> str:
    if chosen and chosen not in candidates:
        raise NoSuchColumn(f"--{flag}: {folder} has no {chosen!r}. {suggest(chosen, candidates)}")
    if not chosen and len(candidates) > 1 and usual not in candidates:
        raise UserError(f"{folder}: choose with --{flag} from: {', '.join(sorted(candidates))}.")
    return chosen or (usual if usual in candidates else candidates[0])


def _class_names(folder: Path, feature: str) -> dict[str, str]:
    path = folder / f"{feature.replace('/', '-')}.labels.txt"
    lines = path.read_text("utf-8").split("\n") if path.exists() else []
    names = [line.strip() for line in lines if line.strip()]
    return {"-1": ""} | {str(index): name for index, name in enumerate(names)}


def _shards(
    folder: Path, info: dict[str, Any], split: dict[str, Any]
) -> Iterator[tuple[str, Path, int]]:
    lengths = split.get("shardLengths", [])
    for index, length in enumerate(lengths):
        suffix = info.get("fileFormat", "tfrecord")
        if suffix not in ("array_record", "tfrecord"):
            raise UserError(f"{folder} is in {suffix} format. Build it as array_record.")
        name = f"{info['name']}-{split['name']}.{suffix}-{index:05}-of-{len(lengths):05}"
        if not (folder / name).is_file():
            raise UserError(f"{folder} lacks {name}. Copy or build the data set again.")
        yield split["name"], folder / name, int(length)


def _scan(shard: str, shard_stamp: str, length: int, names: list[str]) -> list[Any]:
    """Each record's position and small features. Cached, since it takes reading every image."""
    path = cache_folder("tfds") / f"{fingerprint(shard_stamp, length, names)}.json"
    with suppress(FileNotFoundError, ValueError):
        mark_used(path)
        return json.loads(path.read_bytes())
    rows = []
    try:
        for position in range(length) if _is_array(shard) else _offsets(shard, length):
            example = _example(shard, shard_stamp, position)
            rows.append((position, {name: _text(example[name]) for name in names}))
    except OSError as error:
        raise UserError(f"{shard}: {error}. Copy or build the data set again.") from None
    write_text(path, json.dumps(rows))
    return rows


def _text(feature: Any) -> str:
    values = [*feature.bytes_list.value, *feature.int64_list.value, *feature.float_list.value]
    if len(values) != 1:
        return ""
    return (
        values[0][:4096].decode(errors="replace")
        if isinstance(values[0], bytes)
        else str(values[0])
    )


def _is_array(shard: str) -> bool:
    return ".array_record-" in Path(shard).name


def _offsets(shard: str, length: int) -> Iterator[int]:
    """A TFRecord is a length of 8 bytes, a checksum of 4, the data, and another checksum."""
    offset = 0
    with Path(shard).open("rb") as file:
        for _ in range(length):
            yield offset
            file.seek(offset)
            offset += 16 + int.from_bytes(file.read(8), "little")


@lru_cache(maxsize=256)
def _array_reader(shard: str, shard_stamp: str) -> tuple[Any, threading.Lock]:
    from array_record.python.array_record_module import ArrayRecordReader

    return ArrayRecordReader(shard, "readahead_buffer_size:0"), threading.Lock()


def _example(shard: str, shard_stamp: str, position: int) -> Any:
    from google.protobuf.message import DecodeError
    from tensorflow_datasets.proto import tf_example_pb2

    try:
        if _is_array(shard):
            reader, lock = _array_reader(shard, shard_stamp)
            with lock:
                (data,) = reader.read([position])
        else:
            with Path(shard).open("rb") as file:
                file.seek(position)
                size, _ = struct.unpack("<QI", file.read(12))
                data = file.read(min(size, os.fstat(file.fileno()).st_size))
        return tf_example_pb2.Example.FromString(data).features.feature
    except (RuntimeError, IndexError, ValueError, struct.error, DecodeError) as error:
        raise OSError(f"the file is damaged ({error})") from None
