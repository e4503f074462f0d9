"""A `repr` of a few lines, for records that hold a whole graph."""

import reprlib
from collections.abc import Mapping
from typing import Any

_LONGEST_FIELD = 100
_MOST_ITEMS = 8


def short_repr(record: Any) -> str:
    """Use it as `__repr__ = short_repr` in a dataclass."""
    import dataclasses

    fields = (field.name for field in dataclasses.fields(record) if field.repr)
    shown = ", ".join(f"{name}={_brief(getattr(record, name))}" for name in fields)
    return f"{type(record).__name__}({shown})"


def _brief(value: object) -> str:
    if isinstance(value, tuple | list | Mapping):
        text = repr(value) if len(value) <= _MOST_ITEMS else None
        if text is None or len(text) > _LONGEST_FIELD:
            return f"<{len(value):,} item{'' if len(value) == 1 else 's'}>"
        return text
    text = repr(value)
    if len(text) <= _LONGEST_FIELD:
        return text
    return f"{text.partition('(')[0]}(...)" if hasattr(value, "__dataclass_fields__") else reprlib.repr(value)
