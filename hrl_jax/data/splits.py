"""Stratified splits and folds in which no group of linked images stands on two sides."""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np
from jaxtyping import Int

from hrl_jax.data.catalog import SPLITS, Catalog
from hrl_jax.data.groups import join, sharing
from hrl_jax.errors import UserError, some

LEAKS = ("drop", "keep")
_MOST_CLASSES_SHOWN = 40


@dataclass(frozen=True)
class Split:
    catalog: Catalog  # The rows kept, with their final groups and splits.
    rows: Int[np.ndarray, " images"]  # Their rows in the input catalog, and so in its stores.
    dropped: Mapping[str, str] = field(default_factory=dict)  # Id of a left-out image → why.
    leaky: bool = False
    notes: tuple[str, ...] = ()
    given: tuple[str, ...] = ()  # The evaluation splits that the source fixed.
    unscored: Mapping[str, str] = field(default_factory=dict)  # Id → why it is not held out.


@dataclass(frozen=True)
class _Unit:
    """Rows that move together."""

    rows: list[int]
    counts: Counter[int]  # Images by class.


def check_split_options(fractions: Sequence[float], leaks: str) -> None:
    if leaks not in LEAKS:
        raise UserError(f"data.leaks must be drop or keep, not {leaks!r}.")
    valid = len(fractions) == 3 and fractions[0] > 0 and min(fractions) >= 0
    if not valid or not math.isclose(sum(fractions), 1, abs_tol=0.011):
        raise UserError(
            "data.split_fractions must be the shares of training, validation and test, adding up "
            f"to 1, such as (0.7, 0.15, 0.15), not {tuple(fractions)}."
        )


def assign_splits(
    catalog: Catalog,
    links: Int[np.ndarray, "pairs 2"],
    *,
    seed: int = 0,
    fractions: Sequence[float] = (0.7, 0.15, 0.15),
    leaks: str = "drop",
) -> Split:
    """Keeps the validation and test sets that the source gives, and draws those it does not."""
    check_split_options(fractions, leaks)
    ids, labels = catalog.ids.tolist(), catalog.labels.tolist()
    pairs = np.asarray(links, int).reshape(-1, 2).tolist()
    groups = join(ids, chain(sharing([group] for group in catalog.groups.tolist()), pairs))
    splits = catalog.splits.tolist()
    given = tuple(name for name in SPLITS[1:] if name in splits)
    leaky = leaks == "keep"

    dropped = {} if leaky else _leaking(ids, groups, splits)
    rows = [row for row in range(len(ids)) if ids[row] not in dropped]
    pool = [row for row in rows if splits[row] not in given]
    shares = {
        name: share for name, share in zip(SPLITS, fractions, strict=True) if name not in given
    }
    units = _units(pool, ids if leaky else groups, labels, seed)
    # Where a table marks some rows as training and leaves the rest open, those rows stay.
    pinning = not given and "" in splits
    pinned = {row for row in pool if pinning and splits[row] == "train"}
    for name, unit in _draw(units, shares, pinned):
        for row in unit.rows:
            splits[row] = name

    final = replace(catalog, groups=np.array(groups), splits=np.array(splits)).take(rows)
    _check_usable(final, shares, len(dropped))
    notes = _notes(final, dropped, leaky, given, fractions)
    return Split(final, np.array(rows), dropped, leaky, notes, given)


def assign_folds(split: Split, k: int, seed: int = 0) -> Int[np.ndarray, " images"]:
    """A fold from 0 to k - 1 for every row of `split.catalog`, whatever its split."""
    catalog = split.catalog
    names = (catalog.ids if split.leaky else catalog.groups).tolist()
    units = _units(range(len(catalog)), names, catalog.labels.tolist(), seed)
    if not 2 <= k <= len(units):
        raise UserError(f"folds must lie between 2 and the {len(units):,} groups, not {k}.")
    folds = np.zeros(len(catalog), int)
    counts: list[Counter[int]] = [Counter() for _ in range(k)]
    sizes = [0] * k
    for label, stratum in _strata(units):
        # Large groups go first, so that the small ones can even out the folds.
        for unit in sorted(stratum, key=lambda unit: -unit.counts[label]):
            fold = min(range(k), key=lambda fold: (counts[fold][label], sizes[fold]))
            folds[unit.rows] = fold
            counts[fold].update(unit.counts)
            sizes[fold] += len(unit.rows)
    return folds


