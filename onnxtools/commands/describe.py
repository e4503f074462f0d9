"""`onnxtools describe`."""

import argparse

from onnxtools.analysis.summary import describe
from onnxtools.commands import console
from onnxtools.errors import OnnxToolsError
from onnxtools.render.json_output import document
from onnxtools.render.summary import summary_json, summary_lines

EXAMPLES = ("onnxtools describe model.onnx", "onnxtools describe --json model.onnx model.ort")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("models", metavar="MODEL", nargs="+", help="ONNX or ORT files, or - for standard input")
    parser.add_argument("-j", "--json", action="store_true", help="print one line of JSON for each model")


def run(args: argparse.Namespace) -> int:
    status, separator = 0, list[str]()
    for path in args.models:
        try:
            summary = describe(path)
        except OnnxToolsError as error:
            if args.debug:
                raise
            console.report_error(error)
            status = 2
            continue
        console.warn(summary.warnings, path)
        if args.json:
            print(document(summary_json(summary), summary.warnings))
        else:
            console.print_lines([*separator, *summary_lines(summary)])
            separator = [""]
    return status
