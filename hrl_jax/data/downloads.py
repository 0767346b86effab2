"""The official ISIC files, downloaded once into the cache. A broken transfer resumes."""

import os
import urllib.error
import urllib.request
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path

from filelock import FileLock

from hrl_jax.cache import cache_folder
from hrl_jax.console import progress, say
from hrl_jax.data.layouts import LAYOUTS
from hrl_jax.errors import UserError

_HOST = "https://isic-archive.s3.amazonaws.com/challenges"
_TRAINING_2018 = (
    "2018/ISIC2018_Task3_Training_GroundTruth.zip",
    "2018/ISIC2018_Task3_Training_LesionGroupings.csv",
    "2018/ISIC2018_Task3_Training_Input.zip",
)
DATA_SETS = {
    # ISIC 2018's training set is HAM10000.
    "ham10000": _TRAINING_2018,
    "isic2017": tuple(
        f"2017/ISIC-2017_{split}_{name}"
        for name in ("Part3_GroundTruth.csv", "Data.zip")
        for split in ("Training", "Validation", "Test_v2")
    ),
    "isic2018": (
        *_TRAINING_2018,
        *(
            f"2018/ISIC2018_Task3_{split}_{name}.zip"
            for name in ("GroundTruth", "Input")
            for split in ("Validation", "Test")
        ),
    ),
    "isic2019": tuple(
        f"2019/ISIC_2019_{split}_{name}"
        for name in ("GroundTruth.csv", "Metadata.csv", "Input.zip")
        for split in ("Training", "Test")
    ),
    "isic2020": (
        "2020/ISIC_2020_Training_GroundTruth_v2.csv",
        "2020/ISIC_2020_Training_Duplicates.csv",
        "2020/ISIC_2020_Training_JPEG.zip",
    ),
}
_IMAGE_ZIPS = ("_Input.zip", "_Data.zip", "_JPEG.zip")
_FRUITLESS_TRIES = 3
_MEGABYTE = 10**6


def fetch(name: str, *, images: bool = True) -> Path:
    """The folder that holds a data set's files. `HRL_ISIC_URL` names a mirror."""
    host = (os.environ.get("HRL_ISIC_URL") or _HOST).rstrip("/")
    folder = cache_folder(f"downloads/{name}")
    wanted = {
        folder / path.rpartition("/")[2]: f"{host}/{path}"
        for path in DATA_SETS[name]
        if images or not path.endswith(_IMAGE_ZIPS)
    }
    with FileLock(folder.parent / ".lock"):
        missing = [path for path in wanted if not path.exists()]
        if missing:
            say(f"Downloading {LAYOUTS[name].name} into {folder}\nLicence: {LAYOUTS[name].licence}")
        for path in sorted(missing, key=lambda path: path.name.endswith(_IMAGE_ZIPS)):
            if twin := next(folder.parent.glob(f"*/{path.name}"), None):
                path.hardlink_to(twin)
            else:
                download(wanted[path], path)
    return folder


def download(url: str, path: Path) -> None:
    """Tries again for as long as that gets further. `path` appears only once it is whole."""
    partial = path.with_name(f".{path.name}.partial")
    partial.touch()
    furthest, fruitless = partial.stat().st_size, 0
    while True:
        try:
            _transfer(url, partial, path.name)
        except (OSError, HTTPException) as error:
            size = partial.stat().st_size
            furthest, fruitless = max(size, furthest), 0 if size > furthest else fruitless + 1
            if fruitless == _FRUITLESS_TRIES:
                raise UserError(
                    f"{url} could not be downloaded: {error}. The same command resumes it. Or "
                    f"fetch the file yourself, and put it in {path.parent}."
                ) from None
        else:
            partial.replace(path)
            partial.with_suffix(".etag").unlink(missing_ok=True)
            return


def _transfer(url: str, partial: Path, name: str) -> None:
    size, etag = partial.stat().st_size, partial.with_suffix(".etag")
    headers = {"Range": f"bytes={size}-"} if size else {}
    if size and etag.exists() and (version := etag.read_text()):
        headers["If-Range"] = version  # A file that has changed comes whole.
    try:
        response = urllib.request.urlopen(urllib.request.Request(url, headers=headers), timeout=60)
    except urllib.error.HTTPError as error:
        error.close()
        if error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            if error.headers.get("Content-Range") == f"bytes */{size}":
                return
            partial.write_bytes(b"")
        raise
    with response:
        if response.headers.get_content_type() == "text/html":
            raise OSError("a web page came in its place, perhaps the network's sign-in page")
        size = size if response.status == HTTPStatus.PARTIAL_CONTENT else 0
        total = size + int(response.headers.get("Content-Length", 0))
        with (
            partial.open("ab" if size else "wb") as file,
            progress(name, total // _MEGABYTE, "MB", size // _MEGABYTE) as advance,
        ):
            etag.write_text(response.headers.get("ETag", ""))
            while chunk := response.read1(_MEGABYTE):
                file.write(chunk)
                advance((size + len(chunk)) // _MEGABYTE - size // _MEGABYTE)
                size += len(chunk)
    if size < total:
        raise OSError(f"the connection closed after {size:,} of {total:,} bytes")
