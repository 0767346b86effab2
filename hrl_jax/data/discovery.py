"""What a folder, a zip or a table holds: which tables give labels, and which add to them."""

import re
from dataclasses import replace
from pathlib import Path

from hrl_jax.data import columns
from hrl_jax.data.entries import Part, split_mentioned
from hrl_jax.data.folders import read_folders
from hrl_jax.data.labelled import Sheet, add_sheet, read_sheet
from hrl_jax.data.layouts import recognise
from hrl_jax.data.listing import IMAGE_SUFFIXES, Listing, is_image, list_source
from hrl_jax.data.options import ReadOptions
from hrl_jax.data.tables import IMAGE_COLUMNS, Table, column_key, read_table
from hrl_jax.errors import UserError, some, suggest


class NoSuchColumn(UserError):
    """A flag names a column that this source lacks. Another source may have it."""


def read_folder(root: Path, options: ReadOptions, *, images: bool, labels: bool) -> list[Part]:
    """`images` asks that every row has a file, and `labels` that the labels are read."""
    listing = list_source(root)
    sheets, faults = _read_sheets(listing, options)
    folders = read_folders(listing, options.group_columns)
    files = (_image_listing(options) or listing) if images else None
    usable = [sheet for sheet in sheets if sheet.image and not sheet.pairs]
    if _has_classes(folders):
        usable = [sheet for sheet in usable if _is_about(sheet, listing)]
    chosen = [] if options.label == "folder" else _label_sheets(usable, folders, options, labels)
    if faults and not any(sheet.layout for sheet in chosen) and options.label != "folder":
        raise UserError(f"{faults[0]} If it is not part of the data, move it out of {root}.")

    if not chosen and labels and options.label != "folder":
        # Falling back on the folders would pass over a table that is plainly about the images.
        for sheet in sheets:
            cells = (cell for row in sheet.table.rows[:20] for cell in row)
            if not sheet.image and not sheet.pairs and any(map(is_image, cells)):
                raise _no_image_column(sheet.table, options)

    if chosen:
        parts = [read_sheet(sheet, files, options) for sheet in chosen]
        used = {_name(entry.file) for part in parts for entry in part.entries}
        unlisted = [path for path, file in listing.images.items() if _name(file) not in used]
        if images and unlisted and not options.image_folder:
            parts[0].notes.append(
                f"{len(unlisted):,} images are in no table's rows: {some(unlisted, 3)}."
            )
    elif labels and options.image_column and not usable:
        raise NoSuchColumn(
            f"--image_column: no table in {root} has a column {options.image_column!r}."
        )
    elif labels and not any(entry.label for entry in folders.entries):
        raise _nothing_labelled(root, listing, sheets, options)
    else:
        parts = [folders]
    for sheet in sheets:
        if not any(sheet.path == label_sheet.path for label_sheet in chosen):
            for part in parts:
                add_sheet(part, sheet, options)
    return parts


def read_file(path: Path, options: ReadOptions, *, images: bool, labels: bool) -> list[Part]:
    """One table, with its images under its own folder and, for ISIC's, its companion tables."""
    table = read_table(path, _expected(options))
    listing = (_image_listing(options) or list_source(path.parent)) if images else None
    sheet = _sheet(path.name, table, listing, options)
    if sheet.image is None:
        raise _no_image_column(table, options)
    if labels:
        sheet = replace(sheet, labels=_choose_label(sheet, options))
    part = read_sheet(sheet, listing, options)
    if official := re.match(r"ISIC.*_(Training|Validation|Test)_", path.name):
        for companion in sorted(
            [*path.parent.glob(f"{official[0]}*.csv"), *path.parent.glob(f"{official[0]}*/*.csv")]
        ):
            other = _sheet(companion.name, read_table(companion), None, options)
            if companion != path and not other.layout:
                add_sheet(part, other, options)
    return [part]


def _read_sheets(listing: Listing, options: ReadOptions) -> tuple[list[Sheet], list[UserError]]:
    sheets, faults = [], []
    for path, file in listing.tables.items():
        try:
            sheets.append(_sheet(path, read_table(file, _expected(options)), listing, options))
        except UserError as error:
            # A text file is seldom a table, but a broken CSV may be the one with the labels.
            if not path.lower().endswith(".txt"):
                faults.append(error)
    return sheets, faults


def _has_classes(folders: Part) -> bool:
    return len({entry.label for entry in folders.entries} - {""}) > 1


def _name(file: object) -> str:
    return str(file).replace("\\", "/").rpartition("/")[2]


def _expected(options: ReadOptions) -> tuple[str, ...]:
    return (*IMAGE_COLUMNS, *filter(None, [options.image_column, options.label]))


def _image_listing(options: ReadOptions) -> Listing | None:
    if not options.image_folder:
        return None
    folder = Path(options.image_folder).expanduser()
    if not folder.exists():
        raise UserError(f"--image_folder: there is no folder {folder}.")
    return list_source(folder)


