"""Class names: which spellings mean one class, and the `--classes` choice of task."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache

from hrl_jax.errors import UserError, suggest

_SYNONYMS = {
    "melanoma": ("mel", "malignant melanoma"),
    "nevus": ("nv", "nev", "nevi", "naevus", "naevi", "melanocytic nevus", "melanocytic nevi"),
    "basal cell carcinoma": ("bcc",),
    "actinic keratosis": ("ak", "akiec", "ack", "actinic keratoses"),
    "benign keratosis": ("bkl", "benign keratosis like lesions", "pigmented benign keratosis"),
    "seborrheic keratosis": ("sk", "sek", "seborrhoeic keratosis", "seborrheic keratoses"),
    "dermatofibroma": ("df",),
    "vascular lesion": ("vasc", "vascular lesions"),
    "squamous cell carcinoma": ("scc",),
    "unknown": ("unk",),
}
_CANONICAL = {other: name for name, others in _SYNONYMS.items() for other in (name, *others)}


@lru_cache(maxsize=4096)
def plain_key(name: str) -> str:
    """Without the differences that typing and spreadsheets make: case, spacing, 1.0 for 1."""
    name = unicodedata.normalize("NFKC", name).casefold()
    name = re.sub(r"(?:[\s_]|(?<=[^\W\d])-(?=[^\W\d]))+", " ", name).strip().rstrip(".")
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", name)


def class_key(name: str) -> str:
    """Equal for two names of one class, such as `MEL` and `melanoma `."""
    return _CANONICAL.get(plain_key(name), plain_key(name))


def is_diagnosis(name: str) -> bool:
    return plain_key(name) in _CANONICAL


def reconcile(labels_of_sources: Sequence[Iterable[str]]) -> dict[str, str]:
    """Each spelling's class name: the commonest spelling in the first source that has the class."""
    names: dict[str, str] = {}
    spellings: set[str] = set()
    keys_of_sources = []
    for labels in labels_of_sources:
        counts = Counter(filter(None, labels))
        spellings.update(counts)
        keys_of_sources.append({class_key(spelling) for spelling in counts})
        for spelling in sorted(counts, key=lambda spelling: (-counts[spelling], spelling)):
            key = class_key(spelling)
            names.setdefault(key, key if re.fullmatch(r"-?\d+", key) else _printable(spelling))
    # ISIC files 2017's seborrheic keratoses under BKL. A source that has both tells them apart.
    pair = {"seborrheic keratosis", "benign keratosis"}
    if pair <= names.keys() and not any(pair <= keys for keys in keys_of_sources):
        names["seborrheic keratosis"] = names["benign keratosis"]
    return {spelling: names[class_key(spelling)] for spelling in spellings}


def _printable(name: str) -> str:
    """On one line, and without the control codes that a terminal would obey."""
    return " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", name).split())


def choose_classes(choice: str, classes: Iterable[str]) -> dict[str, str]:
    """Each class's new name under `--classes`, or "" where it is dropped.

    `mel,nv` keeps two classes, `-df` drops one, `cancer=mel+bcc,other=*` merges.
    """
    classes = sorted(classes)
    by_key = defaultdict(list)
    for name in classes:
        by_key[class_key(name)].append(name)

    def members(text: str) -> list[str]:
        if class_key(text) in by_key:  # A class's own name may hold a plus sign.
            return by_key[class_key(text)]
        parts = [part.strip().strip('"') for part in re.findall(r'\s*"[^"]*"\s*|[^+]+', text)]
        for part in parts or [text]:
            if class_key(part) not in by_key:
                raise UserError(
                    f"--classes: the data has no class {part!r}. {suggest(part, classes)}"
                )
        return [name for part in parts for name in by_key[class_key(part)]]

    chosen: dict[str, str] = {}
    new_names: dict[str, str] = {}
    rest, only_drops = "", True
    for item in filter(None, map(str.strip, re.findall(r'(?:"[^"]*"|[^,;])+', choice))):
        name, equals, text = (part.strip() for part in item.partition("="))
        if item.startswith("-") and not equals and class_key(item) not in by_key:
            targets = dict.fromkeys(members(item[1:]), "")
        else:
            only_drops = False
            if not name:
                raise UserError(f"--classes: {item!r} needs a name before the equals sign.")
            name = new_names.setdefault(class_key(name), name) if equals else name
            if (text or name) == "*":
                rest = name if equals else "*"
                continue
            found = members(text if equals else name)
            targets = dict.fromkeys(found, name if equals else "+".join(found))
        if twice := sorted(chosen.keys() & targets.keys()):
            raise UserError(f"--classes names {twice[0]} twice. Give each class one place.")
        chosen |= targets
    keep_rest = only_drops or rest == "*"
    return {name: chosen.get(name, name if keep_rest else rest) for name in classes}
