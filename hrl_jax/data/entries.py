"""What every layout's reader returns, before sources are combined into a catalog."""

import re
from dataclasses import dataclass, field

from hrl_jax.data.catalog import ImageFile
from hrl_jax.data.classes import plain_key

_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing", "holdout"), "test"),
}
_FILLER_WORDS = {"set", "dir", "data", "images", "image", "img", "split"}


@dataclass(slots=True)
class Entry:
    id: str
    file: ImageFile | None
    label: str = ""
    split: str = ""
    links: list[tuple[str, str]] = field(default_factory=list)  # Such as ("patient", "p17").
    attributes: dict[str, str] = field(default_factory=dict)


@dataclass
class Part:
    """One table's or one folder's images. Ids are unique within each split of a part."""

    name: str  # Short. Set before an id that an earlier part has used.
    layout: str
    entries: list[Entry]
    licence: str = ""
    declared_classes: tuple[str, ...] = ()
    lineages: list[tuple[str, ...]] = field(default_factory=list)  # Of a table with a tree.
    grouped_by: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def split_named(text: str) -> str:
    """The split that a cell or a folder's name is, such as `Val` or `test_set`; else ""."""
    words = [word for word in re.split(r"[\s.]+|-", plain_key(text)) if word not in _FILLER_WORDS]
    return _SPLIT_WORDS.get("".join(words), "")


def split_mentioned(path: str) -> str:
    """The one split that a table's path mentions, as ISIC2018_Task3_Test_GroundTruth.csv does."""
    for part in reversed(path.split("/")):
        words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", part)
        if found := {_SPLIT_WORDS[word.lower()] for word in words if word.lower() in _SPLIT_WORDS}:
            return found.pop() if len(found) == 1 else ""
    return ""