def describe(split: Split) -> str:
    """What was understood: layout, classes and counts, grouping and splits."""
    catalog = split.catalog
    counts = _class_counts(catalog)
    table = [["class", *SPLITS, "all"]]
    for name, row in [
        *list(zip(catalog.classes, counts, strict=True))[:_MOST_CLASSES_SHOWN],
        ("all", counts.sum(axis=0)),
    ]:
        table.append([name, *(f"{count:,}" for count in (*row, row.sum()))])
    width = max(len(row[0]) for row in table)
    sizes = Counter(catalog.groups.tolist())
    evidence = ", ".join((*catalog.grouped_by, "likeness of the images"))
    drawn = [name for name in SPLITS[1:] if name not in split.given and name in catalog.splits]
    how = [f"{' and '.join(split.given)} as given by the source"] if split.given else []
    if drawn:
        how.append(
            f"{' and '.join(drawn)} drawn by {'image' if split.leaky else 'group'}, stratified"
        )
    return "\n".join(
        [
            f"Data: {catalog.layout}; {len(catalog):,} images, {len(catalog.classes)} classes",
            *([f"Licence: {catalog.licence}"] if catalog.licence else []),
            f"Groups: {len(sizes):,}, the largest of {max(sizes.values()):,}, from {evidence}",
            f"Splits: {'; '.join(how) or 'all images train'}",
            *(f"  {row[0]:<{width}}" + "".join(f"{cell:>12}" for cell in row[1:]) for row in table),
            *(f"Note: {note}" for note in (*catalog.notes, *split.notes)),
        ]
    )


def _leaking(ids: list[str], groups: list[str], splits: list[str]) -> dict[str, str]:
    """The would-be training images whose group has an image in a given evaluation set."""
    reasons: dict[str, str] = {}
    for name in ("test", "validation"):
        for image, group, split in zip(ids, groups, splits, strict=True):
            if split == name:
                reasons.setdefault(group, f"linked to {name} image {image}")
    return {
        image: reasons[group]
        for image, group, split in zip(ids, groups, splits, strict=True)
        if group in reasons and split in ("train", "")
    }


def _units(rows: Sequence[int], names: list[str], labels: list[int], seed: int) -> list[_Unit]:
    """Groups in the order of a hash of their name, so that one changed link moves few others."""
    members = defaultdict(list)
    for row in rows:
        members[names[row]].append(row)
    order = sorted(members, key=lambda name: hashlib.sha256(f"{seed} {name}".encode()).digest())
    return [_Unit(members[name], Counter(labels[row] for row in members[name])) for name in order]


def _totals(units: Sequence[_Unit]) -> Counter[int]:
    return Counter(chain.from_iterable(unit.counts.elements() for unit in units))


def _strata(units: Sequence[_Unit]) -> list[tuple[int, list[_Unit]]]:
    """Each unit under its rarest class, rarest first: the common classes then make up the rest."""
    totals = _totals(units)
    rank = {label: (count, label) for label, count in totals.items()}
    strata = defaultdict(list)
    for unit in units:
        strata[min(unit.counts, key=rank.__getitem__)].append(unit)
    return sorted(strata.items(), key=lambda stratum: rank[stratum[0]])


