"""`onnxtools quantize`."""

import argparse

from onnxtools.commands import console, input_options, saving_options, shape_options, target_options
from onnxtools.commands.percentages import percentage
from onnxtools.render.json_output import document

USAGE = "onnxtools quantize MODEL --inputs SAMPLES [--max-error PERCENT] [-o FILE] [OPTIONS]"
EXAMPLES = (
    "onnxtools quantize model.onnx --inputs samples/ --max-error 2% -o small.onnx",
    "onnxtools quantize model.onnx --inputs samples/ --method static --min-top1 99%",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    saving_options.add_arguments(parser)
    saving_options.add_output_argument(parser, "STEM.quantized.onnx")
    group = parser.add_argument_group("quantizing")
    group.add_argument(
        "--method",
        choices=("weights", "dynamic", "static"),
        default="weights",
        help="weights for the smallest file (default), dynamic for speed and memory on a CPU, static for an NPU",
    )
    group.add_argument(
        "--max-error",
        type=percentage,
        default=0.05,
        metavar="PERCENT",
        help="the most error of any output on any sample (default: 5%%)",
    )
    group.add_argument(
        "--min-top1", type=percentage, metavar="PERCENT", help="the least share of rows that keep their best class"
    )
    input_options.add_arguments(parser.add_argument_group("real samples, which are required"))
    shape_options.add_arguments(parser)
    saving_options.add_weight_arguments(parser)
    target = target_options.add_arguments(parser)
    target.add_argument("--runtime", metavar="RELEASE", help="fit the result to this ONNX Runtime, and judge it there")


def run(args: argparse.Namespace) -> int:
    from onnxtools.edit.quantizing import quantize
    from onnxtools.render.quantization import quantization_json, quantization_lines

    model = console.open_model(shape_options.source(args, args.model))
    with console.progress() as progress:
        result = quantize(
            model,
            args.output,
            method=args.method,
            max_error=args.max_error,
            min_top1=args.min_top1,
            runtime=args.runtime,
            dims=args.dims,
            input_shapes=args.input_shapes,
            external_data=args.external_data,
            output_dir=args.output_dir,
            progress=progress,
            **input_options.keywords(args),
            **target_options.keywords(args),
        )
    console.warn(result.warnings, model.path)
    if args.json:
        print(document(quantization_json(result), (*model.warnings, *result.warnings)))
    else:
        console.print_lines(quantization_lines(result))
    return 1 if result.path is None else 0
