"""`onnxtools extract`."""

import argparse

from onnxtools.commands import console, input_options, saving_options, shape_options, verification_options
from onnxtools.render.text import argument_text

EXAMPLES = (
    "onnxtools extract model.onnx --module features --test-data data -o piece.onnx",
    "onnxtools extract model.onnx --from /features/relu/Relu_output_0 --to Y -o tail.onnx",
    "onnxtools extract model.onnx --anonymize -o report.onnx",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    saving_options.add_arguments(parser)
    saving_options.add_output_argument(parser, "STEM.piece.onnx or anonymized.onnx")
    parser.add_argument(
        "--anonymize", action="store_true", help="use random weights and neutral names, and drop all metadata"
    )
    parser.add_argument("--test-data", metavar="DIR", help="save the inputs and outputs of each sample there")
    cut = parser.add_argument_group("the piece", "Each may be repeated. A VALUE may be a glob.")
    for flag, dest, metavar, text in (
        ("--module", "modules", "PATH", "a module as `analyze --modules` names it, such as encoder/layer.2"),
        ("--from", "from_values", "VALUE", "a new input (default: the module's, or the model's)"),
        ("--to", "to_values", "VALUE", "a new output (default: the module's, or the model's)"),
    ):
        cut.add_argument(flag, dest=dest, metavar=metavar, type=argument_text, action="append", default=[], help=text)
    saving_options.add_weight_arguments(parser)
    shape_options.add_arguments(parser)
    verification_options.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from onnxtools.edit.extracting import extract

    verification_options.keywords(args)  # It refuses what --no-verify leaves without effect.
    model = console.open_model(shape_options.source(args, args.model))
    with console.progress() as progress:
        edit = extract(
            model,
            args.output,
            modules=args.modules,
            from_values=args.from_values,
            to_values=args.to_values,
            anonymize=args.anonymize,
            test_data=args.test_data,
            dims=args.dims,
            input_shapes=args.input_shapes,
            external_data=args.external_data,
            output_dir=args.output_dir,
            verify=not args.no_verify,
            atol=args.atol,
            rtol=args.rtol,
            progress=progress,
            **input_options.keywords(args),
        )
    return saving_options.report(model, edit, args)
