"""Finds a config by name or path, and applies the user's changes to it."""

import os
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from absl import flags
from ml_collections import ConfigDict

from hrl_jax.errors import UserError, suggest
from hrl_jax.pipeline.settings import base_config, check_values

type ConfigSource = str | os.PathLike[str] | ConfigDict

_PACKAGE = Path(__file__).parent.parent
# A wheel carries the configs inside the package; a checkout has them beside it.
_NAMED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def load_config(
    config: ConfigSource = "default", overrides: Mapping[str, Any] | None = None
) -> ConfigDict:
    """A new, checked copy of a named config, a config file or a `ConfigDict`.

    `overrides` go by dotted key, as in `{"train.epochs": 3}`. Values may be given as text.
    """
    given = config if isinstance(config, ConfigDict) else _run_file(os.fspath(config))
    values = flatten(base_config().to_dict())
    for key, value in (flatten(given.to_dict()) | dict(overrides or {})).items():
        if key not in values:
            raise UserError(f"there is no config key {key}. {_suggest_key(key, values)}")
        values[key] = _convert(key, value, like=values[key])
    check_values(values)
    result = base_config()
    result.update_from_flattened_dict(values)
    return result.lock()


def flatten(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for key, value in nested.items():
        is_section = isinstance(value, Mapping)
        flat |= flatten(value, f"{prefix}{key}.") if is_section else {prefix + key: value}
    return flat


def _run_file(name: str) -> ConfigDict:
    named = {path.stem: path for path in _NAMED.glob("*.py")}
    path = named.get(name, Path(name).expanduser())
    if not path.is_file():
        raise UserError(f"there is no config or file named {name}. {suggest(name, named)}")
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


def _suggest_key(key: str, known: Mapping[str, Any]) -> str:
    same_ending = [name for name in known if name.endswith("." + key.rpartition(".")[2])]
    return suggest(key, same_ending or known)


def _convert(key: str, value: Any, like: Any) -> Any:
    text = str(value)
    try:
        if isinstance(like, bool):
            return flags.BooleanParser().parse(text)
        if isinstance(like, tuple):
            parts = value if isinstance(value, tuple | list) else text.strip("()[], ").split(",")
            return tuple(map(float, parts))
        return type(like)(text)
    except ValueError:
        kinds = {bool: "true or false", int: "a whole number", float: "a number"}
        wanted = kinds.get(type(like), f"numbers with commas between them, such as {like}")
        raise UserError(f"{key} takes {wanted}, not {text!r}.") from None
