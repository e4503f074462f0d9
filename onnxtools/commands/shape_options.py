"""`--dim` and `--input-shape`, for every command that works out shapes."""

import argparse
import os
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from onnxtools.errors import OnnxToolsError
from onnxtools.formats.loader import load
from onnxtools.model import Model
from onnxtools.render.text import argument_text, shorten

_LARGEST = 2**63 - 1
_THE_ONLY_INPUT = ""
"""Stands for the name until the model is known."""
_SHAPE_ALONE = re.compile(r"[\s\[(]*[0-9][-0-9,xX\s]*[\s\])]*")
# After a size, and before the next name with its "=" or ":".
_BETWEEN_ENTRIES = re.compile(r"(?<=[0-9\])])[,;\s]+(?=[^,;\s]+[=:]|[^,;\s0-9][^,;]*[=:])")
# Where sizes may be names, only "=" or ":" shows that the next entry starts.
_BEFORE_A_NAME = re.compile(r"[,;\s]+(?=[^,;\s]+\s*[=:])")
_WITH_CROSSES = re.compile(r"[0-9A-Z]+(x[0-9A-Z]+)+")


def add_arguments(parser: argparse.ArgumentParser, *, frees: bool = False) -> None:
    """They give `args.dims` and `args.input_shapes`, as the library takes them. With `frees`, a size may be a name."""
    shape = "set an input's shape, as in x=1,3,224,224"
    if frees:
        shape += ", or free axes by naming them: x=1,3,H,W"
    parser.set_defaults(prepare=_name_the_only_input, loaded={})
    group = parser.add_argument_group("input sizes")
    group.add_argument(
        "--dim",
        dest="dims",
        metavar="NAME=N",
        type=_dims,
        action=_Collect,
        default={},
        help="give a named dim a size, wherever it occurs; repeat it, or use commas: a=1,b=2",
    )
    group.add_argument(
        "--input-shape",
        "--input_shape",
        dest="input_shapes",
        metavar="NAME=SHAPE",
        type=_shapes_with_names if frees else _input_shapes,
        action=_Collect,
        default={},
        help=f"{shape}; the shape alone will do for an only input; may be repeated",
    )


def source(args: argparse.Namespace, path: str) -> Model | str:
    """The model at `path` if a shape without a name had it loaded, or else the path."""
    loaded: dict[str, Model] = args.loaded
    return loaded.get(path, path)


class _Collect(argparse.Action):
    def __call__(
        self, parser: argparse.ArgumentParser, args: argparse.Namespace, values: Any, option: str | None = None
    ) -> None:
        given = dict(getattr(args, self.dest))
        for name, value in values:
            if given.setdefault(name, value) != value:
                raise argparse.ArgumentError(
                    self, f"{repr(name) if name else 'a shape'} is given twice, with different sizes"
                )
        setattr(args, self.dest, given)


def _name_the_only_input(args: argparse.Namespace) -> None:
    """Put a shape that was given alone under its input's name. Of several models, the first counts."""
    if _THE_ONLY_INPUT not in args.input_shapes:
        return
    shape = args.input_shapes.pop(_THE_ONLY_INPUT)
    sizes = ",".join(map(str, shape))
    path = _first_model(args)
    if os.path.isdir(path) and "models" in args:
        raise OnnxToolsError(f"{path}: for a folder, name the input, as in --input-shape NAME={sizes}.")
    if path == "-" or (os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)):
        raise OnnxToolsError(f"{path}: for a piped model, name the input, as in --input-shape NAME={sizes}.")
    args.loaded = {path: load(path)}
    names = [value.name for value in args.loaded[path].graph.inputs]
    if not names:
        raise OnnxToolsError(f"{path}: the model has no inputs. Leave --input-shape out.")
    if len(names) > 1:
        example = shlex.quote(f"{names[0]}={sizes}")
        raise OnnxToolsError(f"{path}: the model has {len(names)} inputs. Name one, as in --input-shape {example}.")
    if args.input_shapes.setdefault(names[0], shape) != shape:
        raise OnnxToolsError(f"--input-shape: {names[0]!r} is given twice, with different sizes.")


def _first_model(args: argparse.Namespace) -> str:
    if "models" in args:
        return str(args.models[0])
    return str(args.model if "model" in args else args.a)


def _dims(text: str) -> list[tuple[str, int]]:
    return [(name, _size(size, text)) for name, size in _entries(text, "batch=1")]


def _input_shapes(text: str) -> list[tuple[str, tuple[int, ...]]]:
    if _SHAPE_ALONE.fullmatch(text):
        return [(_THE_ONLY_INPUT, _shape(text, text))]
    return [(name, _shape(shape, text)) for name, shape in _entries(text, "x=1,3,224,224")]


def _shapes_with_names(text: str) -> Sequence[tuple[str, tuple[int | str, ...]]]:
    with suppress(argparse.ArgumentTypeError):
        return _input_shapes(text)
    shapes = []
    for entry in _BEFORE_A_NAME.split(argument_text(text).strip(",; ")):
        name, shape = _entry(entry)
        shape = shape.strip().strip("[]()").strip().removesuffix(",")
        words = [word.strip() for word in shape.split("x" if _WITH_CROSSES.fullmatch(shape) else ",")]
        if not name and len(words) == 1:
            return _input_shapes(text)
        if any(word in ("-1", "?", "None") for word in words):
            raise argparse.ArgumentTypeError(f"in {shorten(text, 60)!r}, give each free axis a name, as in x=1,3,H,W")
        shapes.append((name, tuple(word if word.isidentifier() else _size(word, text) for word in words)))
    return shapes


def _shape(shape: str, text: str) -> tuple[int, ...]:
    sizes = shape.strip().strip("[]()").strip().removesuffix(",")
    return tuple(_size(size, text) for size in re.split("[,xX]", sizes)) if sizes else ()


def _entries(text: str, example: str) -> list[tuple[str, str]]:
    """The names and the sizes in "a=1, b=2"."""
    whole = argument_text(text).rstrip(",; ")
    entries = list(map(_entry, _BETWEEN_ENTRIES.split(whole)))
    if not all(name for name, _ in entries):  # The comma is part of a name, as in "max(1, n)=4".
        entries = [_entry(whole)]
    if not entries[0][0]:
        raise argparse.ArgumentTypeError(f"{shorten(text, 60)!r} needs a name and a size, as in {example}")
    return entries


def _entry(text: str) -> tuple[str, str]:
    # A name may hold "=" or ":", and a size can't.
    name, _, value = text.rpartition("=" if "=" in text else ":")
    return name.strip(), value


def _size(size: str, text: str) -> int:
    if not re.fullmatch(r"\s*[0-9]{1,19}\s*", size) or int(size) > _LARGEST:
        raise argparse.ArgumentTypeError(f"in {shorten(text, 60)!r}, a size must be a whole number from 0 to 2**63 - 1")
    return int(size)
