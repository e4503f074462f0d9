"""The options of `analyze` that save an edited model, and those of verification, which `diff --run` shares."""

import argparse
import re

from onnxtools.commands import console
from onnxtools.edit.results import EditResult
from onnxtools.errors import OnnxToolsError
from onnxtools.model import Model
from onnxtools.sources.source import Source


def add_arguments(parser: argparse.ArgumentParser) -> None:
    edits = parser.add_argument_group(
        "edits", "They combine, in the order batch, simplify, shape, and save a new model."
    )
    edits.add_argument("--batch", type=_batch, metavar="N|NAME", help="fix the batch at N, or make it dynamic as NAME")
    edits.add_argument("--simplify", action="store_true", help="fold constants and fuse nodes with onnxsim")
    edits.add_argument("--shape", action="store_true", help="store every tensor's shape, with --dim and --input-shape")
    edits.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        type=console.OutputName,
        help="where to save (default: STEM.EDITS.onnx in --output-dir)",
    )
    edits.add_argument("--no-verify", action="store_true", help="save without comparing the outputs in onnxruntime")
    add_verification_arguments(parser)


def add_verification_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("comparing outputs")
    group.add_argument("--inputs", metavar="FILE.npz", help="arrays to run on, by input name (default: seeded ones)")
    group.add_argument("--atol", type=float, help="absolute tolerance (default: by each output's type and magnitude)")
    group.add_argument("--rtol", type=float, help="relative tolerance (default: 1e-3; 1e-2 for float16)")


def wanted(args: argparse.Namespace) -> bool:
    """Whether an edit is asked for. Raises for an option that would have no effect."""
    comparing = [f"--{name}" for name in ("inputs", "atol", "rtol") if getattr(args, name) is not None]
    if args.batch is None and not args.simplify and not args.shape:
        idle = comparing.copy()
        if args.no_verify:
            idle.append("--no-verify")
        if args.output is not None:
            idle.append("-o")
        if idle:
            raise OnnxToolsError(f"{idle[0]} goes with an edit. Add --batch, --simplify or --shape.")
        return False
    if comparing and args.no_verify:
        raise OnnxToolsError(f"{comparing[0]} has no effect with --no-verify. Leave one of them out.")
    return True


def apply(model: Model, args: argparse.Namespace, inputs: Source | None) -> EditResult:
    from onnxtools.edit.editing import edit_model

    with console.progress() as progress:
        result = edit_model(
            model,
            batch=args.batch,
            simplify=args.simplify,
            shape=args.shape,
            output=args.output,
            output_dir=args.output_dir or ".",
            dims=args.dims,
            input_shapes=args.input_shapes,
            verify=False if args.no_verify else None,
            inputs=inputs,
            atol=args.atol,
            rtol=args.rtol,
            progress=progress,
        )
    console.warn(result.warnings, model.path)
    return result


def _batch(text: str) -> int | str:
    return int(text) if re.fullmatch(r"[+-]?[0-9]{1,30}", text) else text
