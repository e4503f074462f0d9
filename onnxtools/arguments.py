"""Checking the arguments of the public functions against their own annotations."""

import functools
import numbers
import operator
import reprlib
import types
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, ParamSpec, TypeVar

from onnxtools.errors import ArgumentError

P = ParamSpec("P")
R = TypeVar("R")

_OPTIONS = "options"
"""The name of a function's `**options: Unpack[SomeTypedDict]`."""

_WORDS = {
    "Model": "a Model",
    "Message": "an onnx.ModelProto",
    "PathLike": "a path",
    "Stream": "a binary file",
    "Callable": "a function",
    "bytes": "bytes",
    "bool": "True or False",
    "int": "an integer",
    "float": "a number",
    "str": "a string",
}


def checked(function: Callable[P, R]) -> Callable[P, R]:
    """Pass numpy's numbers on as Python's, and raise `ArgumentError` for what an annotation does not allow."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        signature, hints = _declaration(function)
        try:
            given = signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise ArgumentError(f"{function.__name__}(): {error}.") from None
        given.update(given.pop(_OPTIONS, {}))
        for name, value in given.items():
            if name not in hints:
                raise ArgumentError(f"{function.__name__}(): got an unexpected keyword argument {name!r}.")
            try:
                given[name] = _conformed(value, hints[name])
            except TypeError:
                wanted = f"{name} must be {_words(hints[name])}"
                raise ArgumentError(f"{function.__name__}(): {wanted}, not {reprlib.repr(value)}.") from None
        return function(**given)  # type: ignore[call-arg]

    return call


@functools.cache
def _declaration(function: Callable[..., Any]) -> tuple[Any, dict[str, Any]]:
    import inspect  # It is slow to import, and the quick commands don't come here.

    hints = typing.get_type_hints(function)
    for options in typing.get_args(hints.pop(_OPTIONS, None)):
        hints |= typing.get_type_hints(options)
    return inspect.signature(function), hints


def _conformed(value: Any, hint: Any) -> Any:
    """Raises TypeError if the value is not of that type."""
    kind, parts = typing.get_origin(hint) or hint, typing.get_args(hint)
    if kind in (types.UnionType, typing.Union):
        if value is None and types.NoneType in parts:
            return None
        for option in parts:
            with suppress(TypeError):
                return _conformed(value, option)
    elif kind is bool:
        if value is None or isinstance(value, numbers.Integral) or getattr(value, "dtype", None) == "bool":
            return bool(value)
    elif kind is int:
        if not isinstance(value, bool):
            return operator.index(value)
    elif kind is float:
        if isinstance(value, numbers.Real):
            return float(value)
    elif kind is Mapping:
        if isinstance(value, Mapping):
            return {_conformed(key, parts[0]): _conformed(item, parts[1]) for key, item in value.items()}
    elif kind is Iterable and value is None:
        return ()
    elif kind in (Sequence, Iterable):
        # One name where several may stand is that name, and not its letters.
        items = [value] if isinstance(value, str | bytes) else value
        return tuple(_conformed(item, parts[0]) for item in items)
    elif kind is Any or isinstance(value, kind):
        return value
    raise TypeError


def _words(hint: Any) -> str:
    kind, parts = typing.get_origin(hint) or hint, typing.get_args(hint)
    if kind in (types.UnionType, typing.Union):
        return " or ".join(filter(None, map(_words, parts)))
    if kind is Mapping:
        return f"a mapping from {_words(parts[0])} to {_words(parts[1]) or 'an array'}"
    if kind in (Sequence, Iterable):
        return f"a list in which each is {_words(parts[0])}"
    return _WORDS.get(getattr(kind, "__name__", ""), "")
