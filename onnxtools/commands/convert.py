"""`onnxtools convert`."""

import argparse

from onnxtools.commands import console, edit_options, shape_options
from onnxtools.errors import OnnxToolsError
from onnxtools.render.edits import edit_json, edit_lines
from onnxtools.render.json_output import document

EXAMPLES = (
    "onnxtools convert model.onnx --runtime 1.16 -o old.onnx",
    "onnxtools convert model.onnx --opset 13 --dim N=1 -o fixed.onnx",
    "onnxtools convert model.ort --external-data -o back.onnx",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an ONNX or ORT-format model, or - for standard input")
    parser.add_argument("--json", action="store_true", help="print the report as one JSON document")
    parser.add_argument("--output-dir", default=".", metavar="DIR", help="where the result goes without -o")
    versions = parser.add_argument_group("versions")
    versions.add_argument("--runtime", metavar="RELEASE", help="change the least with which this ONNX Runtime loads it")
    versions.add_argument(
        "--opset", type=int, metavar="N", help="go down as far as 11, or up, with the lowest IR version"
    )
    versions.add_argument("--ir-version", type=int, metavar="N", help="set the IR version")
    weights = parser.add_argument_group("weights", "The extension of -o picks the format: .onnx, .ort or a text form.")
    places = weights.add_mutually_exclusive_group()
    places.add_argument("--external-data", action="store_true", default=None, help="put the weights in FILE.data")
    places.add_argument(
        "--inline-data", dest="external_data", action="store_false", default=None, help="put the weights in the model"
    )
    shape_options.add_arguments(parser)
    edit_options.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from onnxtools.edit.converting import convert

    for name in ("inputs", "atol", "rtol"):
        if args.no_verify and getattr(args, name) is not None:
            raise OnnxToolsError(f"--{name} has no effect with --no-verify. Leave one of them out.")
    model = console.open_model(args.model)
    with console.progress() as progress:
        edit = convert(
            model,
            args.output,
            runtime=args.runtime,
            opset=args.opset,
            ir_version=args.ir_version,
            batch=args.batch,
            dims=args.dims,
            input_shapes=args.input_shapes,
            simplify=args.simplify,
            shape=args.shape,
            external_data=args.external_data,
            output_dir=args.output_dir,
            verify=False if args.no_verify else None,
            inputs=args.inputs,
            atol=args.atol,
            rtol=args.rtol,
            progress=progress,
        )
    console.warn(edit.warnings, model.path)
    if args.json:
        print(document({"edit": edit_json(edit)}, (*model.warnings, *edit.warnings)))
    else:
        console.print_lines(edit_lines(edit))
    return 1 if edit.path is None else 0
