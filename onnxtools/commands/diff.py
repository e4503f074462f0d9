"""`onnxtools diff`."""

import argparse

from onnxtools.commands import shape_options
from onnxtools.commands.console import print_lines, progress, warn
from onnxtools.commands.edit_options import add_verification_arguments
from onnxtools.errors import OnnxToolsError
from onnxtools.render import json_output

EXAMPLES = (
    "onnxtools diff model.onnx other.onnx",
    "onnxtools diff model.onnx other.onnx --dim N=1 --verbose",
    "onnxtools diff model.onnx model.ort --no-weights --run",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", metavar="A", help="an ONNX or ORT file; errors are relative to it")
    parser.add_argument("b", metavar="B", help="the file to compare it with")
    parser.add_argument("-v", "--verbose", action="store_true", help="list every difference")
    parser.add_argument("-j", "--json", action="store_true", help="print every difference as JSON")
    parser.add_argument("--no-weights", action="store_true", help="don't read the weights")
    shape_options.add_arguments(parser)
    parser.add_argument("--run", action="store_true", help="also compare the outputs in onnxruntime")
    add_verification_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from onnxtools.analysis.comparing.comparison import diff
    from onnxtools.render.diff import diff_lines
    from onnxtools.render.diff_json import diff_json

    if args.a == args.b == "-":
        raise OnnxToolsError("only one of the models can come from standard input. Give the other as a file.")
    with progress() as update:
        result = diff(
            args.a,
            args.b,
            dims=args.dims,
            input_shapes=args.input_shapes,
            weights=not args.no_weights,
            run=args.run,
            inputs=args.inputs,
            atol=args.atol,
            rtol=args.rtol,
            progress=update,
        )
    warn(result.warnings)
    if args.json:
        print(json_output.document(diff_json(result), result.warnings))
    else:
        print_lines(diff_lines(result, verbose=args.verbose))
    return 0 if result.identical else 1