def _sheet(path: str, table: Table, listing: Listing | None, options: ReadOptions) -> Sheet:
    layout = recognise(table)
    image = table.find(options.image_column) if options.image_column else None
    if layout:
        image = image or table.find(layout.image_column)
    elif not options.image_column:
        image = columns.image_column(table, listing)
    if image and column_key(image) not in IMAGE_COLUMNS and _names_an_image(image, listing):
        raise UserError(
            f"{table.path} has no header: its first row names the image {image}. Add a first row "
            "that names the columns, such as image,label."
        )
    return Sheet(path, table, layout, image)


def _names_an_image(cell: str, listing: Listing | None) -> bool:
    return bool(
        is_image(cell) or columns.ISIC_ID.fullmatch(cell) or (listing and listing.find(cell))
    )


def _is_about(sheet: Sheet, listing: Listing) -> bool:
    """Whether any row names an image. A list of classes, with its own `id` column, does not."""
    return any(_names_an_image(cell, listing) for cell in sheet.table.column(sheet.image or ""))


def _label_sheets(
    sheets: list[Sheet], folders: Part, options: ReadOptions, labels: bool
) -> list[Sheet]:
    """The tables that give labels, by the strongest evidence that any table has."""
    has_class_folders = _has_classes(folders)
    tests = [
        lambda sheet: (
            options.label and sheet.table.find(columns.names_in(sheet.table, options.label)[0])
        ),
        lambda sheet: sheet.layout,
        lambda sheet: columns.label_columns(sheet.table, sheet.image),
        lambda sheet: columns.spare_columns(sheet.table, sheet.image) and not _is_scores(sheet),
        lambda sheet: not labels and not has_class_folders and not _is_scores(sheet),
    ]
    found: list[Sheet] = []
    for test in tests:
        if found := list(filter(test, sheets)):
            break
    if not found:
        if options.label and has_class_folders and not sheets:
            raise NoSuchColumn(
                f"--label: {folders.name} has no table, so its folders are the labels."
            )
        return []
    splits = [split_mentioned(sheet.path) for sheet in found]
    official = all(sheet.layout for sheet in found)
    if len(found) > 1 and not official and ("" in splits or len(set(splits)) < len(splits)):
        raise UserError(
            f"several tables could hold the labels: {some((s.table.path for s in found), 10)}. "
            "Give the right one as --data, or repeat --data to combine them."
        )
    if not labels:
        return found
    if has_class_folders and test is tests[3] and not options.label:
        spare = columns.spare_columns(found[0].table, found[0].image or "")
        raise UserError(
            f"the labels could be the folders' names, or a column of {found[0].table.path}. "
            f"Choose with --label from: folder, {', '.join(spare)}."
        )
    return [replace(sheet, labels=_choose_label(sheet, options)) for sheet in found]


def _is_scores(sheet: Sheet) -> bool:
    """Whether it is a predictions file that was saved among the images."""
    cells = [cell for row in sheet.table.rows[:20] for cell in row[1:]]
    fractions = [re.fullmatch(r"[01][.,]\d+|[\d.]+e-\d+|[01]", cell) for cell in cells]
    return len(sheet.table.header) > 2 and all(fractions)


def _choose_label(sheet: Sheet, options: ReadOptions) -> tuple[str, ...]:
    table, image = sheet.table, sheet.image or ""
    names = columns.names_in(table, options.label)
    if names:
        for name in names:
            if not table.find(name):
                raise NoSuchColumn(
                    f"--label: {table.path} has no column {name!r}. {suggest(name, table.header)}"
                )
    elif sheet.layout:
        names = list(sheet.layout.label_columns)
    else:
        spare = columns.spare_columns(table, image)
        found = columns.label_columns(table, image) or [(name,) for name in spare]
        if len(found) != 1:
            candidates = [",".join(names) for names in found] or [
                n for n in table.header if n != image
            ]
            if not candidates:
                raise UserError(f"{table.path} has no label column. Add one beside {image}.")
            raise UserError(
                f"{table.path}: it is not clear which column holds the labels. Choose with "
                f"--label from: {', '.join(candidates)}."
            )
        names = list(found[0])
    return tuple(table.find(name) or name for name in names)


def _no_image_column(table: Table, options: ReadOptions) -> UserError:
    if options.image_column:
        hint = suggest(options.image_column, table.header)
        return NoSuchColumn(
            f"--image_column: {table.path} has no column {options.image_column!r}. {hint}"
        )
    return UserError(
        f"{table.path}: it is not clear which column names the images. Choose with --image_column "
        f"from: {some(table.header, 30)}."
    )


def _nothing_labelled(
    root: Path, listing: Listing, sheets: list[Sheet], options: ReadOptions
) -> UserError:
    if not listing.images and not sheets:
        return UserError(f"{root} holds no images ({', '.join(IMAGE_SUFFIXES[:8])}, ...).")
    for sheet in sheets:
        if not sheet.image and not sheet.pairs and len(sheet.table.header) > 1:
            return _no_image_column(sheet.table, options)
    return UserError(
        f"{root} has no labels. Add a table with an image column and a label column, or put each "
        "class in a folder of its own."
    )
