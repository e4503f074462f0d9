"""`onnxtools diff`."""

import argparse

from onnxtools.commands import input_options, shape_options, target_options, verification_options
from onnxtools.commands.console import print_lines, progress, report_error, warn
from onnxtools.commands.percentages import percentage
from onnxtools.errors import OnnxToolsError
from onnxtools.render import json_output

EXAMPLES = (
    "onnxtools diff model.onnx other.onnx",
    "onnxtools diff model.onnx other.onnx --dim N=1 --verbose",
    "onnxtools diff model.onnx model.ort --no-weights --run",
    "onnxtools diff model.onnx other.onnx --layers",
    "onnxtools diff model.onnx --layers",
    "onnxtools diff model.onnx other.onnx --max-error 2% --min-top1 99%",
    "onnxtools diff model.onnx other.onnx --fail-on interface,graph --max-growth 5%",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", metavar="A", help="an ONNX or ORT file; errors are relative to it")
    parser.add_argument("b", metavar="B", nargs="?", help="the file to compare it with (default: A, on the target)")
    parser.add_argument("-v", "--verbose", action="store_true", help="list every difference")
    parser.add_argument("-j", "--json", action="store_true", help="print every difference as JSON")
    parser.add_argument("--no-weights", action="store_true", help="don't read the weights")
    shape_options.add_arguments(parser)
    parser.add_argument("--run", action="store_true", help="also compare the outputs in onnxruntime")
    parser.add_argument(
        "--layers", action="store_true", help="run both, and find the nodes that add error and those to keep in float"
    )
    outputs = parser.add_argument_group("comparing outputs")
    input_options.add_arguments(outputs)
    verification_options.add_tolerance_arguments(outputs)
    target = target_options.add_arguments(parser)
    target.add_argument("--runtime", metavar="RELEASE", help="run B in this release of onnxruntime, such as 1.16")
    gates = parser.add_argument_group("gates", "With any of these, only a gate that fails gives exit 1.")
    gates.add_argument(
        "--fail-on",
        metavar="KIND,...",
        action="append",
        help="the differences that fail: interface, graph, weights, outputs",
    )
    gates.add_argument(
        "--max-growth",
        metavar="PERCENT",
        type=_limits,
        action="extend",
        help="how much size, parameters and macs may grow; or only some, as in size=10%%,macs=0%%",
    )
    gates.add_argument(
        "--max-error", metavar="PERCENT", type=percentage, help="the error that any output may have on any sample"
    )
    gates.add_argument(
        "--min-top1", metavar="PERCENT", type=percentage, help="the share of rows whose largest element must stay"
    )


def run(args: argparse.Namespace) -> int:
    from onnxtools.analysis.comparing.comparison import diff
    from onnxtools.render.diff import diff_lines
    from onnxtools.render.diff_json import diff_json
    from onnxtools.verify.settings import RunOptions

    if args.a == args.b == "-":
        raise OnnxToolsError("only one of the models can come from standard input. Give the other as a file.")
    with progress() as update:
        result = diff(
            shape_options.source(args, args.a),
            args.b,
            dims=args.dims,
            input_shapes=args.input_shapes,
            weights=not args.no_weights,
            run=args.run,
            atol=args.atol,
            rtol=args.rtol,
            progress=update,
            layers=args.layers,
            fail_on=args.fail_on or (),
            max_growth=dict(args.max_growth or ()),
            max_error=args.max_error,
            min_top1=args.min_top1,
            runtime=args.runtime,
            **RunOptions(**input_options.keywords(args), **target_options.keywords(args)),
        )
    warn(result.warnings)
    if args.json:
        print(json_output.document(diff_json(result), result.warnings))
    else:
        print_lines(diff_lines(result, verbose=args.verbose))
    open_gates = [gate for gate in result.gates if gate.status == "not_evaluated"]
    if open_gates and not any(gate.status == "failed" for gate in result.gates):
        for gate in open_gates:
            report_error(f"the gate on {gate.name} could not be evaluated: {gate.reason.rstrip('.')}.")
        return 2
    return 0 if result.passed else 1


def _limits(text: str) -> list[tuple[str, float]]:
    from onnxtools.analysis.comparing.gates import MEASURES

    limits = []
    for item in text.split(","):
        name, _, share = item.rpartition("=")
        names = [name.strip().lower()] if name else MEASURES
        limits += [(name, percentage(share)) for name in names]
    return limits
