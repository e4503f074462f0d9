"""`onnxtools convert`."""

import argparse

from onnxtools.commands import console, edit_options, saving_options, shape_options

EXAMPLES = (
    "onnxtools convert model.onnx --runtime 1.16 -o old.onnx",
    "onnxtools convert model.onnx --opset 13 --dim N=1 -o fixed.onnx",
    "onnxtools convert model.onnx --float16 -o half.onnx",
    "onnxtools convert model.ort --external-data -o back.onnx",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    saving_options.add_arguments(parser)
    versions = parser.add_argument_group("versions")
    versions.add_argument("--runtime", metavar="RELEASE", help="change the least with which this ONNX Runtime loads it")
    versions.add_argument(
        "--opset", type=int, metavar="N", help="go down as far as 11, or up, with the lowest IR version"
    )
    versions.add_argument("--ir-version", type=int, metavar="N", help="set the IR version")
    weights = saving_options.add_weight_arguments(parser)
    weights.add_argument("--float16", action="store_true", help="convert all that fits; inputs and outputs stay")
    shape_options.add_arguments(parser)
    edit_options.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from onnxtools.edit.converting import convert

    edit_options.check_conflicts(args)
    model = console.open_model(args.model)
    with console.progress() as progress:
        edit = convert(
            model,
            args.output,
            runtime=args.runtime,
            opset=args.opset,
            ir_version=args.ir_version,
            float16=args.float16,
            batch=args.batch,
            batch_axes=args.batch_axes,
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
    return saving_options.report(model, edit, args)
