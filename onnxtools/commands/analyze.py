"""`onnxtools analyze`."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnxtools.commands import edit_options, shape_options
from onnxtools.commands.console import open_model, print_lines, warn
from onnxtools.formats.atomic import refuse_overwrite, write_text
from onnxtools.formats.loader import load
from onnxtools.model import Model
from onnxtools.render.json_output import document
from onnxtools.render.text import escape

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
    tables.add_argument("--json", action="store_true", help="print everything as one JSON document")
    files = parser.add_argument_group("files")
    files.add_argument("--node_csv", "--node-csv", action="store_true", help="save every node as <stem>.nodes.csv")
    files.add_argument("--node_json", "--node-json", action="store_true", help="save every node as <stem>.nodes.json")
    files.add_argument("--html", type=Path, metavar="FILE", help="save a report as one self-contained page")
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
    source = open_model(args.model)
    if args.html:
        refuse_overwrite(args.html, [source])
    asked = any((args.all, args.info, args.io, args.op, args.modules, args.depth, args.top))
    saving = args.node_csv or args.node_json or args.html
    args.all |= not (asked or saving or editing)
    if not editing:
        _report(args, [source], args.dims, {}, source.warnings)
        return 0

    from onnxtools.render.edits import edit_json, edit_lines

    edit = edit_options.apply(source, args, args.dims, args.input_shapes)
    warnings = (*source.warnings, *edit.warnings)
    if not args.json:
        print_lines([*edit_lines(edit), *[""] * bool(asked and edit.path)])
    if edit.path is None:
        if args.json:
            print(document({"edit": edit_json(edit)}, warnings))
        return 1
    if asked or saving or args.json:
        _report(args, [source, load(str(edit.path))], edit.free_dims(args.dims), {"edit": edit_json(edit)}, warnings)
    return 0


def _report(
    args: argparse.Namespace, models: list[Model], dims: dict[str, int], extra: dict[str, Any], shown: tuple[str, ...]
) -> None:
    """Analyze the last of `models`. `shown` are the warnings that the user has already seen."""
    from onnxtools.analysis.costs.analysis import analyze

    analysis = analyze(models[-1], dims=dims, input_shapes=args.input_shapes)
    warnings = [each for each in analysis.warnings if each not in shown]
    warn(warnings, analysis.model.path)
    files = dict(_save(args, analysis, models))
    if args.json:
        from onnxtools.render.cost_records import analysis_json

        print(document({**analysis_json(analysis), "files": files, **extra}, (*shown, *warnings)))
        return
    sections = [*_sections(args, analysis), [f"Saved {escape(path)}" for path in files.values()]]
    print_lines([line for section in sections if section for line in ("", *section)][1:])


def _sections(args: argparse.Namespace, analysis: Analysis) -> Iterator[list[str]]:
    from onnxtools.render import costs
    from onnxtools.render.tables import Style

    terminal = sys.stdout.isatty()
    style = Style(terminal, terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb")
    tables = (
        (args.all or args.info, costs.overview_lines(analysis, style)),
        (args.all or args.io, costs.io_lines(analysis, style)),
        (args.all or args.op, costs.operator_lines(analysis, style)),
        (args.modules or args.depth, costs.module_lines(analysis, style, args.depth or _DEFAULT_DEPTH)),
        (args.top, costs.top_lines(analysis, style, args.top)),
    )
    wanted = [list(lines) for asked, lines in tables if asked]
    if wanted:
        yield from (*wanted, list(costs.uncounted_lines(analysis, style)), list(costs.free_dims_lines(analysis)))


def _save(args: argparse.Namespace, analysis: Analysis, models: list[Model]) -> Iterator[tuple[str, str]]:
    stem = "stdin" if analysis.model.path == "-" else Path(analysis.model.path).stem
    folder = args.output_dir or Path()
    wanted = {}
    if args.node_csv or args.node_json:
        from onnxtools.render.cost_records import nodes_csv, nodes_json

        wanted["node_csv"] = folder / f"{stem}.nodes.csv", nodes_csv
        wanted["node_json"] = folder / f"{stem}.nodes.json", nodes_json
    if args.html:
        from onnxtools.render.report import report_html

        wanted["html"] = args.html, report_html
    for option, (path, render) in wanted.items():
        if getattr(args, option):
            write_text(path, render(analysis), inputs=models)
            yield option, str(path)
