"""Which of a table's columns hold the image, the label, the split, the groups and the subgroups."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence

from hrl_jax.data.classes import class_key, is_diagnosis, plain_key
from hrl_jax.data.entries import split_named
from hrl_jax.data.layouts import Layout
from hrl_jax.data.listing import Listing, is_image
from hrl_jax.data.tables import IMAGE_COLUMNS, Table, column_key, parse_number
from hrl_jax.errors import UserError, some

ISIC_ID = re.compile(r"(ISIC_\d{7})(_downsampled)?(\.\w+)?", re.IGNORECASE)

_LABEL = re.compile(
    r"(true|class|image|lesion|final)?(labels?|class|category|target|diagnos(is|tic|e)|dx|disease)"
    r"(name)?|y|groundtruth|benignmalignant|lesiontype"
)
_GROUP = re.compile(
    r"(patient|subject|participant|person|lesion|case|group|pid|mrn)"
    r"(id|uid|identifier|no|nr|num|number|code)?"
)
_SPLIT_COLUMNS = ("split", "set", "subset", "partition", "datasplit", "phase", "dataset", "fold")
_ATTRIBUTES = {
    "sex": ("sex", "gender"),
    "age": ("age", "ageapprox", "ageapproximate"),
    "site": (
        "site", "localization", "localisation", "location", "region", "anatomsitegeneral",
        "anatomsitegeneralchallenge", "anatomsite1",
    ),
    "skin_type": (
        "skintype", "fitzpatrick", "fitspatrick", "fitzpatrickskintype", "fitzpatrickscale",
    ),
    "source": ("source", "dataset", "attribution"),
    "score_weight": ("scoreweight",),
}  # fmt: skip
_NEVER_LABELS = {
    "dxtype", "diagnosisconfirmtype", "biopsed", "validationweight", "fold", "split", "notes",
    "note", "comment", "comments", "unnamed:0", "index",
}  # fmt: skip
# What a failed formula or a data frame leaves in a blank cell. `NA` and `None` may be classes.
_BLANK = {"", "nan", "n/a", "#n/a", "#ref!", "#value!", "#name?", "#div/0!", "#num!", "#null!"}
_UNKNOWN = {*_BLANK, "na", "none", "null", "unknown", "-", "?", "-1"}
_SEXES = {"f": "female", "m": "male"}
_FLAGS = {"": 0.0, "false": 0.0, "no": 0.0, "true": 1.0, "yes": 1.0, "x": 1.0}
_ROWS_SAMPLED = 200


def names_in(table: Table, option: str) -> list[str]:
    """A flag's comma-separated column names."""
    return [option] if table.find(option) else [n.strip() for n in option.split(",") if n.strip()]


def image_column(table: Table, listing: Listing | None) -> str | None:
    """Chosen by names and cells alone where possible, so that ids do not depend on the files."""

    def mostly(name: str, test: Callable[[str], object]) -> bool:
        index = table.header.index(name)
        cells = [row[index] for row in table.rows[:_ROWS_SAMPLED] if row[index]]
        return sum(bool(test(cell)) for cell in cells) > len(cells) / 2

    named = [own for key in IMAGE_COLUMNS if (own := table.find(key))]
    for test in (ISIC_ID.fullmatch, is_image):
        found = [name for name in table.header if mostly(name, test)]
        if known := [name for name in named if name in found]:
            return known[0]
        if len(found) == 1:
            return found[0]
    if named:
        return named[0]
    found = [name for name in table.header if listing and mostly(name, listing.find)]
    return found[0] if len(found) == 1 else None


def label_columns(table: Table, image: str) -> list[tuple[str, ...]]:
    """The columns whose names or cells say that they are labels; a longer tuple is one-hot."""
    others = [name for name in table.header if name != image]
    named = [name for name in others if _LABEL.fullmatch(column_key(name))]
    # A column of codes beside the names that they stand for is no second choice.
    named.sort(key=lambda name: any(parse_number(c) is not None for c in set(table.column(name))))
    distinct: list[str] = []
    for name in named:
        if not any(same_partition(table.column(name), table.column(seen)) for seen in distinct):
            distinct.append(name)
    if distinct:
        return [(name,) for name in distinct]

    flags = {
        name: [_flag(cell) for cell in table.column(name)] for name in spare_columns(table, image)
    }
    binary = [name for name, values in flags.items() if _mostly_binary(values)]
    diagnoses = [name for name in binary if is_diagnosis(name)]
    for names in (binary, diagnoses):
        ones = [row.count(1) for row in zip(*(flags[name] for name in names), strict=True)]
        nearly_all = ones.count(1) >= 0.9 * (len(ones) - ones.count(0)) and 1 in ones
        if len(names) > 1 and (nearly_all or names == diagnoses):
            return [tuple(names)]
    return []


