"""Nested settings by dotted key."""

from collections.abc import Mapping
from typing import Any


def flatten(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        is_section = isinstance(value, Mapping)
        flat |= flatten(value, f"{prefix}{key}.") if is_section else {prefix + key: value}
    return flat


def within(nested: Mapping[str, Any], other: Mapping[str, Any]) -> dict[str, Any]:
    """`nested` without the keys that `other` lacks."""
    return {
        key: within(value, other[key]) if isinstance(value, Mapping) else value
        for key, value in nested.items()
        if key in other
    }
