"""One label table, with the tables that add to it, joined to the image files."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hrl_jax.data import columns
from hrl_jax.data.catalog import ImageFile
from hrl_jax.data.classes import class_key
from hrl_jax.data.entries import Entry, Part, split_mentioned
from hrl_jax.data.folders import split_of_path
from hrl_jax.data.layouts import LAYOUTS, Layout
from hrl_jax.data.listing import Listing, is_image
from hrl_jax.data.options import ReadOptions
from hrl_jax.data.tables import Table, column_key
from hrl_jax.data.taxonomy_sources import archive_lineages
from hrl_jax.errors import UserError, some

# ISIC 2018's test table lists it, the scorer ignores it, and Dataverse leaves out its image.
_WITHDRAWN = "ISIC_0035068"
_PAIR_COLUMNS = (("imagename1", "imagename2"), ("imagea", "imageb"), ("image1", "image2"))


@dataclass(frozen=True)
class Sheet:
    """A table, and what it was found to be."""

    path: str  # Relative to the source.
    table: Table
    layout: Layout | None
    image: str | None
    labels: tuple[str, ...] = ()

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """The rows of a table of duplicates."""
        for a, b in _PAIR_COLUMNS:
            if self.table.find(a) and self.table.find(b):
                return list(zip(self.table.column(a), self.table.column(b), strict=True))
        return []


def identity(image: str) -> str:
    """One key for an ISIC image, however a table or a folder spells its name."""
    match = columns.ISIC_ID.fullmatch(image.rpartition("/")[2])
    return match[1].upper() if match else image


def isic_ids(image: str) -> list[str]:
    """Those in a file's name. Shrunk and augmented copies usually keep their original's."""
    return re.findall(r"ISIC_\d{7}", image.rpartition("/")[2].upper())


def read_sheet(sheet: Sheet, listing: Listing | None, options: ReadOptions) -> Part:
    """Without a listing, the entries have no files."""
    table, layout = sheet.table, sheet.layout
    assert sheet.image is not None
    ids = table.column(sheet.image)
    if not ids:
        raise UserError(f"{table.path} has a header but no rows.")
    labels = columns.read_labels(table, sheet.labels, layout) if sheet.labels else [""] * len(ids)
    lineages = []
    is_diagnosis = bool(sheet.labels) and sheet.labels[0].startswith("diagnosis_")
    if layout is LAYOUTS["archive"] and options.taxonomy and is_diagnosis:
        # Each image takes its finest diagnosis, so that none is lost for a blank cell.
        lineages = archive_lineages(table, sheet.labels[0] if options.label else "")
        labels = [lineage[-1] if lineage else "" for lineage in lineages]
    splits = _splits(sheet)
    rows = zip(ids, labels, splits, strict=True)
    entries = [Entry(image, None, label, split) for image, label, split in rows]
    if nameless := [row for row, entry in enumerate(entries) if entry.label and not entry.id]:
        raise UserError(
            f"{table.where(nameless)}: {sheet.image} is blank. Fill it in, or remove the row."
        )

    column = f", labels in {sheet.labels[0]}" if len(sheet.labels) == 1 else ""
    column = ", labelled by their finest diagnosis" if lineages else column
    part = Part(
        Path(sheet.path).stem,
        (layout.name if layout else f"table {Path(sheet.path).name}") + column,
        entries,
        layout.licence if layout else "",
        sheet.labels if len(sheet.labels) > 1 else (),
        lineages,
    )
    if layout is LAYOUTS["archive"] and sheet.labels and not (options.label or lineages):
        part.notes.append("--label=diagnosis_2 or diagnosis_3 gives finer classes.")
    _annotate(part, sheet, [[entry] for entry in entries], options)
    if listing is not None:
        _attach_files(entries, sheet, listing)
    part.entries = _without_repeats(entries, table)
    return part


def add_sheet(part: Part, sheet: Sheet, options: ReadOptions) -> None:
    """Adds the groups, subgroups, splits or duplicate pairs of a table that has no labels."""
    by_name = defaultdict(list)
    for entry in part.entries:
        name = entry.id.rpartition("/")[2]
        for key in {identity(entry.id), name, name.rpartition(".")[0] if is_image(name) else name}:
            by_name[key].append(entry)
    if pairs := sheet.pairs:
        for a, b in pairs:
            linked = by_name.get(identity(a), []) + by_name.get(identity(b), [])
            for entry in linked:
                entry.links += [("duplicate", identity(a)), ("duplicate", identity(b))]
            if linked and "listed duplicates" not in part.grouped_by:
                part.grouped_by.append("listed duplicates")
    elif sheet.image:
        matches = [by_name.get(identity(image), []) for image in sheet.table.column(sheet.image)]
        if any(matches):
            _annotate(part, sheet, matches, options)
            for entries, split in zip(matches, _splits(sheet), strict=True):
                for entry in entries:
                    entry.split = entry.split or split


def _splits(sheet: Sheet) -> list[str]:
    return columns.read_splits(sheet.table) or [split_mentioned(sheet.path)] * len(sheet.table.rows)


def _annotate(
    part: Part, sheet: Sheet, entries_of_rows: Sequence[list[Entry]], options: ReadOptions
) -> None:
    table = sheet.table
    if chosen := options.group_columns or (sheet.layout and sheet.layout.group_columns):
        names = [own for name in columns.names_in(table, chosen) if (own := table.find(name))]
    else:
        names = columns.group_columns(table, (sheet.image or "", *sheet.labels))
    for name in names:
        if column_key(name) not in map(column_key, part.grouped_by):
            part.grouped_by.append(name)
        for entries, link in zip(entries_of_rows, columns.read_groups(table, name), strict=True):
            for entry in entries:
                entry.links += [link] if link else []
    for name, values in columns.read_attributes(table).items():
        for entries, value in zip(entries_of_rows, values, strict=True):
            for entry in entries:
                entry.attributes[name] = entry.attributes.get(name) or value


def _attach_files(entries: list[Entry], sheet: Sheet, listing: Listing) -> None:
    missing, ambiguous = [], {}
    folder_splits = []
    for row, entry in enumerate(entries):
        entry.file, found = _outside(entry.id, listing), []
        if entry.file is None and entry.id:
            found = _narrow(listing.find(entry.id), entry, sheet.path)
            entry.file = listing.images[found[0]] if found else None
        folder_splits.append(split_of_path(found[0] if found else ""))
        if entry.file is None:
            if entry.id and entry.id != _WITHDRAWN and (entry.label or not sheet.labels):
                missing.append(row)
        elif len(found) > 1 and not _are_copies(found, listing):
            ambiguous[row] = found
    if missing:
        hint = (
            "Add the files, or remove these rows."
            if any(entry.file for entry in entries)
            else f"No row has one. Say where the images are with --image_folder or, if "
            f"{sheet.image} is the wrong column, choose with --image_column from: "
            f"{', '.join(sheet.table.header)}."
        )
        raise UserError(
            f"{sheet.table.where(missing)}: no image named "
            f"{some((entries[row].id for row in missing), 10)} under {listing.root}.\n{hint}"
        )
    if ambiguous:
        raise UserError(
            f"{sheet.table.where(list(ambiguous))}: several files have that name, such as "
            f"{some(next(iter(ambiguous.values())))}. Write the folder too in {sheet.image}, or "
            "choose one with --image_folder."
        )
    if not any(entry.split for entry in entries):
        for entry, split in zip(entries, folder_splits, strict=True):
            entry.split = split


def _outside(name: str, listing: Listing) -> ImageFile | None:
    """The image at a path that leads out of the listed folder, such as ../images/a.jpg."""
    name = name.replace("\\", "/")
    if is_image(name) and name.startswith(("../", "/")) and listing.root.is_dir():
        path = os.path.normpath(listing.root.resolve() / name)
        # Unlike Path.is_file on Python 3.12, this takes a name that is too long.
        return Path(path) if os.path.isfile(path) else None  # noqa: PTH113
    return None


def _narrow(found: list[str], entry: Entry, table_path: str) -> list[str]:
    """Among files of one name, those beside the table, in the row's split, or in its class."""
    beside = table_path.rpartition("/")[0] + "/"
    tests = (
        lambda path: path.startswith(beside),
        lambda path: entry.split and split_of_path(path) == entry.split,
        lambda path: class_key(entry.label) in map(class_key, path.split("/")[:-1]),
    )
    for test in tests:
        if len(found) > 1:
            found = list(filter(test, found)) or found
    return found