def spare_columns(table: Table, image: str) -> list[str]:
    """The columns that have no other known meaning."""
    taken = {
        *_NEVER_LABELS,
        *IMAGE_COLUMNS,
        *(key for keys in _ATTRIBUTES.values() for key in keys),
    }
    return [
        name
        for name in dict.fromkeys(table.header)
        if name not in (image, _split_column(table))
        and column_key(name) not in taken
        and not _GROUP.fullmatch(column_key(name))
    ]


def same_partition(a: Sequence[str], b: Sequence[str]) -> bool:
    pairs = {(class_key(x), class_key(y)) for x, y in zip(a, b, strict=True)}
    return len(pairs) == len({x for x, _ in pairs}) == len({y for _, y in pairs})


def read_labels(table: Table, names: Sequence[str], layout: Layout | None) -> list[str]:
    if len(names) == 1:
        return ["" if plain_key(cell) in _BLANK else cell for cell in table.column(names[0])]
    rows = list(zip(*([_flag(cell) for cell in table.column(name)] for name in names), strict=True))
    if bad := [index for index, row in enumerate(rows) if not set(row) <= {0, 1} or sum(row) > 1]:
        raise UserError(
            f"{table.where(bad)}: the columns {some(names, 9)} must hold 0 or 1, with one 1 a row. "
            "Give each image one class."
        )
    blank = [not any(cells) for cells in zip(*map(table.column, names), strict=True)]
    rest = layout.all_zero_class if layout else ""
    return [
        names[row.index(1)] if 1 in row else "" if is_blank else rest
        for row, is_blank in zip(rows, blank, strict=True)
    ]


def read_splits(table: Table) -> list[str] | None:
    name = _split_column(table)
    if name is None:
        return None
    cells = table.column(name)
    splits = {cell: split_named(cell) for cell in set(cells)}
    if bad := [row for row, cell in enumerate(cells) if cell and not splits[cell]]:
        raise UserError(
            f"{table.where(bad)}: {name} is {cells[bad[0]]!r}. Write train, validation or test, or "
            "leave it blank."
        )
    return [splits[cell] for cell in cells]


def group_columns(table: Table, not_these: Sequence[str]) -> list[str]:
    names = [name for name in table.header if _GROUP.fullmatch(column_key(name))]
    names = [name for name in names if name not in not_these]
    return [name for name in names if not _counts_within_patients(table, name, names)]


def read_groups(table: Table, name: str) -> list[tuple[str, str] | None]:
    """Each row's (kind, value). The kind is shared by `patient` and `Patient ID` in any table."""
    known = _GROUP.fullmatch(column_key(name))
    kind = known[1] if known else column_key(name)
    values = map(plain_key, table.column(name))
    return [None if value in _UNKNOWN else (kind, value) for value in values]


def read_attributes(table: Table) -> dict[str, list[str]]:
    attributes = {}
    for attribute, keys in _ATTRIBUTES.items():
        names = [name for key in keys if (name := table.find(key)) and name != _split_column(table)]
        if names:
            cells = table.column(names[0])
            tidy = {cell: _tidy(cell, attribute) for cell in set(cells)}
            attributes[attribute] = [tidy[cell] for cell in cells]
    return attributes


def _tidy(cell: str, attribute: str) -> str:
    """One spelling for each subgroup."""
    key, number = plain_key(cell), parse_number(cell)
    if key in _UNKNOWN:
        return ""
    if number is not None:
        return f"{number:.15g}"
    return {"sex": _SEXES.get(key, key), "site": key}.get(attribute, cell)


def _split_column(table: Table) -> str | None:
    for key in _SPLIT_COLUMNS:
        name = table.find(key)
        if name and (key == "split" or any(map(split_named, set(table.column(name))))):
            return name
    return None


def _flag(cell: str) -> float | None:
    return _FLAGS[cell.lower()] if cell.lower() in _FLAGS else parse_number(cell)


def _mostly_binary(values: list[float | None]) -> bool:
    return values.count(0) + values.count(1) >= 0.75 * len(values)


def _counts_within_patients(table: Table, name: str, group_names: list[str]) -> bool:
    """Whether each patient's lesions are numbered from 1. Joining on that would join everyone."""
    people = [n for n in group_names if column_key(n).startswith(("pa", "subject", "person"))]
    if not people or not column_key(name).startswith("lesion"):
        return False
    patients = defaultdict(set)
    for lesion, patient in zip(
        read_groups(table, name), read_groups(table, people[0]), strict=True
    ):
        if lesion and patient:
            patients[lesion].add(patient)
    everyone = set().union(*patients.values())
    return any(len(found) > max(2, len(everyone) / 2) for found in patients.values())
