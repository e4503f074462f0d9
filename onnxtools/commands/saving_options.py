"""What the commands that save a model share: the model, where its weights go, and the report."""

import argparse
from dataclasses import replace

from onnxtools.commands import console
from onnxtools.edit.results import EditResult, StepSummary
from onnxtools.model import Model
from onnxtools.render.edits import edit_json, edit_lines
from onnxtools.render.json_output import document

_MOST_DETAILS = 24


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an ONNX or ORT-format model, or - for standard input")
    add_report_arguments(parser)


def add_report_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-j", "--json", action="store_true", help="print the report as one JSON document")
    parser.add_argument("--output-dir", default=".", metavar="DIR", help="where the result goes without -o")


def add_output_argument(group: argparse._ActionsContainer, default: str) -> None:
    summary = f"where to save (default: {default} in --output-dir)"
    group.add_argument("-o", "--output", metavar="FILE", type=console.OutputName, help=summary)


def add_version_arguments(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("versions")
    summary = "change the least with which this ONNX Runtime runs it, and verify it there"
    group.add_argument("--runtime", metavar="RELEASE", help=summary)
    group.add_argument("--opset", type=int, metavar="N", help="go down as far as 11, or up, with the lowest IR version")
    group.add_argument("--ir-version", type=int, metavar="N", help="set the IR version")
    return group


def add_weight_arguments(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    weights = parser.add_argument_group("weights", "The extension of -o picks the format: .onnx, .ort or a text form.")
    places = weights.add_mutually_exclusive_group()
    places.add_argument("--external-data", action="store_true", default=None, help="put the weights in FILE.data")
    places.add_argument(
        "--inline-data", dest="external_data", action="store_false", default=None, help="put the weights in the model"
    )
    return weights


def report(model: Model, edit: EditResult, args: argparse.Namespace) -> int:
    """Returns the exit code."""
    console.warn(edit.warnings, model.path)
    if args.json:
        print(document({"edit": edit_json(edit)}, (*model.warnings, *edit.warnings)))
    else:
        console.print_lines(edit_lines(replace(edit, steps=tuple(map(_shortened, edit.steps)))))
    return 1 if edit.path is None else 0


def _shortened(step: StepSummary) -> StepSummary:
    left = len(step.details) - _MOST_DETAILS
    if left < 2:
        return step
    return replace(step, details=(*step.details[:_MOST_DETAILS], f"and {left:,} more, which --json lists"))
