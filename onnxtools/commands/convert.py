"""`onnxtools convert`."""

import argparse

from onnxtools.commands import (
    console,
    edit_options,
    pairs,
    saving_options,
    shape_options,
    target_options,
    verification_options,
)
from onnxtools.render.text import argument_text

USAGE = "onnxtools convert MODEL [-o FILE] [OPTIONS]"
EXAMPLES = (
    "onnxtools convert model.onnx --opset 13 --dim N=1 -o fixed.onnx",
    "onnxtools convert model.onnx --runtime 1.16 -o old.onnx",
    "onnxtools convert model.onnx --float16 -o half.onnx",
    "onnxtools convert model.onnx --rename X=image --channels-last X -o nhwc.onnx",
    "onnxtools convert model.ort --external-data -o back.onnx",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    saving_options.add_arguments(parser)
    saving_options.add_output_argument(parser, "STEM.EDITS.onnx")
    saving_options.add_version_arguments(parser)
    weights = saving_options.add_weight_arguments(parser)
    weights.add_argument("--float16", action="store_true", help="convert all that is safe; inputs and outputs stay")
    weights.add_argument("--float32", action="store_true", help="undo float16 and bfloat16, and drop their casts")
    shape_options.add_arguments(parser, frees=True)
    edit_options.add_edit_arguments(parser.add_argument_group("the graph"))
    _add_interface_arguments(parser.add_argument_group("inputs and outputs", "Each may be repeated."))
    verification_options.add_arguments(parser)
    target_options.add_arguments(parser)


def _add_interface_arguments(group: argparse._ArgumentGroup) -> None:
    pairs.add_option(group, "--rename", "OLD=NEW", "rename an input, an output, another value or a dim")
    pairs.add_option(group, "--input-type", "NAME=TYPE", "change an input's type; int64=int32 changes all of a type")
    pairs.add_option(group, "--output-type", "NAME=TYPE", "the same for outputs")
    group.add_argument(
        "--channels-last",
        metavar="NAME",
        type=lambda text: [name.strip() for name in argument_text(text).split(",")],
        action="extend",
        help="make that input or output NHWC",
    )
    pairs.add_option(group, "--metadata", "KEY=VALUE", "set an entry; no value removes it", type=pairs.whole_value)


def run(args: argparse.Namespace) -> int:
    from onnxtools.edit.converting import convert

    edit_options.check_conflicts(args)
    options = verification_options.keywords(args)
    model = console.open_model(shape_options.source(args, args.model))
    with console.progress() as progress:
        edit = convert(
            model,
            args.output,
            runtime=args.runtime,
            opset=args.opset,
            ir_version=args.ir_version,
            float16=args.float16,
            float32=args.float32,
            batch=args.batch,
            batch_axes=args.batch_axes,
            dims=args.dims,
            input_shapes=args.input_shapes,
            simplify=args.simplify,
            shape=args.shape,
            rename=pairs.as_mapping("--rename", args.rename),
            input_types=pairs.as_mapping("--input-type", args.input_type),
            output_types=pairs.as_mapping("--output-type", args.output_type),
            channels_last=args.channels_last,
            metadata=pairs.as_mapping("--metadata", args.metadata),
            external_data=args.external_data,
            output_dir=args.output_dir,
            verify=False if args.no_verify else None,
            atol=args.atol,
            rtol=args.rtol,
            progress=progress,
            **options,
        )
    return saving_options.report(model, edit, args)