def _are_copies(paths: list[str], listing: Listing) -> bool:
    # Kaggle's HAM10000 has each folder in two letter cases. Those need no reading.
    if identity(paths[0]) != paths[0] and len({path.casefold() for path in paths}) == 1:
        return True
    first = listing.images[paths[0]].read_bytes()
    return all(listing.images[path].read_bytes() == first for path in paths[1:])


def _without_repeats(entries: list[Entry], table: Table) -> list[Entry]:
    """An image listed twice counts once, unless the rows disagree about its label."""
    rows_of = defaultdict(list)
    for row, entry in enumerate(entries):
        if entry.id:
            rows_of[entry.id if entry.file is None else str(entry.file)].append(row)
    kept, conflicts = [], []
    for rows in rows_of.values():
        if len(rows) == 1:
            kept.append(entries[rows[0]])
            continue
        same = sorted((entries[row] for row in rows), key=lambda e: (not e.label, e.id, e.label))
        if len({class_key(entry.label) for entry in same if entry.label}) > 1:
            conflicts += rows
        links = [link for entry in same for link in entry.links]
        splits = sorted({entry.split for entry in same} - {""}) or [""]
        kept += [replace(same[0], split=split, links=list(links)) for split in splits]
    if conflicts:
        names = dict.fromkeys(entries[row].id for row in conflicts)
        raise UserError(
            f"{table.where(conflicts)}: one image has two labels: {some(names)}. "
            "Keep one row for each."
        )
    return kept
