"""`onnxtools describe`."""

import argparse
import os
from collections.abc import Iterator
from contextlib import contextmanager

from onnxtools.analysis.summary import Summary, summarize
from onnxtools.commands import console
from onnxtools.errors import OnnxToolsError
from onnxtools.formats.loader import as_model
from onnxtools.render.json_output import document
from onnxtools.render.summary import summary_json, summary_lines

EXAMPLES = ("onnxtools describe model.onnx", "onnxtools describe .", "onnxtools describe --json model.onnx model.ort")
USAGE = "onnxtools describe [-j] MODEL [MODEL ...]"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "models", metavar="MODEL", nargs="+", help="ONNX or ORT files, folders of them, or - for standard input"
    )
    parser.add_argument("-j", "--json", action="store_true", help="print one line of JSON for each model")


def run(args: argparse.Namespace) -> int:
    as_table = not args.json and any(name != "-" and os.path.isdir(name) for name in args.models)
    errors: list[OnnxToolsError] = []
    paths: list[str] = []
    for name in args.models:
        with _going_on(errors, args.debug):
            paths += console.models_in([name])
    rows, separator = [], list[str]()
    for path in paths:
        with _going_on(errors, args.debug):
            summary = summarize(as_model(path))
            console.warn(summary.warnings, path)
            if args.json:
                print(document(summary_json(summary), summary.warnings))
            elif as_table:
                rows.append(_table_row(summary))
            else:
                console.print_lines([*separator, *summary_lines(summary)])
                separator = [""]
    if rows:
        from onnxtools.render.folder import folder_lines

        console.print_lines(folder_lines(rows))
    return 2 if errors else 0


@contextmanager
def _going_on(errors: list[OnnxToolsError], debug: bool) -> Iterator[None]:
    """Report an error and note it, so that one bad file doesn't hide the others."""
    try:
        yield
    except OnnxToolsError as error:
        if debug:
            raise
        console.report_error(error)
        errors.append(error)


def _table_row(summary: Summary) -> tuple[str, ...]:
    # Variants often differ in operators that only later releases have, which their versions alone don't show.
    from onnxtools.analysis.checking.checker import check
    from onnxtools.render.folder import folder_row

    return folder_row(summary, check(summary.model))
