"""Running two models whose inputs and outputs have other names. `renamed` maps the first's names to the second's."""

from collections.abc import Mapping
from typing import TypeVar

T = TypeVar("T")


def rename(values: Mapping[str, T], renamed: Mapping[str, str] | None) -> dict[str, T]:
    """Feeds or outputs under their new names. A renamed one wins over one that has that name already."""
    renamed = renamed or {}
    result: dict[str, T] = {}
    for name, value in values.items():
        if name in renamed:
            result[renamed[name]] = value
        else:
            result.setdefault(name, value)
    return result


def reverse(renamed: Mapping[str, str] | None) -> dict[str, str]:
    return {second: first for first, second in (renamed or {}).items()}
