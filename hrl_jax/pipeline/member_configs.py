"""`ensemble.members`: each is a finished run's folder, or the keys in which a config differs."""

import json
import os
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from hrl_jax.errors import UserError

MEMBERS = "ensemble.members"
_OWN_DATA_KEYS = ("data.image_size", "data.resize", "data.remove_hair")

type Values = dict[str, Any]  # By dotted key.


class Changes(dict[str, Any]):
    """A member's own values. One gives way as soon as the ensemble's value for its key is set."""

    over: Values  # The ensemble's values when these were made.


def is_shared(key: str) -> bool:
    """Whether all members must agree on it, since they share one split."""
    return key in ("folds", MEMBERS) or (key.startswith("data.") and key not in _OWN_DATA_KEYS)


def parse_members(given: Any) -> tuple[Any, ...]:
    """From a sequence, from JSON, or from names with commas between them."""
    if isinstance(given, str):
        try:
            given = json.loads(given)
        except ValueError:
            if "{" not in given:
                given = [name.strip(" '\"") for name in given.strip("()[], ").split(",") if name]
    kinds = str, os.PathLike, Mapping
    if not isinstance(given, tuple | list) or not all(isinstance(m, kinds) for m in given):
        raise UserError(
            f"{MEMBERS} takes configs or finished runs with commas between them, or JSON such as "
            f'[{{"model.name": "resnet18"}}, {{"model.name": "resnet50"}}], not {given!r}.'
        )
    return tuple(os.fspath(m) if isinstance(m, os.PathLike) else m for m in given)


def resolve_members(
    values: Values, overridden: Collection[str], read: Callable[[str | Mapping], Values | None]
) -> tuple[str | Changes, ...]:
    """`read` gives a config's or a mapping's checked values, and None for a folder."""
    members: list[str | Changes] = []
    for member in values[MEMBERS]:
        own = read(member)
        if own is None:
            members.append(str(Path(member).expanduser()))
            continue
        if isinstance(member, str):
            if own[MEMBERS]:
                raise UserError(f"{member} is an ensemble itself. Train it, and name its folder.")
            own = {
                key: value
                for key, value in own.items()
                if not is_shared(key) and value != inherited(values)[key]
            }
        if shared := list(filter(is_shared, own)):
            raise UserError(f"a member cannot set {shared[0]}. Set it for the whole ensemble.")
        before = member.over if isinstance(member, Changes) else values
        changes = Changes(
            (key, value)
            for key, value in own.items()
            if key == "ensemble.combine" or (key not in overridden and values[key] == before[key])
        )
        changes.over = {key: values[key] for key in changes}
        members.append(changes)
    return tuple(members)


def inherited(values: Values) -> Values:
    """What a member takes from its ensemble: all but the way of combining."""
    return values | {MEMBERS: (), "ensemble.combine": "mean"}


def member_values(values: Values, index: int) -> Values:
    """Members count on from the ensemble's seed, so that equal configs still differ."""
    return inherited(values) | {"seed": values["seed"] + index} | values[MEMBERS][index]


def as_flags(values: Values, named: Values) -> Values:
    """The overrides that turn the config `named` into `values`."""
    flags = {key: value for key, value in values.items() if value != named[key] and key != MEMBERS}
    own_keys = [set() if isinstance(member, str) else set(member) for member in named[MEMBERS]]
    varied = {key for member in values[MEMBERS] if not isinstance(member, str) for key in member}
    lost = set().union(*own_keys) - varied
    expected = tuple(
        member if isinstance(member, str) else {k: member[k] for k in keys - lost - flags.keys()}
        for member, keys in zip(named[MEMBERS], own_keys, strict=True)
    )
    if expected == values[MEMBERS]:
        return flags | {key: values[key] for key in sorted(lost)}
    # A flag for a key that members vary would reach them all, so they carry its value instead.
    varied -= {"ensemble.combine"}
    carried = {key: flags.pop(key) for key in sorted(varied & flags.keys())}
    members = [m if isinstance(m, str) else carried | m for m in values[MEMBERS]]
    return flags | {MEMBERS: json.dumps(members)}
