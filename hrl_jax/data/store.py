"""Decoded images, written once and memory-mapped by every later run.

Pixels are filed under the hashes of the files' contents. A manifest, filed under the files'
sizes and change times, remembers those hashes, so a warm start reads no image.
"""

import os
import uuid
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock
from jaxtyping import Int, Shaped, UInt8
from PIL import ExifTags, Image

from hrl_jax.cache import cache_folder, cached_arrays, mark_used, trim
from hrl_jax.console import progress
from hrl_jax.data import decoding
from hrl_jax.data.catalog import ImageFile
from hrl_jax.data.decoding import UnreadableImage, View
from hrl_jax.errors import UserError
from hrl_jax.files import atomic, digest, fingerprint

_EARLIER_STORES_SEARCHED = 4


@dataclass(frozen=True)
class ImageStore:
    path: Path
    pixels: UInt8[np.ndarray, "images size size 3"]  # Read-only, memory-mapped.
    digests: Shaped[np.ndarray, " images"]  # A hash of each file's bytes, as a string.
    camera: Shaped[np.ndarray, " images"]  # EXIF make, model and serial number, or "".
    captured: Shaped[np.ndarray, " images"]  # EXIF time, "YYYY:MM:DD HH:MM:SS" or "".
    frames: Int[np.ndarray, "images 2"]  # Upright width and height before resizing.

    def __len__(self) -> int:
        return len(self.pixels)

    def read(self, rows: np.ndarray) -> UInt8[np.ndarray, "rows size size 3"]:
        """`pixels[rows]`, past the memory map, which would keep every page that it has shown."""
        pixels = np.empty((len(rows), *self.pixels.shape[1:]), np.uint8)
        with self.path.open("rb") as file:
            for image, row in zip(pixels, rows, strict=True):
                file.seek(int(row) * image.nbytes)
                file.readinto(image)
        return pixels

    @property
    def key(self) -> str:
        """Changes with the files' contents and order, the size and the resize."""
        return self.path.stem


class _Facts(NamedTuple):
    """One image's entries in the `ImageStore` fields of the same names."""

    digests: str
    camera: str
    captured: str
    frames: tuple[int, int]


def open_store(
    files: Sequence[ImageFile] | np.ndarray, size: int, resize: str = "squash"
) -> ImageStore:
    return open_stores(files, [(size, resize)])[0]


def open_stores(files: Sequence[ImageFile] | np.ndarray, views: Sequence[View]) -> list[ImageStore]:
    """One store for each (size, resize). Those not yet cached are filled in one pass."""
    for view in views:
        decoding.check_view(*view)
    if len(files) == 0:
        raise UserError("there are no images to decode.")
    manifest = cache_folder("images") / f"{fingerprint([stamp(file) for file in files])}.npz"
    with FileLock(manifest.with_suffix(".lock")):
        missing, facts = list(dict.fromkeys(views)), cached_arrays(manifest)
        if facts is not None:
            missing = [view for view in missing if not _is_whole(view, facts["digests"])]
        if missing or facts is None:
            facts = _fill(files, missing)
            with atomic(manifest) as scratch:
                np.savez(scratch, **facts)
    paths = [_pixel_file(view, facts["digests"]) for view in views]
    pixels = list(map(_map, paths, views))
    trim()
    return [ImageStore(path, own, **facts) for path, own in zip(paths, pixels, strict=True)]


def stamp(file: Any) -> str:
    """Changes when the file does. Unlike the modification time, ctime cannot be set back."""
    if not isinstance(file, os.PathLike):
        return getattr(file, "stamp", None) or digest(file.read_bytes())
    try:
        status = os.stat(file)  # noqa: PTH116
    except OSError:
        return uuid.uuid4().hex  # Decoding will name it, together with the other bad files.
    return f"{file} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _view_folder(view: View) -> Path:
    return cache_folder(f"images/{view[1]}-{view[0]}-v{decoding.VERSION}")


def _pixel_file(view: View, digests: np.ndarray) -> Path:
    key = fingerprint(digests.tolist(), int(view[0]), view[1], decoding.VERSION)
    return _view_folder(view) / f"{key}.rgb"


def _is_whole(view: View, digests: np.ndarray) -> bool:
    path = _pixel_file(view, digests)
    return path.exists() and path.stat().st_size == len(digests) * view[0] ** 2 * 3


