"""Tables as spreadsheets save them and people type them, and CSV that is safe to open in one."""

import csv
import io
import os
import re
import unicodedata
import warnings
import zipfile
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import charset_normalizer

from hrl_jax.data.catalog import ImageFile
from hrl_jax.errors import UserError, some, suggest
from hrl_jax.files import atomic

MAX_TABLE_BYTES = 2**30

# As `column_key` spells them, likeliest first. A row that has one of these is the header.
IMAGE_COLUMNS = (
    "image", "imageid", "imagename", "isicid", "imgid", "img", "imgname", "filename", "file",
    "imagefile", "imagefilename", "imagepath", "imgpath", "filepath", "path", "photo", "picture",
    "images", "id", "name",
)  # fmt: skip

_DELIMITERS = ",;\t|"
_ROWS_SAMPLED = 50
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
# Text that a spreadsheet would run, behind any apostrophes that already guard it.
_FORMULA = re.compile(r"'*[=+\-@\s]")


@dataclass(frozen=True)
class Table:
    path: str
    header: tuple[str, ...]
    rows: list[list[str]]  # As wide as the header; cells are stripped.
    lines: list[int]  # Each row's number, as a spreadsheet or an editor shows it.

    def find(self, name: str) -> str | None:
        """The header's spelling of `name`, whatever its case, spaces and underscores."""
        if name in self.header:
            return name
        return next((own for own in self.header if column_key(own) == column_key(name)), None)

    def column(self, name: str) -> list[str]:
        own = self.find(name)
        if own is None:
            raise UserError(f"{self.path} has no column {name!r}. {suggest(name, self.header)}")
        if self.header.count(own) > 1:
            raise UserError(f"{self.path} has two columns named {own!r}. Rename or remove one.")
        index = self.header.index(own)
        return [row[index] for row in self.rows]

    def numbers(self, name: str) -> list[float]:
        """A column in which every cell must be a number."""
        cells = self.column(name)
        values = [parse_number(cell) for cell in cells]
        if bad := [row for row, value in enumerate(values) if value is None]:
            raise UserError(
                f"{self.where(bad)}: {name} is {cells[bad[0]]!r}, which is not a number."
            )
        return [value for value in values if value is not None]

    def where(self, rows: Sequence[int]) -> str:
        """Such as "labels.csv, rows 4, 9", for positions in `rows`."""
        word = "row" if len(rows) == 1 else "rows"
        return f"{self.path}, {word} {some((self.lines[row] for row in rows), 10)}"


def column_key(name: str) -> str:
    return re.sub(r"[\s_.\-]", "", name.casefold())


def parse_number(cell: str) -> float | None:
    """Reads 0.25, 0,25 and 25%. No column here reaches a thousand, so a comma is decimal."""
    cell = unicodedata.normalize("NFKC", cell)
    digits = cell.removesuffix("%").rstrip().replace("\N{MINUS SIGN}", "-")
    if not _NUMBER.fullmatch(digits):
        return None
    return float(digits.replace(",", ".")) / (100 if cell.endswith("%") else 1)


def read_table(path: str | Path | ImageFile, expected: Collection[str] = IMAGE_COLUMNS) -> Table:
    """Reads delimited text or `.xlsx`. `expected` column names help to find the header."""
    data = _read_bytes(Path(path).expanduser() if isinstance(path, str) else path)
    keys = {column_key(name) for name in expected}
    try:
        read = _sheet_records if data.startswith(b"PK\x03\x04") else _text_records
        return _assemble(list(_filled(read(data, keys))), keys, str(path))
    except ValueError as error:
        raise UserError(f"{path} cannot be read as a table: {error}.") from None


def write_table(path: str | Path, header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    """Writes CSV, whole or not at all, a row at a time."""
    with atomic(Path(path)) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(_guard, header))
        writer.writerows(map(_guard, row) for row in rows)


def _guard(cell: Any) -> Any:
    runs = isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if runs else cell


def _clean(cell: str) -> str:
    cell = cell.strip()
    if not cell.isascii():
        cell = unicodedata.normalize("NFC", cell.strip("\ufeff\u200b"))
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell, 1) else cell


def _read_bytes(file: ImageFile) -> bytes:
    try:
        if isinstance(file, os.PathLike) and Path(file).stat().st_size > MAX_TABLE_BYTES:
            raise UserError(f"{file} is larger than the 1 GiB that a table may have.")
        return file.read_bytes()
    except OSError as error:
        raise UserError(f"{file} cannot be read: {error.strerror or error}.") from None


