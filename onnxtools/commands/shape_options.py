"""`--dim` and `--input-shape`, for every command that works out shapes."""

import argparse
import re
from typing import Any

from onnxtools.render.text import argument_text, shorten

_LARGEST = 2**63 - 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options. They give `args.dims` and `args.input_shapes`, as the library calls take them."""
    group = parser.add_argument_group("input sizes")
    group.add_argument(
        "--dim",
        dest="dims",
        metavar="NAME=N",
        type=_dim,
        action=_Collect,
        default={},
        help="give a named dim a size, wherever it occurs; may be repeated",
    )
    group.add_argument(
        "--input-shape",
        "--input_shape",
        dest="input_shapes",
        metavar="NAME=SHAPE",
        type=_input_shape,
        action=_Collect,
        default={},
        help="set an input's shape, as in x=1,3,224,224 or x=1x3x224x224; may be repeated",
    )


class _Collect(argparse.Action):
    def __call__(
        self, parser: argparse.ArgumentParser, args: argparse.Namespace, values: Any, option: str | None = None
    ) -> None:
        name, value = values
        given = getattr(args, self.dest)
        if given.get(name, value) != value:
            raise argparse.ArgumentError(self, f"{name!r} is given twice, with different sizes")
        setattr(args, self.dest, {**given, name: value})


def _dim(text: str) -> tuple[str, int]:
    name, size = _split(text, "batch=1")
    return name, _size(size, text)


def _input_shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, shape = _split(text, "x=1,3,224,224")
    sizes = shape.strip().strip("[]()").strip().removesuffix(",")
    return name, tuple(_size(size, text) for size in re.split("[,xX]", sizes)) if sizes else ()


def _split(text: str, example: str) -> tuple[str, str]:
    # A name may hold "=", and a size can't.
    name, _, value = argument_text(text).rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError(f"{shorten(text, 60)!r} needs a name and a size, as in {example}")
    return name, value


def _size(size: str, text: str) -> int:
    if not re.fullmatch(r"\s*[0-9]{1,19}\s*", size) or int(size) > _LARGEST:
        raise argparse.ArgumentTypeError(f"in {shorten(text, 60)!r}, a size must be a whole number from 0 to 2**63 - 1")
    return int(size)