def _map(path: Path, view: View) -> np.ndarray:
    mark_used(path)
    return np.memmap(path, np.uint8, "r").reshape(-1, view[0], view[0], 3)


class _EarlierPixels:
    """Rows of the latest stores of one view: a subset or an edited set decodes only what is new."""

    def __init__(self, view: View) -> None:
        self._row_bytes = view[0] ** 2 * 3
        self._places: dict[str, tuple[Path, int]] = {}
        indexes = sorted(_view_folder(view).glob("[!.]*.npy"), key=os.path.getmtime)
        for index in indexes[-_EARLIER_STORES_SEARCHED:]:
            digests, path = cached_arrays(index), index.with_suffix(".rgb")
            if digests is not None and _is_whole(view, digests):
                mark_used(path)
                self._places |= {key: (path, row) for row, key in enumerate(digests.tolist())}

    def get(self, key: str) -> bytes | None:
        if key not in self._places:
            return None
        path, row = self._places[key]
        with path.open("rb", buffering=0) as file:
            file.seek(row * self._row_bytes)
            return file.read(self._row_bytes)


def _fill(files: Sequence[ImageFile] | np.ndarray, views: Sequence[View]) -> dict[str, Any]:
    earlier = [_EarlierPixels(view) for view in views]

    def work(data: bytes) -> tuple[_Facts, list[Any]]:
        with decoding.opened(data) as header:
            facts = _describe(header, data)
        rows = [pixels.get(facts.digests) for pixels in earlier]
        new = [view for view, row in zip(views, rows, strict=True) if row is None]
        decoded = iter(decoding.decode_views(data, new, header))
        return facts, [row or next(decoded) for row in rows]

    described, unreadable = [], []
    with ExitStack() as stack:
        scratches = [_claim_scratch(view, stack) for view in views]
        with ExitStack() as writing, progress("Decoding", len(files)) as advance:
            outputs = [writing.enter_context(scratch.open("wb")) for scratch in scratches]
            for result in decoding.map_files(work, files):
                advance(1)
                if isinstance(result, UnreadableImage):
                    unreadable.append(f"  {result}\n")
                    continue
                described.append(result[0])
                for output, row in zip(outputs, result[1], strict=True):
                    output.write(row)
        columns = zip(_Facts._fields, zip(*described, strict=True), strict=False)
        facts = {name: np.array(values) for name, values in columns}
        # Kept even when some files are bad, so that the run after the repair is quick.
        if described:
            for view, scratch in zip(views, scratches, strict=True):
                _publish(scratch, view, facts["digests"])
    if unreadable:
        raise UserError(
            f"{len(unreadable):,} of {len(files):,} images cannot be read:\n{''.join(unreadable)}"
            "Replace these files, or remove them and their rows."
        )
    return facts


def _claim_scratch(view: View, stack: ExitStack, slot: int = 0) -> Path:
    """The first scratch file not in use. What a killed run left there is overwritten."""
    scratch = _view_folder(view) / f".{slot}.partial"
    try:
        stack.enter_context(FileLock(scratch.with_suffix(".lock"), blocking=False))
    except TimeoutError:
        return _claim_scratch(view, stack, slot + 1)
    stack.callback(scratch.unlink, missing_ok=True)
    return scratch


def _publish(scratch: Path, view: View, digests: np.ndarray) -> None:
    path = _pixel_file(view, digests)
    if not _is_whole(view, digests):
        scratch.replace(path)
    with atomic(path.with_suffix(".npy")) as index:
        np.save(index, digests)


def _describe(image: Image.Image, data: bytes) -> _Facts:
    tags, (width, height) = ExifTags.Base, image.size
    # Pillow decodes a whole PNG to look for late EXIF, so only the header's is read.
    skip = image.format == "PNG" and "exif" not in image.info
    details = {} if skip else decoding.read_exif(image)
    if details.get(tags.Orientation) in (5, 6, 7, 8) and image.format != "TIFF":
        width, height = height, width

    def text(*names: int) -> str:
        words = (str(details.get(name, "")).strip("\0 ")[:40] for name in names)
        return " ".join(filter(None, words))

    return _Facts(
        digest(data),
        text(tags.Make, tags.Model, tags.BodySerialNumber),
        text(tags.DateTimeOriginal),
        (width, height),
    )