_Record = tuple[int, list[str]]


def _filled(records: Iterable[_Record]) -> Iterator[_Record]:
    for line, cells in records:
        cells = [_clean(cell) for cell in cells]
        if any(cells):
            yield line, cells


def _text_records(data: bytes, keys: set[str]) -> Iterator[_Record]:
    readings = charset_normalizer.from_bytes(
        data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=10, preemptive_behaviour=False
    )
    # Valid UTF-8 is UTF-8, however unlikely its letters look.
    decoded = max(readings, key=lambda text: "utf_8" in text.could_be_from_charset, default=None)
    if decoded is None or "\0" in str(decoded):
        raise ValueError("it is not text. Save it as CSV UTF-8 or as .xlsx")
    text = str(decoded)

    def fit(delimiter: str) -> tuple[bool, int, int]:
        sample = csv.reader(io.StringIO(text[:100_000], newline=""), delimiter=delimiter)
        rows = [row for row in islice(sample, _ROWS_SAMPLED) if len(row) > 1]
        width, count = max(Counter(map(len, rows)).items(), key=lambda x: x[::-1], default=(0, 0))
        return any(_names_a_column(row, keys) for row in rows), count, width

    delimiter = max(_DELIMITERS, key=fit)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            # Otherwise a stray quote would silently swallow the rows that follow it.
            if reader.line_num > line and _holds_rows(cells, delimiter):
                raise csv.Error
            yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        raise ValueError(f'row {line} opens a quote (") that it does not close') from None


def _holds_rows(cells: list[str], delimiter: str) -> bool:
    """Whether a cell's further lines all have the delimiters of whole rows."""
    for cell in cells:
        counts = {line.count(delimiter) for line in cell.splitlines()[1:] if line}
        if len(counts) == 1 and counts.pop() >= max(len(cells) - 1, 1):
            return True
    return False


def _sheet_records(data: bytes, keys: set[str]) -> list[_Record]:
    """The first visible sheet that has an expected column, or else the first with any rows."""
    import openpyxl

    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_TABLE_BYTES:
                raise ValueError("it unpacks to more than 1 GiB")
        first: list[_Record] = []
        with warnings.catch_warnings(action="ignore"):  # About styles, which are not read.
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            for sheet in book.worksheets:
                if sheet.sheet_state != "visible":
                    continue
                sheet.reset_dimensions()  # Some programs write a wrong extent.
                records = [
                    (line, ["" if cell is None else str(cell) for cell in row])
                    for line, row in enumerate(sheet.iter_rows(values_only=True), 1)
                    if any(cell is not None for cell in row)
                ]
                if any(_names_a_column(cells, keys) for _, cells in records[:_ROWS_SAMPLED]):
                    return records
                first = first or records
        return first
    except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise.
        raise ValueError(f"{error}. Save it again as .xlsx or CSV") from None


def _names_a_column(cells: Iterable[str], keys: set[str]) -> bool:
    return any(column_key(cell) in keys for cell in cells)


def _assemble(records: list[_Record], keys: set[str], path: str) -> Table:
    if not records:
        raise ValueError("it is empty")
    sample = [cells for _, cells in records[:_ROWS_SAMPLED]]
    counts = [sum(map(bool, cells)) for cells in sample]
    # A title, a date or a comment above the header fills few of the table's columns.
    wide = [row for row, count in enumerate(counts) if count > max(counts) / 2]
    start = next((row for row in wide if _names_a_column(sample[row], keys)), wide[0])
    header = records[start][1]
    while not header[-1]:
        header = header[:-1]
    named = [index for index, name in enumerate(header) if name]
    rows, lines = [], []
    for line, cells in records[start + 1 :]:
        if any(cells[len(records[start][1]) :]):
            raise ValueError(
                f"row {line} has more cells than the header in row {records[start][0]}. "
                "Put quotes round a cell that holds the separator"
            )
        is_comment = cells[0].startswith("# ") and not any(cells[1:])
        if cells[: len(header)] != header and not is_comment:
            cells += [""] * (len(header) - len(cells))
            rows.append(cells if len(named) == len(cells) else [cells[index] for index in named])
            lines.append(line)
    return Table(path, tuple(header[index] for index in named), rows, lines)
