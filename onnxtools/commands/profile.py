"""`onnxtools profile`."""

import argparse

from onnxtools.commands import shape_options
from onnxtools.commands.console import OutputName, print_lines, progress, warn
from onnxtools.errors import OnnxToolsError
from onnxtools.formats.loader import load
from onnxtools.formats.outputs import OutputFiles, in_folder
from onnxtools.render.json_output import document
from onnxtools.render.tables import Style
from onnxtools.render.text import escape
from onnxtools.sources.opening import open_source

EXAMPLES = (
    "onnxtools profile model.onnx --dim N=1",
    "onnxtools profile model.onnx other.onnx --dim N=8 --threads 1 --runs 100",
    "onnxtools profile model.ort --provider cpu --html time.html",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an ONNX or ORT-format model, or - for standard input")
    parser.add_argument("other", metavar="OTHER", nargs="?", help="a second model, to compare its speed with the first")
    running = parser.add_argument_group("running")
    running.add_argument("--inputs", metavar="FILE.npz", help="arrays to run on, by input name (default: seeded ones)")
    running.add_argument("--runs", type=int, metavar="N", help="time N runs of each model")
    running.add_argument("--seconds", type=float, metavar="S", help="time each model for S seconds (default: 3)")
    running.add_argument("--threads", type=int, metavar="N", help="threads for each node (default: one for each core)")
    running.add_argument("--provider", metavar="NAME", help="an installed execution provider, such as cuda")
    shape_options.add_arguments(parser)
    output = parser.add_argument_group("output")
    output.add_argument("--top", type=int, default=10, metavar="N", help="rows of operators and nodes (default: 10)")
    output.add_argument("--depth", type=int, default=4, metavar="N", help="levels of the module tree (default: 4)")
    output.add_argument("-j", "--json", action="store_true", help="print everything as one JSON document")
    output.add_argument("--html", type=OutputName, metavar="FILE", help="save analyze's report, with the times")


def run(args: argparse.Namespace) -> int:
    from onnxtools.analysis.profiling.profiler import profile
    from onnxtools.render.profile import profile_lines
    from onnxtools.render.profile_json import profile_json

    for flag, count in (("--top", args.top), ("--depth", args.depth)):
        if count < 1:
            raise OnnxToolsError(f"{flag} is {count}. Give a whole number of 1 or more.")
    if [args.model, args.other, args.inputs].count("-") > 1:
        raise OnnxToolsError("only one input can come from standard input. Give the others as files.")
    model = load(args.model)
    other = None if args.other is None else load(args.other)
    arrays = None if args.inputs is None else open_source(args.inputs)
    inputs = [source for source in (model, other, arrays) if source is not None]
    page = in_folder(args.html, f"{model._source.stem}.html") if args.html else None
    if page:
        # A name that will be refused is refused before the wait.
        OutputFiles(inputs).claim(page)

    with progress() as update:
        result = profile(
            model,
            other,
            inputs=arrays,
            dims=args.dims,
            input_shapes=args.input_shapes,
            runs=args.runs,
            seconds=args.seconds,
            threads=args.threads,
            provider=args.provider,
            progress=update,
        )
    warn(result.warnings)
    if page:
        from onnxtools.render.report import profile_html

        with OutputFiles(inputs) as outputs:
            outputs.write_text(page, profile_html(result))
            outputs.publish()
    if args.json:
        print(document({**profile_json(result), "files": {"html": page} if page else {}}, result.warnings))
        return 0
    print_lines(profile_lines(result, Style.of_stdout(), args.top, args.depth))
    if page:
        print(f"\nSaved {escape(page)}")
    return 0
