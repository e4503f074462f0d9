"""`onnxtools analyze`."""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnxtools.commands import edit_options, input_options, shape_options
from onnxtools.commands.console import OutputName, open_model, print_lines, warn
from onnxtools.formats.loader import load
from onnxtools.formats.outputs import OutputFiles, data_path, in_folder, is_stream
from onnxtools.model import Model
from onnxtools.render.json_output import document
from onnxtools.render.text import escape, separated
from onnxtools.sources.source import Source

if TYPE_CHECKING:
    from onnxtools.analysis.costs.results import Analysis

EXAMPLES = (
    "onnxtools analyze model.onnx",
    "onnxtools analyze model.onnx --dim N=1 --modules --top 5",
    "onnxtools analyze model.onnx --input-shape X=8x3x32x32 --all --node_csv --html report.html",
    "onnxtools analyze model.onnx --dim N=1 --shape -o shaped.onnx",
)
_DEFAULT_DEPTH = 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an ONNX or ORT-format model, or - for standard input")
    tables = parser.add_argument_group("tables")
    tables.add_argument("--all", action="store_true", help="--info, --io and --op (the default)")
    tables.add_argument("--info", action="store_true", help="versions, MACs, parameters and memory")
    tables.add_argument("--io", action="store_true", help="inputs and outputs")
    tables.add_argument("--op", action="store_true", help="count, MACs and parameters by operator")
    tables.add_argument("--modules", action="store_true", help="MACs and parameters by module, as a tree")
    tables.add_argument("--depth", type=_positive, metavar="N", help=f"levels of that tree (default: {_DEFAULT_DEPTH})")
    tables.add_argument("--top", type=_positive, metavar="N", help="the N costliest nodes")
    tables.add_argument(
        "--context", type=_positive, metavar="N", help="for a decoder with a cache: memory and MACs at N tokens"
    )
    tables.add_argument("--formulas", action="store_true", help="with free dims: a formula in each row, not a number")
    tables.add_argument("-j", "--json", action="store_true", help="print everything as one JSON document")
    files = parser.add_argument_group("files")
    files.add_argument("--node_csv", "--node-csv", action="store_true", help="save every node as <stem>.nodes.csv")
    files.add_argument("--node_json", "--node-json", action="store_true", help="save every node as <stem>.nodes.json")
    files.add_argument("--html", type=OutputName, metavar="FILE", help="save a report as one self-contained page")
    files.add_argument(
        "--output-dir",
        "--output_dir",
        type=Path,
        metavar="DIR",
        help="where files that are named after the model go (default: the current folder)",
    )
    shape_options.add_arguments(parser)
    edit_options.add_arguments(parser)


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def run(args: argparse.Namespace) -> int:
    editing = edit_options.wanted(args)
    model = open_model(shape_options.source(args, args.model))
    tables = any((args.all, args.info, args.io, args.op, args.modules, args.depth, args.top, args.context))
    saving = args.node_csv or args.node_json or args.html
    if not tables and (args.formulas or not (saving or editing)):
        args.all = tables = True
    if not editing:
        _report_original(args, model)
        return 0

    from onnxtools.analysis.analyzer import analyze
    from onnxtools.inputs.samples import read_samples
    from onnxtools.render.edits import edit_json, edit_lines

    samples = read_samples([model], input_options.keywords(args), args.dims, args.input_shapes)
    inputs: list[Model | Source] = [model, *samples.files]
    _check_files(args, model, inputs)
    if args.context:
        # A model that --context refuses must be refused before the edit is saved.
        analyze(model, context=args.context)
    edit = edit_options.apply(model, args)
    warnings = (*model.warnings, *edit.warnings)
    if not args.json:
        print_lines(edit_lines(edit))
    if edit._saved is None:
        if args.json:
            print(document({"edit": edit_json(edit)}, warnings))
        return 1
    if tables and not args.json:
        print()
    if tables or saving or args.json:
        saved = load(edit._saved)
        analysis = analyze(saved, dims=edit.free_dims(args.dims), input_shapes=args.input_shapes, context=args.context)
        _report(args, analysis, [*inputs, saved], {"edit": edit_json(edit)}, warnings)
    return 0


def _report_original(args: argparse.Namespace, model: Model) -> None:
    from onnxtools.analysis.analyzer import analyze
    from onnxtools.inputs.samples import read_samples

    options = input_options.keywords(args)
    samples = read_samples([model], options, args.dims, args.input_shapes)
    analysis = analyze(model, dims=args.dims, input_shapes=args.input_shapes, context=args.context, **options)
    _report(args, analysis, [model, *samples.files], {}, model.warnings)


def _check_files(args: argparse.Namespace, model: Model, inputs: Sequence[Model | Source]) -> None:
    """The edit is saved first, so a name that would be refused after it has to be refused now."""
    outputs = OutputFiles(inputs)
    if args.output and in_folder(args.output, "model") == args.output:
        outputs.claim(args.output, "model")
        if model.external_files and not is_stream(args.output):
            outputs.claim(data_path(args.output), "weights")
    if args.html:
        outputs.claim(in_folder(args.html, f"{model._source.stem}.html"))


def _report(
    args: argparse.Namespace,
    analysis: Analysis,
    inputs: Sequence[Model | Source],
    extra: dict[str, Any],
    shown: tuple[str, ...],
) -> None:
    """`shown` are the warnings that the user has already seen."""
    warnings = [each for each in analysis.warnings if each not in shown]
    warn(warnings, analysis.model.path)
    files = {}
    with OutputFiles(inputs) as outputs:
        for option, name, text in _iter_files(args, analysis):
            outputs.write_text(name, text)
            files[option] = name
        outputs.publish()
    if args.json:
        from onnxtools.render.cost_records import analysis_json

        print(document({**analysis_json(analysis), "files": files, **extra}, (*shown, *warnings)))
        return
    sections = [*_sections(args, analysis), [f"Saved {escape(path)}" for path in files.values()]]
    print_lines(separated(sections))


def _sections(args: argparse.Namespace, analysis: Analysis) -> Iterator[list[str]]:
    from onnxtools.render.cost_notes import note_sections
    from onnxtools.render.cost_tables import CostTables
    from onnxtools.render.tables import Style

    style = Style.of_stdout()
    tables = CostTables(analysis, style, formulas=args.formulas)
    offered = (
        (args.all or args.info, tables.overview()),
        (args.all or args.io, tables.inputs_and_outputs()),
        (args.all or args.op, tables.operators()),
        (args.modules or args.depth, tables.modules(args.depth or _DEFAULT_DEPTH)),
        (args.top, tables.top(args.top)),
    )
    wanted = [list(lines) for asked, lines in offered if asked]
    if wanted:
        yield from wanted
        yield from note_sections(analysis, style, formulas=args.formulas)
    yield list(tables.decoder())


def _iter_files(args: argparse.Namespace, analysis: Analysis) -> Iterator[tuple[str, str, str]]:
    """The option, the name and the text of each file to save."""
    from onnxtools.render.cost_records import nodes_csv, nodes_json

    stem = analysis.model._source.stem
    folder = args.output_dir or Path()
    if args.node_csv:
        yield "node_csv", str(folder / f"{stem}.nodes.csv"), nodes_csv(analysis)
    if args.node_json:
        yield "node_json", str(folder / f"{stem}.nodes.json"), nodes_json(analysis)
    if args.html:
        from onnxtools.render.report import report_html

        name = in_folder(args.html, f"{stem}.html")
        yield "html", name, report_html(analysis)
