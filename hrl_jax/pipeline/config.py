"""Finds a config by name or path, and applies the user's changes to it."""

import json
import os
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from absl import flags
from ml_collections import ConfigDict

from hrl_jax.errors import UserError, suggest
from hrl_jax.files import Given
from hrl_jax.nested import flatten
from hrl_jax.pipeline.member_configs import (
    MEMBERS,
    Values,
    member_values,
    parse_members,
    resolve_members,
)
from hrl_jax.pipeline.settings import base_config, check_values

type ConfigSource = Given | ConfigDict

_PACKAGE = Path(__file__).parent.parent
# A wheel carries the configs inside the package; a checkout has them beside it.
_NAMED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def load_config(
    config: ConfigSource = "default", overrides: Mapping[str, Any] | None = None
) -> ConfigDict:
    """A new, checked copy of a named config, a config file, a run's config.json or a `ConfigDict`.

    `overrides` go by dotted key, as in `{"train.epochs": 3}`. Values may be given as text. In an
    ensemble they apply to every member.
    """
    given = config if isinstance(config, ConfigDict) else _run_file(os.fspath(config))
    overrides = dict(overrides or {})
    values = flatten(base_config().to_dict())
    values |= _converted(flatten(given.to_dict()) | overrides)
    values[MEMBERS] = resolve_members(values, overrides, _read_member)
    _check_members(values)
    return _as_config(values)


def members_of(config: ConfigDict) -> list[ConfigDict | str]:
    """Each member's whole config, or its run's folder. Empty for a single model."""
    return [m if isinstance(m, str) else _as_config(m) for m in _members(flatten(config.to_dict()))]


def _members(values: Values) -> list[Values | str]:
    listed = enumerate(values[MEMBERS])
    return [m if isinstance(m, str) else member_values(values, index) for index, m in listed]


def _check_members(values: Values) -> None:
    members = _members(values) or [values]
    configs = [member for member in members if not isinstance(member, str)]
    for own in configs or [values]:
        check_values(own)
    if values[MEMBERS]:
        check_values(
            flatten(base_config().to_dict())
            | {key: value for key, value in values.items() if key.startswith("ensemble.")}
        )
    if 0 < sum(bool(own["model.task"]) for own in configs) < len(members):
        raise UserError("either every member of an ensemble has a model.task, or none has.")
    if values["folds"] and len(configs) < len(members):
        raise UserError(
            "a finished run cannot be cross-validated, since it has trained on the folds. "
            "Name its config in ensemble.members instead, or set folds=0."
        )


def _read_member(member: str | Mapping[str, Any]) -> Values | None:
    if not isinstance(member, str):
        return _converted(flatten(member))
    if member not in _named() and Path(member).expanduser().is_dir():
        return None
    return flatten(base_config().to_dict()) | _converted(flatten(_run_file(member).to_dict()))


def _converted(given: Mapping[str, Any]) -> Values:
    known = flatten(base_config().to_dict())
    if unknown := next((key for key in given if key not in known), None):
        raise UserError(f"there is no config key {unknown}. {_suggest_key(unknown, known)}")
    return {key: _convert(key, value, like=known[key]) for key, value in given.items()}


def _as_config(values: Values) -> ConfigDict:
    config = base_config()
    config.update_from_flattened_dict(values)
    return config.lock()


def _named() -> dict[str, Path]:
    return {path.stem: path for path in _NAMED.glob("*.py")}


def _run_file(name: str) -> ConfigDict:
    named = _named()
    path = named.get(name, Path(name).expanduser())
    if not path.is_file():
        raise UserError(f"there is no config or file named {name}. {suggest(name, named)}")
    if path.suffix == ".json":
        return _recorded(path)
    try:
        config = runpy.run_path(str(path))["get_config"]()
    except Exception as error:
        raise UserError(
            f"{path} failed as a config ({type(error).__name__}: {error}). It must be a Python "
            "file whose get_config() returns a ConfigDict."
        ) from None
    if not isinstance(config, ConfigDict):
        raise UserError(f"get_config() in {path} must return a ConfigDict.")
    return config


def _recorded(path: Path) -> ConfigDict:
    """The recipe that a run used, whatever has since become of the config that it named."""
    try:
        return ConfigDict(json.loads(path.read_bytes())["config"])
    except (ValueError, KeyError, TypeError, AttributeError):
        raise UserError(f"{path} is no run's config.json. Give that, or a Python file.") from None


def _suggest_key(key: str, known: Mapping[str, Any]) -> str:
    same_ending = [name for name in known if name.endswith("." + key.rpartition(".")[2])]
    return suggest(key, same_ending or known)


def _convert(key: str, value: Any, like: Any) -> Any:
    if key == MEMBERS:
        return parse_members(value)
    text = str(value)
    try:
        if isinstance(like, bool):
            return flags.BooleanParser().parse(text)
        if isinstance(like, tuple):
            parts = value if isinstance(value, tuple | list) else text.strip("()[], ").split(",")
            # An empty default stands for a list of counts.
            return (
                tuple(map(float, parts)) if like else tuple(int(str(p)) for p in parts if p != "")
            )
        return type(like)(text)
    except ValueError:
        kinds = {bool: "true or false", int: "a whole number", float: "a number"}
        wanted = kinds.get(
            type(like), f"numbers with commas between them, such as {like or (2, 4)}"
        )
        raise UserError(f"{key} takes {wanted}, not {text!r}.") from None
