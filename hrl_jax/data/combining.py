"""Makes one catalog of all that was read: ids, classes and groups reconciled, rows in id order."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hrl_jax.data.catalog import Catalog
from hrl_jax.data.classes import choose_classes, class_key, plain_key, reconcile
from hrl_jax.data.entries import Entry, Part
from hrl_jax.data.groups import join, sharing
from hrl_jax.data.labelled import identity, isic_ids
from hrl_jax.errors import UserError, some

_PRECEDENCE = {"test": 0, "validation": 1, "train": 2, "": 2}


@dataclass(frozen=True)
class Source:
    name: str
    parts: list[Part]

    @property
    def entries(self) -> list[Entry]:
        return [entry for part in self.parts for entry in part.entries]


def build_catalog(sources: Sequence[Source], classes: str, notes: Sequence[str] = ()) -> Catalog:
    parts = [part for source in sources for part in source.parts]
    notes = [*(note for part in parts for note in part.notes), *notes]
    names = reconcile([[entry.label for entry in source.entries] for source in sources])
    notes += [
        f"{old} is read as {new}."
        for old, new in sorted(names.items())
        if plain_key(old) != plain_key(new)
    ]
    for source in sources:
        for entry in source.entries:
            entry.label = names.get(entry.label, "")
            if len(sources) > 1:
                entry.attributes["source"] = source.name
    entries = merge_repeats(parts, notes)

    # Before rows are left out, because an unlabelled image may be what links two others.
    ids = [entry.id for entry in entries]
    groups = join(ids, sharing(entry.links for entry in entries))
    task = choose_classes(classes, set(names.values()))
    labels = [task.get(entry.label, "") for entry in entries]
    kept = [row for row, label in enumerate(labels) if label]
    if blank := [entry.id for entry in entries if not entry.label]:
        notes.append(f"{len(blank):,} images have no label and are left out: {some(blank, 3)}.")
    if dropped := len(entries) - len(kept) - len(blank):
        gone = [name for name, new in task.items() if not new]
        notes.append(f"--classes leaves out {dropped:,} images, of {some(gone, 10)}.")
    if not kept:
        fix = "Check --classes." if dropped else "Fill in the labels, or choose with --label."
        raise UserError(f"no image of {some(s.name for s in sources)} has a label. {fix}")

    order = sorted(set(labels) - {""}, key=_class_order)
    index = {name: position for position, name in enumerate(order)}
    declared = {name for part in parts for name in part.declared_classes}
    seen = set(map(class_key, names))
    chosen = [entries[row] for row in kept]
    # Renamed after the rows that remain, so that a group's name is one of its own images.
    kept_ids = [entry.id for entry in chosen]
    groups = join(kept_ids, sharing([groups[row]] for row in kept))
    return Catalog(
        layout=" + ".join(_distinct(part.layout for part in parts)),
        classes=tuple(order),
        ids=np.array(kept_ids),
        files=np.fromiter((entry.file for entry in chosen), object),
        labels=np.array([index[labels[row]] for row in kept]),
        groups=np.array(groups),
        splits=np.array([entry.split for entry in chosen], "U10"),
        attributes=_attributes(chosen),
        licence=" | ".join(_distinct(part.licence for part in parts)),
        empty_classes=tuple(sorted(name for name in declared if class_key(name) not in seen)),
        left_out=tuple(image for image, label in zip(ids, labels, strict=True) if not label),
        grouped_by=_distinct(name for part in parts for name in part.grouped_by),
        lineages=tuple(dict.fromkeys(lineage for part in parts for lineage in part.lineages)),
        notes=_distinct(notes),
    )


def merge_repeats(parts: Sequence[Part], notes: list[str]) -> list[Entry]:
    """Entries in the order of their ids, which are made unique.

    An image that two parts put in one split counts once. In two splits, both rows stay and are
    linked, so that the leak is found and reported like any other. Test rows keep their ids.
    """
    found = [(part, entry) for part in parts for entry in part.entries]
    found.sort(key=lambda item: _PRECEDENCE[item[1].split])
    first: dict[tuple[int, str], tuple[Part, Entry]] = {}
    by_id: dict[str, Entry] = {}
    repeats, conflicts = 0, []
    for part, entry in found:
        image = _same_image(part, entry)
        links = [*entry.links, *(("image", name) for name in (image, *isic_ids(entry.id)))]
        key = (_PRECEDENCE[entry.split], image)
        # Within a part, two files with one ISIC id are a copy and its original: both are kept.
        if key in first and first[key][0] is not part:
            earlier = first[key][1]
            repeats += 1
            if earlier.label and entry.label and earlier.label != entry.label:
                conflicts.append(earlier.id)
            earlier.label = earlier.label or entry.label
            earlier.links += links
            earlier.attributes = entry.attributes | {
                k: v for k, v in earlier.attributes.items() if v
            }
            continue
        entry = replace(entry, links=links)
        while entry.id in by_id:
            entry.id = f"{part.name}/{entry.id}"
        by_id[entry.id] = entry
        first.setdefault(key, (part, entry))
    if repeats:
        notes.append(f"{repeats:,} images are in two tables or sources, and count once.")
    if conflicts:
        notes.append(
            f"The sources disagree on {len(conflicts):,} labels, and the first one's "
            f"is used: {some(conflicts)}."
        )
    return [by_id[image] for image in sorted(by_id)]


def _same_image(part: Part, entry: Entry) -> str:
    """ISIC's ids are the same everywhere. Anyone else's mean something only in their own table."""
    if identity(entry.id) in isic_ids(entry.id):
        return identity(entry.id)
    return f"{id(part)} {entry.id}" if entry.file is None else str(entry.file)


def _class_order(name: str) -> tuple[int, str]:
    """Alphabetical, with numbers in their own order."""
    return (int(name) if name.isdecimal() else -1, plain_key(name))


def _distinct(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, texts)))


def _attributes(entries: Sequence[Entry]) -> dict[str, np.ndarray]:
    columns = {}
    for name in sorted({name for entry in entries for name in entry.attributes}):
        values = [entry.attributes.get(name, "") for entry in entries]
        if any(values):
            columns[name] = np.array(
                [v or "1" for v in values] if name == "score_weight" else values
            )
    return columns
