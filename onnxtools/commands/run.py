"""`onnxtools run`."""

import argparse
from contextlib import nullcontext

from onnxtools.commands import input_options, shape_options, target_options
from onnxtools.commands.console import OutputName, print_lines, progress, warn
from onnxtools.errors import OnnxToolsError

EXAMPLES = (
    "onnxtools run model.onnx",
    "onnxtools run model.onnx --dim N=2 --show '*' --save out.npz",
    "onnxtools run model.ort --json",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an ONNX or ORT-format model, or - for standard input")
    input_options.add_arguments(parser.add_argument_group("what it runs on"))
    shape_options.add_arguments(parser)
    target = target_options.add_arguments(parser)
    target.add_argument(
        "--runtime", metavar="RELEASE", help="an onnxruntime release, such as 1.16 (default: installed)"
    )
    output = parser.add_argument_group("output")
    output.add_argument("--labels", metavar="FILE", help="the names of the classes, one a line")
    output.add_argument(
        "--show",
        metavar="VALUE",
        action="append",
        default=[],
        help="also show an inner value, by name or glob; may be repeated",
    )
    output.add_argument(
        "--save", type=OutputName, metavar="FILE.npz", help="save the outputs by name; a folder for several samples"
    )
    output.add_argument("-j", "--json", action="store_true", help="print everything as one JSON document")
    test_data = parser.add_argument_group("test data")
    test_data.add_argument("--atol", type=float, metavar="X", help="the absolute tolerance for saved outputs")
    test_data.add_argument("--rtol", type=float, metavar="X", help="the relative tolerance for saved outputs")


def run(args: argparse.Namespace) -> int:
    from onnxtools.worker import head_start

    if [args.model, args.labels, args.tokenizer, *(args.inputs or ())].count("-") > 1:
        raise OnnxToolsError("only one input can come from standard input. Give the others as files.")
    # Importing takes as long as a small model's run, so the two processes do theirs at the same time.
    with nullcontext() if args.runtime or args.python else head_start():
        return _run_and_print(args)


def _run_and_print(args: argparse.Namespace) -> int:
    from onnxtools.analysis.running import runner
    from onnxtools.render import run as render
    from onnxtools.render.json_output import document
    from onnxtools.render.tables import Style
    from onnxtools.render.text import argument_text

    with progress() as update:
        result = runner.run(
            shape_options.source(args, args.model),
            show=[argument_text(name) for name in args.show],
            labels=args.labels,
            save=args.save,
            keep_values=False,
            runtime=args.runtime,
            atol=args.atol,
            rtol=args.rtol,
            dims=args.dims,
            input_shapes=args.input_shapes,
            progress=update,
            **input_options.keywords(args),
            **target_options.keywords(args),
        )
    warn(result.warnings)
    if args.json:
        print(document(render.json_body(result), result.warnings))
    else:
        print_lines(render.run_lines(result, Style.of_stdout()))
    return 1 if result.matches is False else 0
