"""`onnxtools profile`."""

import argparse

from onnxtools.commands import input_options, shape_options, target_options
from onnxtools.commands.console import OutputName, print_lines, progress, warn
from onnxtools.errors import OnnxToolsError
from onnxtools.formats.loader import as_model
from onnxtools.formats.outputs import OutputFiles, in_folder
from onnxtools.model import Model
from onnxtools.render.json_output import document
from onnxtools.render.tables import Style
from onnxtools.render.text import escape
from onnxtools.sources.source import Source
from onnxtools.verify.settings import RunOptions, read_settings

EXAMPLES = (
    "onnxtools profile model.onnx --dim N=1",
    "onnxtools profile model.onnx other.onnx --dim N=8 --threads 1 --runs 100",
    "onnxtools profile model.ort --provider cpu --html time.html",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an ONNX or ORT-format model, or - for standard input")
    parser.add_argument("other", metavar="OTHER", nargs="?", help="a second model, to compare its speed with the first")
    running = parser.add_argument_group("running")
    input_options.add_arguments(running)
    running.add_argument("--runs", type=int, metavar="N", help="time N runs of each model")
    running.add_argument("--seconds", type=float, metavar="S", help="time each model for S seconds (default: 3)")
    running.add_argument("--threads", type=int, metavar="N", help="threads for each node (default: one for each core)")
    target = target_options.add_arguments(parser)
    target.add_argument(
        "--runtime", metavar="RELEASE", help="an onnxruntime release, such as 1.16 (default: installed)"
    )
    shape_options.add_arguments(parser)
    output = parser.add_argument_group("output")
    output.add_argument("--top", type=int, default=10, metavar="N", help="rows of operators and nodes (default: 10)")
    output.add_argument("--depth", type=int, default=4, metavar="N", help="levels of the module tree (default: 4)")
    output.add_argument("-j", "--json", action="store_true", help="print everything as one JSON document")
    output.add_argument("--html", type=OutputName, metavar="FILE", help="save analyze's report, with the times")


def run(args: argparse.Namespace) -> int:
    from onnxtools.analysis.profiling.profiler import profile_models
    from onnxtools.render.profile import profile_lines
    from onnxtools.render.profile_json import profile_json

    for flag, count in (("--top", args.top), ("--depth", args.depth)):
        if count < 1:
            raise OnnxToolsError(f"{flag} is {count}. Give a whole number of 1 or more.")
    if [args.model, args.other, *(args.inputs or ())].count("-") > 1:
        raise OnnxToolsError("only one input can come from standard input. Give the others as files.")
    models = [as_model(shape_options.source(args, path)) for path in (args.model, args.other) if path is not None]
    with progress() as update:
        settings = read_settings(
            models,
            options=RunOptions(**input_options.keywords(args), **target_options.keywords(args)),
            runtime=args.runtime,
            dims=args.dims,
            input_shapes=args.input_shapes,
            progress=update,
        )
        inputs: list[Model | Source] = [*models, *settings.files]
        page = in_folder(args.html, f"{models[0]._source.stem}.html") if args.html else None
        if page:
            # A name that will be refused is refused before the wait.
            OutputFiles(inputs).claim(page)
        result = profile_models(models, settings, args.runs, args.seconds, args.threads)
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
