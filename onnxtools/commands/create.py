"""`onnxtools create`."""

import argparse

from onnxtools.commands.console import OutputName, print_lines
from onnxtools.render.text import escape

EXAMPLES = (
    "onnxtools create example.onnx 17",
    "onnxtools create case/model.onnx 21 --external-data --test-data case",
    "onnxtools create gelu/model.onnx 20 --op Gelu --test-data gelu",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path", metavar="PATH", type=OutputName, help="the file to write; one that ends in .ort gets ORT format"
    )
    parser.add_argument("opset", metavar="OPSET", type=int, help="from 1 to the newest of the installed onnx")
    parser.add_argument("--op", metavar="NAME", help="write a model of this one operator, from onnx's test cases")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="chooses the weights (default: 0)")
    parser.add_argument("--ir-version", type=int, metavar="N", help="default: the lowest that the opset allows")
    parser.add_argument("--external-data", action="store_true", help="put the weights in PATH.data")
    parser.add_argument("--test-data", metavar="DIR", help="write inputs and their outputs to DIR/test_data_set_0")
    parser.add_argument("--force", action="store_true", help="also replace files that this command didn't make")


def run(args: argparse.Namespace) -> int:
    from onnxtools.example.creation import create

    created = create(
        args.path,
        args.opset,
        op=args.op,
        seed=args.seed,
        ir_version=args.ir_version,
        external_data=args.external_data,
        test_data=args.test_data,
        force=args.force,
    )
    lines = [
        f"onnx library version {created.onnx_version}",
        f"Saved new ONNX file to {args.path} with target general opset version {created.opset}",
    ]
    if created.data_file:
        lines.append(f"Saved its weights to {created.data_file}")
    if created.test_data:
        lines.append(f"Saved test data to {created.test_data}")
    print_lines(map(escape, lines))
    return 0
