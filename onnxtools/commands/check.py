"""`onnxtools check`."""

import argparse

from onnxtools.commands.console import print_lines, progress, report_error, warn
from onnxtools.errors import LoadError

EXAMPLES = (
    "onnxtools check model.onnx",
    "onnxtools check model.onnx model.ort --runtime 1.16",
    "onnxtools check model.onnx --weights --strict --ignore float16-overflow --json",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "models", metavar="MODEL", nargs="+", help="an ONNX or ORT-format file, or - for standard input"
    )
    parser.add_argument(
        "--runtime",
        metavar="RELEASE",
        help="an ONNX Runtime release, such as 1.16 (default: find the oldest that fits)",
    )
    parser.add_argument("--weights", action="store_true", help="read every weight, for NaN, Inf and float16 overflow")
    parser.add_argument(
        "--ignore", metavar="CODE", action="append", default=[], help="leave out a code; repeat it, or use commas"
    )
    parser.add_argument("--strict", action="store_true", help="exit 1 on warnings too")
    parser.add_argument("--json", action="store_true", help="print one line of JSON for each model")


def run(args: argparse.Namespace) -> int:
    from onnxtools.analysis.checking.verdict import check
    from onnxtools.render import check as render
    from onnxtools.render.json_output import document

    ignore = [code.strip() for codes in args.ignore for code in codes.split(",")]
    failing = ("error", "warning") if args.strict else ("error",)
    status, printed = 0, False
    for path in args.models:
        try:
            with progress() as update:
                result = check(path, runtime=args.runtime, weights=args.weights, ignore=ignore, progress=update)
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
            print_lines([*[""] * printed, *render.iter_lines(result)])
            printed = True
        if any(finding.severity in failing for finding in result.findings):
            status = max(status, 1)
    return status