def _draw(
    units: Sequence[_Unit], shares: Mapping[str, float], pinned: set[int]
) -> list[tuple[str, _Unit]]:
    totals = _totals(units)
    drawn = [name for name in ("test", "validation") if shares.get(name)]
    counts: dict[str, Counter[int]] = {name: Counter() for name in drawn}
    training = totals.copy()
    placed: list[tuple[str, _Unit]] = []

    def may_leave(unit: _Unit) -> bool:
        keeps_classes = all(training[label] > count for label, count in unit.counts.items())
        return keeps_classes and pinned.isdisjoint(unit.rows)

    def place(name: str, unit: _Unit) -> None:
        placed.append((name, unit))
        counts[name].update(unit.counts)
        training.subtract(unit.counts)

    for label, waiting in _strata(units):
        for name in drawn:
            target = totals[label] * shares[name] / sum(shares.values())
            passed = []
            for unit in waiting:
                if counts[name][label] + unit.counts[label] / 2 <= target and may_leave(unit):
                    place(name, unit)
                else:
                    passed.append(unit)
            waiting = passed
            if not counts[name][label] and (free := list(filter(may_leave, waiting))):
                smallest = min(free, key=lambda unit: len(unit.rows))
                place(name, smallest)
                waiting = [unit for unit in waiting if unit is not smallest]
        placed += [("train", unit) for unit in waiting]
    return placed


def _class_counts(catalog: Catalog) -> Int[np.ndarray, "classes splits"]:
    columns = [catalog.labels[catalog.splits == name] for name in SPLITS]
    return np.stack([np.bincount(c, minlength=len(catalog.classes)) for c in columns], axis=1)


def _check_usable(catalog: Catalog, shares: Mapping[str, float], dropped: int) -> None:
    counts = _class_counts(catalog)
    trained = [name for name, row in zip(catalog.classes, counts, strict=True) if row[0]]
    grouping = (
        f" If {', '.join(catalog.grouped_by)} does not mark patients or lesions, name the columns "
        "that do with --group_columns, or give --group_columns=none."
        if catalog.grouped_by
        else ""
    )
    if len(trained) < 2:
        cause = f" {dropped:,} were left out as linked to validation or test images.{grouping}"
        raise UserError(
            f"training needs images of two classes or more, and has {some(trained) or 'none'}."
            + (cause if dropped else " Check --data, --label and --classes.")
        )
    for name, count in zip(SPLITS, counts.sum(axis=0), strict=True):
        if shares.get(name) and not count:
            raise UserError(
                f"no images are left for {name}: the {len(catalog):,} images form only "
                f"{len(set(catalog.groups)):,} groups, and a class needs three to be in every "
                f"split. Add images.{grouping}"
            )


def _notes(
    catalog: Catalog,
    dropped: Mapping[str, str],
    leaky: bool,
    given: Sequence[str],
    fractions: Sequence[float],
) -> tuple[str, ...]:
    def linked(name: str, other: str) -> list[str]:
        others = set(catalog.groups[catalog.splits == other].tolist())
        part = catalog.splits == name
        pairs = zip(catalog.ids[part].tolist(), catalog.groups[part].tolist(), strict=True)
        return [image for image, group in pairs if group in others]

    notes = []
    if dropped:
        notes.append(
            f"The given split leaks. {len(dropped):,} training images are linked to validation or "
            f"test images and were left out: {some(dropped)}."
        )
    if leaky:
        notes.append(
            f"LEAKY (data.leaks=keep): {len(linked('test', 'train')):,} test and "
            f"{len(linked('validation', 'train')):,} validation images are linked to a training "
            "image."
        )
    if overlap := linked("validation", "test"):
        notes.append(
            f"Validation and test overlap: {len(overlap):,} validation images are linked to test "
            f"images: {some(overlap)}."
        )
    if "test" in given and not fractions[2]:
        notes.append("The test share is 0, but the source's own test set is still kept apart.")
    counts = _class_counts(catalog)
    for name, column in zip(SPLITS, counts.T, strict=True):
        absent = [label for label, count in zip(catalog.classes, column, strict=True) if not count]
        if absent and column.any():
            effect = (
                "the model cannot learn them" if name == "train" else "no score there covers them"
            )
            notes.append(f"Classes with no {name} images, so {effect}: {some(absent, 10)}.")
    largest = max(Counter(catalog.groups.tolist()).values())
    if largest > max(len(catalog) / 5, 20):
        notes.append(f"One group holds {largest:,} of the images, so the splits may be uneven.")
    return tuple(notes)
