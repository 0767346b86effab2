"""The cache that runs share: its place, its size, and its limit."""

import os
import re
import time
import warnings
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from hrl_jax.errors import UserError

# What can be computed again. Downloads cannot, so nothing here removes them.
COMPUTED = ("images", "descriptors", "links", "compiled", "zips", "tfds")
KEPT = ("downloads", "synthetic")

_DEFAULT_LIMIT_GB = "50"
_IN_USE_SECONDS = 24 * 3600
# HRL_CACHE may name a folder that also holds the user's own `images/`.
_OWN_FILE = re.compile(
    r"(\.partial-\w{8}-)?[0-9a-f]{24}\.(npy|npz|rgb|json|zip)|\.\d+\.partial|.+-[0-9a-f]{64}-cache"
)
_DAMAGED_PROGRAM = re.compile(r"Error \w+ing persistent compilation cache entry for '(\w+)'")


def cache_root() -> Path:
    return Path(os.environ.get("HRL_CACHE") or platformdirs.user_cache_dir("hrl-jax")).expanduser()


def cache_folder(kind: str) -> Path:
    folder = cache_root() / kind
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except (PermissionError, NotADirectoryError, FileExistsError) as error:
        raise UserError(
            f"the cache cannot be in {cache_root()}: {error.strerror}. Set HRL_CACHE to a folder "
            "that you may write to."
        ) from None
    return folder


def mark_used(path: Path) -> None:
    with suppress(OSError):  # A shared cache may hold another user's files.
        os.utime(path)


def cached_arrays(path: Path) -> Any:
    """A mapped .npy file, or a .npz file's dictionary. None if it is absent or damaged."""
    try:
        if path.suffix == ".npy":
            arrays = np.load(path, mmap_mode="r")
        else:
            with path.open("rb") as file:
                arrays = dict(np.load(file))
    # A damaged zip header can claim a password or an unknown method, which are RuntimeErrors.
    except (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error):
        return None
    mark_used(path)
    return arrays


def replace_damaged_programs() -> None:
    """JAX writes compiled programs in place, and would warn about a half-written one for good."""
    show = warnings.showwarning

    def remove_or_show(message: Warning | str, *details: Any, **more: Any) -> None:
        if damaged := _DAMAGED_PROGRAM.match(str(message)):
            for path in (cache_root() / "compiled").glob(f"{damaged[1]}-*-cache"):
                with suppress(OSError):
                    path.unlink()
        else:
            show(message, *details, **more)

    warnings.showwarning = remove_or_show


def entries(*kinds: str) -> dict[Path, os.stat_result]:
    found = {}
    for kind in kinds:
        for path in (cache_root() / kind).rglob("*"):
            with suppress(FileNotFoundError):  # Another run has just renamed it.
                if path.is_file() and (kind in KEPT or _OWN_FILE.fullmatch(path.name)):
                    found[path] = path.stat()
    return found


def limit_in_bytes() -> float:
    text = os.environ.get("HRL_CACHE_GB") or _DEFAULT_LIMIT_GB
    if not re.fullmatch(r"\d+(\.\d+)?", text):
        raise UserError(f"HRL_CACHE_GB must be a number of gigabytes, such as 50, not {text!r}.")
    return float(text) * 1e9


def trim() -> None:
    """Removes what was used longest ago until the rest fits, but nothing a run may be reading."""
    files = entries(*COMPUTED)
    excess = sum(status.st_size for status in files.values()) - limit_in_bytes()
    for path, status in sorted(files.items(), key=lambda entry: entry[1].st_mtime):
        if excess <= 0 or status.st_mtime > time.time() - _IN_USE_SECONDS:
            return
        with suppress(OSError):
            path.unlink()
            excess -= status.st_size


def clear() -> None:
    for path in entries(*COMPUTED):
        path.unlink(missing_ok=True)
