"""`onnxtools ortdump`."""

import argparse
import sys
from pathlib import Path

from onnxtools.commands import console
from onnxtools.errors import OnnxToolsError
from onnxtools.formats.outputs import write_text
from onnxtools.render.json_output import document
from onnxtools.render.ortdump import ortdump_json, ortdump_lines, required_ops_lines
from onnxtools.render.text import escape

EXAMPLES = (
    "onnxtools ortdump model.ort",
    "onnxtools ortdump --stdout --verbose model.ort",
    "onnxtools ortdump --required-ops model.ort",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an ORT-format file, or - for standard input")
    parser.add_argument("--stdout", action="store_true", help="print the listing instead of writing MODEL.txt")
    parser.add_argument(
        "--verbose",
        action="store_true",
        help="add attributes, execution providers, sparse initializers and saved runtime optimizations",
    )
    parser.add_argument(
        "--required-ops", action="store_true", help="print the operator config for a reduced build of ONNX Runtime"
    )
    parser.add_argument("-j", "--json", action="store_true", help="print all of it as JSON")


def run(args: argparse.Namespace) -> int:
    model = console.open_model(args.model)
    if model.format != "ort":
        raise OnnxToolsError(f"{args.model}: it is an ONNX model, not ORT format. Use `onnxtools dump`.")
    lines = ortdump_lines(model, verbose=args.verbose)
    if args.json:
        print(document(ortdump_json(model), model.warnings))
    elif args.required_ops:
        console.print_lines(required_ops_lines(model))
    elif args.stdout or model._source.place is None:
        console.print_lines(map(escape, lines) if sys.stdout.isatty() else lines)
    else:
        target = Path(f"{args.model}.txt")
        try:
            write_text(target, "".join(f"{line}\n" for line in lines), inputs=[model])
        except OnnxToolsError as error:
            raise OnnxToolsError(f"{error} Use --stdout to print the listing.") from error
        console.note(f"Wrote {target}")
    return 0
