"""Content keys, and writes that are whole or absent."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

type Given = str | os.PathLike[str]
type OneOrMore = Given | Sequence[Given]

_PARTIAL = ".partial-"


def as_names(given: OneOrMore) -> list[str]:
    listed = [given] if isinstance(given, str | os.PathLike) else given
    return [os.fspath(name) for name in listed]


def digest(content: bytes) -> str:
    """How a run knows an image file, whatever its name."""
    return hashlib.sha256(content).hexdigest()[:32]


def fingerprint(*parts: Any) -> str:
    """A short key that changes when any of the JSON-like parts does."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a scratch path for a file or folder, which becomes `path` only on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f"{_PARTIAL}{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield scratch
        scratch.replace(path)
    except OSError as error:
        if error.filename == str(scratch):
            error.filename = str(path)  # The name that the user knows.
        raise
    finally:
        _remove(scratch)


def remove_partial(folder: Path) -> None:
    """What `atomic` left there when its process was killed. Nothing else may be writing."""
    for scratch in list(folder.glob(f"{_PARTIAL}{'[0-9a-f]' * 8}-*")):
        _remove(scratch)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    elif path.exists():
        path.unlink()


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")
