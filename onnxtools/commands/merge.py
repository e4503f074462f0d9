"""`onnxtools merge`."""

import argparse

from onnxtools.commands import console, pairs, saving_options, target_options, verification_options

USAGE = "onnxtools merge A B [--connect OUT=IN] [-o FILE] [OPTIONS]"
EXAMPLES = (
    "onnxtools merge model.onnx head.onnx -o whole.onnx",
    "onnxtools merge model.onnx head.onnx --connect Y=logits --opset 17 -o whole.onnx",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", metavar="A", help="the model that runs first")
    parser.add_argument("b", metavar="B", help="the model that takes its outputs")
    pairs.add_option(parser, "--connect", "OUT=IN", "may be repeated (default: equal names, or the only pair)")
    saving_options.add_report_arguments(parser)
    saving_options.add_output_argument(parser, "A.B.onnx")
    saving_options.add_version_arguments(parser)
    saving_options.add_weight_arguments(parser)
    verification_options.add_arguments(parser)
    target_options.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from onnxtools.edit.merging import merge

    options = verification_options.keywords(args)
    connect: dict[str, list[str]] = {}
    for source, name in args.connect:
        connect.setdefault(source, []).append(name)
    first, second = console.open_model(args.a), console.open_model(args.b)
    with console.progress() as progress:
        edit = merge(
            first,
            second,
            args.output,
            connect=connect,
            runtime=args.runtime,
            opset=args.opset,
            ir_version=args.ir_version,
            external_data=args.external_data,
            output_dir=args.output_dir,
            verify=not args.no_verify,
            atol=args.atol,
            rtol=args.rtol,
            progress=progress,
            **options,
        )
    return saving_options.report(first, edit, args)
