"""`onnxtools check`."""

import argparse
import re
from contextlib import nullcontext

from onnxtools.commands import input_options, shape_options, target_options
from onnxtools.commands.console import models_in, print_lines, progress, report_error, warn
from onnxtools.errors import LoadError, OnnxToolsError

EXAMPLES = (
    "onnxtools check model.onnx",
    "onnxtools check model.onnx model.ort --runtime 1.16",
    "onnxtools check model.onnx --run --dim N=2",
    "onnxtools check model.onnx --provider qnn",
    "onnxtools check model.onnx --weights --strict --ignore float16-overflow --json",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "models",
        metavar="MODEL",
        nargs="+",
        help="an ONNX or ORT-format file, a folder of them, or - for standard input",
    )
    parser.add_argument(
        "--runtime",
        metavar="RELEASE",
        help="an ONNX Runtime release, such as 1.16 (default: find those that fit)",
    )
    parser.add_argument("--weights", action="store_true", help="read every weight, for NaN, Inf and float16 overflow")
    parser.add_argument(
        "--ignore", metavar="CODE", action="append", default=[], help="leave out a code; repeat it, or use commas"
    )
    parser.add_argument("--strict", action="store_true", help="exit 1 on warnings too")
    parser.add_argument("-j", "--json", action="store_true", help="print one line of JSON for each model")
    running = parser.add_argument_group("running")
    running.add_argument("--run", action="store_true", help="also run it, in that release or else the installed one")
    input_options.add_arguments(running)
    target_options.add_arguments(parser)
    shape_options.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from onnxtools.worker import head_start

    uses_installed = (args.run or args.provider) and not (args.runtime or args.python)
    with head_start() if uses_installed else nullcontext():
        return _check_all(args)


def _check_all(args: argparse.Namespace) -> int:
    from onnxtools.analysis.checking.checker import check
    from onnxtools.render import check as render
    from onnxtools.render.json_output import document
    from onnxtools.sources.opening import open_source
    from onnxtools.verify.settings import RunOptions

    options = RunOptions(**input_options.keywords(args), **target_options.keywords(args))
    if "-" in (args.inputs or ()):
        if "-" in args.models:
            raise OnnxToolsError("only one input can come from standard input. Give the other as a file.")
        # It is read once, for all the models.
        options["inputs"] = [open_source(name) if name == "-" else name for name in args.inputs]
    ignore = re.findall(r"[^,\s]+", ",".join(args.ignore))
    failing = ("error", "warning") if args.strict else ("error",)
    status, printed = 0, False
    paths = []
    for name in args.models:
        try:
            paths += models_in([name])
        except LoadError as error:
            if args.debug:
                raise
            report_error(error)
            status = 2
    for path in paths:
        try:
            with progress() as update:
                result = check(
                    shape_options.source(args, path),
                    runtime=args.runtime,
                    weights=args.weights,
                    ignore=ignore,
                    run=args.run,
                    dims=args.dims,
                    input_shapes=args.input_shapes,
                    progress=update,
                    **options,
                )
        except LoadError as error:
            if args.debug:
                raise
            report_error(error)
            status = 2
            continue
        warn(result.warnings, path)
        if args.json:
            print_lines([document(render.json_body(result), result.warnings)])
        else:
            if printed:
                print()
            print_lines(render.iter_lines(result))
            printed = True
        if any(finding.severity in failing for finding in result.findings):
            status = max(status, 1)
    return status
