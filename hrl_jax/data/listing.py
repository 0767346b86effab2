"""The images and tables in a folder or a zip, by their paths relative to it."""

import os
import posixpath
import shutil
import unicodedata
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from pathlib import Path

from hrl_jax.cache import cache_folder, mark_used
from hrl_jax.data.catalog import ImageFile
from hrl_jax.data.store import stamp
from hrl_jax.errors import UserError
from hrl_jax.files import atomic, fingerprint

# HEIC cannot be decoded. It is listed so that phone photographs are named, not passed over.
IMAGE_SUFFIXES = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".bmp", ".webp", ".gif", ".avif",
    ".heic", ".heif",
)  # fmt: skip
MAX_ZIP_BYTES = 500 * 2**30
MAX_MEMBER_BYTES = 2**30
MAX_ZIP_RATIO = 100  # Photographs hardly compress. Applies above MAX_MEMBER_BYTES in all.

_TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".xlsx", ".xls", "metadata", "groundtruth")
_NOT_TABLES = ("license", "licence", "attribution", "readme", "hmnist_")
_MASK_SUFFIXES = ("_superpixels.png", "_segmentation.png")
# A run or an audit written inside the data folder holds tables that are not the data's.
_OUR_OUTPUTS = ({"config.json", "split.csv"}, {"suspect_labels.csv", "report.html"})
_ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)


@dataclass(frozen=True, slots=True)
class Member:
    """A file that is read straight from its zip, so that nothing is unpacked."""

    archive: zipfile.ZipFile
    info: zipfile.ZipInfo
    archive_stamp: str

    @property
    def stamp(self) -> str:
        return f"{self.archive_stamp} {self.info.header_offset}"

    def read_bytes(self) -> bytes:
        if self.info.file_size > MAX_MEMBER_BYTES:
            raise OSError("it unpacks to more than the 1 GiB that one file may have")
        try:
            with self.archive.open(self.info) as file:
                # Asking for the stated size bounds memory where the zip lies about it.
                return file.read(self.info.file_size + 1)
        except _ZIP_FAULTS as error:
            raise OSError(f"the zip is damaged or encrypted ({error})") from None

    def __str__(self) -> str:
        return f"{self.archive.filename}/{self.info.filename}"


@dataclass
class Listing:
    root: Path
    images: dict[str, ImageFile] = field(default_factory=dict)
    tables: dict[str, ImageFile] = field(default_factory=dict)

    def find(self, name: str) -> list[str]:
        """The images that a table's cell may mean: those with the longest ending in common."""
        *folders, file = _fold(name).replace("\\", "/").split("/")
        stem = image_stem(file)
        # A folder that does not exist here is the table's author's. One that does must match.
        folder = folders[-1] if folders and folders[-1] in self._folders else None
        if folders and name in self.images:
            return [name]
        found = self._index.get((folder, stem)) or self._loose_index.get((folder, loosen(stem)), [])

        def likeness(path: str) -> tuple[int, bool, bool]:
            *own_folders, own_file = _fold(path).split("/")
            shared = len(common_start([own_folders[::-1], folders[::-1]]))
            return shared, bool(folders) and own_folders == folders, own_file == file

        best = max(map(likeness, found)) if len(found) > 1 else None
        return [path for path in found if best is None or likeness(path) == best]

    @cached_property
    def _folders(self) -> set[str | None]:
        return {folder for folder, _ in self._index}

    @cached_property
    def _index(self) -> dict[tuple[str | None, str], list[str]]:
        """Paths by their folder's name and their stem, and under None by the stem alone."""
        paths: dict[tuple[str | None, str], list[str]] = defaultdict(list)
        for path in self.images:
            *folders, file = _fold(path).split("/")
            for folder in (None, *folders[-1:]):
                paths[folder, image_stem(file)].append(path)
        return paths

    @cached_property
    def _loose_index(self) -> dict[tuple[str | None, str], list[str]]:
        paths: dict[tuple[str | None, str], list[str]] = defaultdict(list)
        for (folder, stem), found in self._index.items():
            paths[folder, loosen(stem)] += found
        return paths


