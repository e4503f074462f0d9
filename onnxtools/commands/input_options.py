"""`--inputs`, `--tokenizer`, `--normalize` and `--bgr`, for every command that runs a model."""

import argparse
import os
from collections.abc import Sequence

from onnxtools.inputs.options import PICTURE_SUFFIXES, InputOptions
from onnxtools.sources.opening import open_source

# No model has one of these, while a model may well end in .pb, .json or .txt.
_SAMPLE_SUFFIXES = frozenset({".npz", ".npy", *PICTURE_SUFFIXES})


def add_arguments(group: argparse._ActionsContainer) -> None:
    group.add_argument(
        "--inputs",
        metavar="FILE",
        action="append",
        help="what to run on: .npz, .npy, .json, .pb, text, pictures, a folder of them, NAME=FILE or NAME=VALUES; "
        "may be repeated (default: generated inputs)",
    )
    group.add_argument("--tokenizer", metavar="FILE", help="the tokenizer.json that turns lines of text into ids")
    group.add_argument(
        "--normalize", metavar="HOW", help="the scale of pixels: 0..1, -1..1, 0..255, imagenet, or MEAN/DEVIATION"
    )
    group.add_argument("--bgr", action="store_true", help="give pictures as blue, green, red")


def keywords(args: argparse.Namespace) -> InputOptions:
    """Pipes are read now, so that the keywords can serve several models."""
    inputs = args.inputs and [open_source(name) if _is_pipe(name) else name for name in args.inputs]
    return InputOptions(inputs=inputs, tokenizer=args.tokenizer, normalize=args.normalize, bgr=args.bgr)


def _is_pipe(name: str) -> bool:
    return name == "-" or (os.path.exists(name) and not os.path.isfile(name) and not os.path.isdir(name))


def for_argparse(arguments: Sequence[str]) -> list[str]:
    """Spell out `--inputs *.png` and `--normalize -1..1`, which argparse would misread.

    `nargs="+"` won't do for the first, since it would take the model in `--inputs a.npz model.onnx`.
    """
    words: list[str] = []
    for word in arguments:
        if words[-1:] == ["--normalize"] and not word.startswith("--"):
            words[-1] += f"={word}"
        elif words[-2:-1] == ["--inputs"] and _is_further_input(word, words[-1]):
            words += ["--inputs", word]
        else:
            words.append(word)
    return words


def _is_further_input(word: str, previous: str) -> bool:
    if word.startswith("-"):
        return False
    if os.path.isdir(word):
        return os.path.isdir(previous)
    if "=" in word and not os.path.exists(word):
        return True
    suffix = os.path.splitext(word)[1].lower()
    return suffix in _SAMPLE_SUFFIXES or (suffix in (".pb", ".json", ".txt") and previous.lower().endswith(suffix))
