"""From what a user gives as `--data` to a catalog. The layout is recognised, never declared."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from hrl_jax.console import say
from hrl_jax.data import downloads, synthetic, tfds
from hrl_jax.data.catalog import Catalog
from hrl_jax.data.combining import Source, build_catalog, merge_repeats
from hrl_jax.data.discovery import NoSuchColumn, read_file, read_folder
from hrl_jax.data.entries import Entry, Part
from hrl_jax.data.listing import is_image
from hrl_jax.data.options import ReadOptions
from hrl_jax.data.tables import column_key
from hrl_jax.errors import UserError, some, suggest
from hrl_jax.files import Given, OneOrMore, as_names

_NO_OPTIONS = ReadOptions()


def read_catalog(
    sources: OneOrMore,
    options: ReadOptions = _NO_OPTIONS,
    *,
    test_sources: OneOrMore = (),
    need_images: bool = True,
) -> Catalog:
    """The labelled images of all sources. Without `need_images`, only tables are read."""
    main, tests = (list(filter(None, dict.fromkeys(as_names(s)))) for s in (sources, test_sources))
    if not main:
        raise UserError("no data was given. Add --data=FOLDER, or try --data=synthetic.")
    read = _read_all([*main, *tests], options, need_images)
    notes = []
    for source in read[: len(main)]:
        splits = {entry.split for entry in source.entries}
        # A training table alone is a whole data set to divide, and so is a test table.
        if splits == {"train"} or (len(splits) == len(main) == 1 and (need_images or tests)):
            _set_split(source, "")
        elif tests and "test" in splits:
            notes.append(f"--test_data is the test set, so that of {source.name} is not used.")
            for part in source.parts:
                part.entries = [entry for entry in part.entries if entry.split != "test"]
    for source in read[len(main) :]:
        _set_split(source, "test")
    catalog = build_catalog(read, options.classes, notes)
    _check_group_columns(options.group_columns, catalog)
    return catalog


def list_images(source: Given, options: ReadOptions = _NO_OPTIONS) -> tuple[np.ndarray, np.ndarray]:
    """The ids and files of a source's images, labelled or not. Ids are `read_catalog`'s."""
    parts = _read(os.fspath(source), options, images=True, labels=False).parts
    entries = [entry for entry in merge_repeats(parts, []) if entry.file is not None]
    if not entries:
        raise UserError(f"{source} holds no images.")
    for note in (note for part in parts for note in part.notes):
        say(f"Note: {note}")
    return np.array([e.id for e in entries]), np.fromiter((e.file for e in entries), object)


def _set_split(source: Source, split: str) -> None:
    for entry in source.entries:
        entry.split = split


def _read_all(names: list[str], options: ReadOptions, images: bool) -> list[Source]:
    """A column flag applies to the sources that have the column, and one of them must."""
    sources: list[Source] = []
    lacking = []
    for name in names:
        try:
            source = _read(name, options, images=images, labels=True)
        except NoSuchColumn as error:
            lacking.append(error)
            if len(lacking) == len(names):
                raise lacking[0] from None
            plain = replace(options, label="", image_column="")
            source = _read(name, plain, images=images, labels=True)
        for part in source.parts if images else ():
            part.entries = [entry for entry in part.entries if entry.file or not entry.label]
        if any(source.name == other.name for other in sources):
            source = replace(source, name=f"{source.name} {len(sources) + 1}")
        sources.append(source)
    return sources


def _read(name: str, options: ReadOptions, *, images: bool, labels: bool) -> Source:
    if name.startswith("tfds:"):
        return Source(name, [tfds.read_named(name.removeprefix("tfds:"), options)])
    path = Path(name).expanduser()
    # What is on disk wins over a known name, so that a folder `ham10000` starts no download.
    if not path.exists():
        known = column_key(name) if os.sep not in name else ""
        if known == "synthetic":
            parts = read_folder(synthetic.generate(), options, images=images, labels=labels)
            return Source(known, [replace(part, layout=synthetic.LAYOUT) for part in parts])
        if known not in downloads.DATA_SETS:
            raise _not_found(path)
        path = downloads.fetch(known, images=images)
    path = Path(os.path.abspath(path))  # noqa: PTH100  Unlike resolve, it keeps a link's name.
    if path.is_dir() and (prepared := tfds.find_version(path)):
        parts = [tfds.read_folder(prepared, options)]
    elif path.is_dir() or path.suffix.lower() == ".zip":
        parts = read_folder(path, options, images=images, labels=labels)
    elif not is_image(path.name):
        parts = read_file(path, options, images=images, labels=labels)
    elif labels:
        raise UserError(f"{path} is one image. Give a folder of classes, or a label table.")
    else:
        parts = [Part(path.stem, "one image", [Entry(path.name, path)])]
    return Source(path.name, parts)


def _not_found(path: Path) -> UserError:
    names = ["synthetic", *downloads.DATA_SETS]
    beside = [str(other) for other in path.parent.glob("*")] if path.parent.is_dir() else []
    hint = suggest(str(path), names + beside)
    if not hint.startswith("Did"):
        hint = f"Give a folder, a table, a zip, tfds:NAME, or one of {', '.join(names)}."
    return UserError(f"there is no file or folder {path}. {hint}")


def _check_group_columns(chosen: str, catalog: Catalog) -> None:
    """A misspelt name would silently leave patients on both sides of the split."""
    used = {"none", "folder", *map(column_key, catalog.grouped_by)}
    missing = [name for name in chosen.split(",") if name and column_key(name) not in used]
    if missing and column_key(chosen) not in used:
        raise UserError(
            f"--group_columns: no table of the data has a column {some(map(repr, missing))}."
        )