def common_start(paths: Sequence[list[str]]) -> list[str]:
    levels = takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False))
    return [names[0] for names in levels]


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def image_stem(name: str) -> str:
    return name.rpartition(".")[0] if is_image(name) else name


def list_source(root: Path) -> Listing:
    """Zips inside count as folders, unless images beside them show that they were unpacked."""
    files = dict(_walk(root, "", ()) if root.is_dir() else _members(root))
    unpacked = any(map(_is_photograph, files))
    for path in list(files):
        if path.lower().endswith("groundtruth.zip" if unpacked else ".zip"):
            for name, member in _members(files[path]):
                files.setdefault(f"{path[:-4]}/{name}", member)
    listing = Listing(root)
    for path in sorted(files):
        name = path.rpartition("/")[2].lower()
        if _is_photograph(name):
            listing.images[path] = files[path]
        elif name.endswith(_TABLE_SUFFIXES) and not name.startswith(_NOT_TABLES):
            listing.tables[path] = files[path]
    return listing


def _is_photograph(name: str) -> bool:
    return is_image(name) and not name.lower().endswith(_MASK_SUFFIXES)


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or name in ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


def _fold(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()


def loosen(stem: str) -> str:
    """Spreadsheets drop leading zeros, and ISIC 2019 renamed the images that it shrank."""
    stem = stem.removesuffix("_downsampled").removesuffix(".0")
    return stem.lstrip("0") if stem.isdecimal() else stem


def _walk(folder: Path, prefix: str, above: tuple[Path, ...]) -> Iterator[tuple[str, ImageFile]]:
    real = folder.resolve()
    if real in above:  # A link that leads back up.
        return
    with os.scandir(folder) as scan:
        entries = [entry for entry in scan if not _is_hidden(entry.name)]
    names = {entry.name for entry in entries}
    if above and any(output <= names for output in _OUR_OUTPUTS):
        return
    for entry in entries:
        name = unicodedata.normalize("NFC", entry.name)
        if entry.is_dir():
            yield from _walk(folder / entry.name, f"{prefix}{name}/", (*above, real))
        else:
            # Bytes that are not UTF-8 cannot be written into a table as they are.
            yield (prefix + name).encode(errors="backslashreplace").decode(), folder / entry.name


def _members(file: ImageFile) -> Iterator[tuple[str, ImageFile]]:
    path = _on_disk(file)
    try:
        archive = zipfile.ZipFile(path)
    except _ZIP_FAULTS:
        raise UserError(f"{path} is not a whole zip file. Download or copy it again.") from None
    unpacked = sum(info.file_size for info in archive.infolist())
    limit = min(MAX_ZIP_BYTES, max(MAX_MEMBER_BYTES, MAX_ZIP_RATIO * path.stat().st_size))
    if unpacked > limit:
        raise UserError(
            f"{path} unpacks to {unpacked / 2**30:,.1f} GiB. The limit is {MAX_ZIP_BYTES >> 30} "
            f"GiB, and {MAX_ZIP_RATIO} times the zip's size. If you trust it, unpack it yourself "
            "and give the folder."
        )
    archive_stamp = fingerprint(stamp(file))  # Not the cached copy's, which each use touches.
    for info in archive.infolist():
        name = posixpath.normpath(unicodedata.normalize("NFC", info.filename).replace("\\", "/"))
        if name.startswith(("/", "../")):
            raise UserError(f"{path} holds {info.filename!r}, a path outside the zip. Remove it.")
        if not info.is_dir() and not any(map(_is_hidden, name.split("/"))):
            yield name, Member(archive, info, archive_stamp)


def _on_disk(file: ImageFile) -> Path:
    """A zip inside a zip is copied into the cache, under our own name, to be read at random."""
    if not isinstance(file, Member):
        return Path(str(file))
    path = cache_folder("zips") / f"{fingerprint(file.stamp)}.zip"
    if not path.exists() or path.stat().st_size != file.info.file_size:
        try:
            with atomic(path) as scratch, scratch.open("wb") as copy:
                shutil.copyfileobj(file.archive.open(file.info), copy)
        except _ZIP_FAULTS as error:
            raise UserError(f"{file} is damaged ({error}). Download it again.") from None
    mark_used(path)
    return path
