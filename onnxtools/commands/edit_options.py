"""The edits that `convert` and `analyze` share."""

import argparse
import re
from typing import Any

from onnxtools.commands import console, saving_options, verification_options
from onnxtools.edit.results import EditResult
from onnxtools.errors import OnnxToolsError
from onnxtools.model import Model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Those of `analyze`."""
    edits = parser.add_argument_group("edits", "As in `onnxtools convert`. They save a new model.")
    add_edit_arguments(edits)
    saving_options.add_output_argument(edits, "STEM.EDITS.onnx")
    verification_options.add_arguments(parser)


def add_edit_arguments(group: argparse._ActionsContainer) -> None:
    group.add_argument("--batch", type=_batch, metavar="N|NAME", help="fix the batch at N, or make it dynamic as NAME")
    add_batch_axis_argument(group)
    group.add_argument("--simplify", action="store_true", help="fold constants and fuse nodes with onnxsim")
    group.add_argument("--shape", action="store_true", help="store every tensor's shape in the model")


def add_batch_axis_argument(group: argparse._ActionsContainer) -> None:
    """`args.batch_axes` is a dict, or None."""
    group.add_argument(
        "--batch-axis",
        dest="batch_axes",
        action=_BatchAxes,
        metavar="INPUT=AXIS",
        help="the axis of an input that is the batch, from 0; repeat it for others (default: found from the graph)",
    )


def wanted(args: argparse.Namespace) -> bool:
    """Whether an edit is asked for. Raises for an option that would have no effect."""
    asked: bool = args.batch is not None or args.simplify or args.shape
    if not asked:
        idle = [flag for flag in verification_options.given_flags(args) if flag != "--inputs"]
        if args.no_verify:
            idle.append("--no-verify")
        if args.output is not None:
            idle.append("-o")
        if idle:
            raise OnnxToolsError(f"{idle[0]} goes with an edit. Add --batch, --simplify or --shape.")
    check_conflicts(args)
    return asked


def check_conflicts(args: argparse.Namespace) -> None:
    """Raises for an option that another one, or the lack of one, leaves without effect."""
    if args.batch_axes and args.batch is None:
        raise OnnxToolsError("--batch-axis goes with --batch. Add the new size or name.")


def apply(model: Model, args: argparse.Namespace) -> EditResult:
    from onnxtools.edit.converting import edit_model

    with console.progress() as progress:
        result = edit_model(
            model,
            batch=args.batch,
            batch_axes=args.batch_axes,
            simplify=args.simplify,
            shape=args.shape,
            output=args.output,
            output_dir=args.output_dir or ".",
            dims=args.dims,
            input_shapes=args.input_shapes,
            verify=False if args.no_verify else None,
            atol=args.atol,
            rtol=args.rtol,
            progress=progress,
            **verification_options.keywords(args),
        )
    console.warn(result.warnings, model.path)
    return result


class _BatchAxes(argparse.Action):
    def __call__(self, parser: Any, args: argparse.Namespace, text: Any, flag: str | None = None) -> None:
        axes = args.batch_axes = dict(args.batch_axes or {})
        # A name may hold "=" and ",", so a comma ends a pair only after its number.
        pairs = re.findall(r"(.+?)=\s*(-?[0-9]{1,9})\s*(?:,\s*|$)|(.+)", text, re.DOTALL)
        if not pairs or pairs[-1][2]:
            raise argparse.ArgumentError(self, f"{text!r} is not INPUT=AXIS, as in query=1")
        for name, axis, _ in pairs:
            if axes.setdefault(name.strip(), int(axis)) != int(axis):
                raise argparse.ArgumentError(self, f"{name.strip()!r} is given two axes")


def _batch(text: str) -> int | str:
    return int(text) if re.fullmatch(r"[+-]?[0-9]{1,30}", text) else text
