"""`onnxtools dump`."""

import argparse
from collections import Counter

from onnxtools.analysis.selection import OperatorFilter
from onnxtools.commands import console
from onnxtools.model import Model
from onnxtools.render.dump import SECTIONS, dump_json, dump_lines
from onnxtools.render.json_output import document

EXAMPLES = (
    "onnxtools dump model.onnx",
    "onnxtools dump --section operators,io model.onnx",
    "onnxtools dump --section nodes --op Conv model.onnx",
    "onnxtools dump --hash model.onnx",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an ONNX or ORT file, or - for standard input")
    parser.add_argument(
        "--section",
        metavar="NAME,...",
        type=_sections,
        action="extend",
        help=f"print only these sections: {', '.join(SECTIONS)}",
    )
    parser.add_argument(
        "--op",
        metavar="NAME,...",
        type=_names,
        action="extend",
        help="print only the nodes of these operators, and the initializers that they read",
    )
    parser.add_argument("--hash", action="store_true", help="add a hash of each tensor's content, which reads them all")
    parser.add_argument("-j", "--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
    model = console.open_model(args.model)
    nodes, status = model.graph.iter_nodes(), 0
    if args.op:
        wanted = OperatorFilter(args.op)
        model, nodes = wanted.apply(model), filter(wanted.matches, nodes)
        if not model.graph.nodes and not model.functions:
            console.note(f"{args.model} has no {' or '.join(args.op)} node. `--section operators` lists what it has.")
            status = 1
        elif absent := _absent(args.op, model):
            console.warn([f"it has no {' or '.join(absent)} node."], args.model)
    operators, sections = Counter(node.operator for node in nodes), args.section or SECTIONS
    hashes = None
    if args.hash:
        from onnxtools.render.hashes import Hashes

        hashes = Hashes()
    body = dump_json(model, operators, sections, hashes) if args.json else None
    if body is None and status == 0:
        console.print_lines(dump_lines(model, operators, sections, hashes))
    unhashed = hashes.warnings if hashes else []
    console.warn(unhashed, args.model)
    if body is not None:
        print(document(body, [*model.warnings, *unhashed]))
    return status


def _absent(names: list[str], model: Model) -> list[str]:
    examples = {node.operator: node for graph in model.iter_graphs() for node in graph.nodes}.values()
    return [name for name in names if not any(map(OperatorFilter([name]).matches, examples))]


def _names(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",") if name.strip()]
    if not names:
        raise argparse.ArgumentTypeError("give at least one name")
    return names


def _sections(text: str) -> list[str]:
    names = _names(text.lower())
    for name in names:
        if name not in SECTIONS:
            raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(SECTIONS)}")
    return names
