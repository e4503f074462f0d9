"""`onnxtools inspect`."""

from __future__ import annotations

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from onnxtools.commands import shape_options
from onnxtools.commands.console import OutputName, note, open_model, print_lines, report_error, warn
from onnxtools.errors import OnnxToolsError, WeightsError
from onnxtools.formats.outputs import OutputFiles, is_stream
from onnxtools.model import Model, Node, Tensor
from onnxtools.render.json_output import document
from onnxtools.render.text import argument_text, escape

if TYPE_CHECKING:
    from onnxtools.analysis.inspecting.inspection import Inspection
    from onnxtools.shapes.results import ModelShapes

EXAMPLES = (
    "onnxtools inspect model.onnx --dim N=1",
    "onnxtools inspect model.onnx Y '*weight*'",
    "onnxtools inspect model.onnx --module features",
    "onnxtools inspect model.onnx --graph model.dot",
    "onnxtools inspect model.onnx --graph head.dot --module head",
    "onnxtools inspect model.onnx Y --graph near.mmd --radius 3",
)
_PICTURE_FORMATS = ("dot", "mmd", "svg", "png")
_DEFAULT_RADIUS = 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an ONNX or ORT-format model, or - for standard input")
    parser.add_argument(
        "names", metavar="NAME", nargs="*", type=argument_text, help="a node, value or initializer, or a glob"
    )
    parser.add_argument("--full", action="store_true", help="print every element of the tensors that match")
    parser.add_argument("--save", type=OutputName, metavar="FILE", help="save the one tensor that matches as .npy")
    parser.add_argument("-j", "--json", action="store_true", help="print one JSON document")
    pictures = parser.add_argument_group("pictures")
    pictures.add_argument(
        "--graph",
        type=OutputName,
        metavar="FILE",
        help="draw the nodes around NAME, or the whole model by module: .dot, .mmd, or with Graphviz .svg and .png",
    )
    pictures.add_argument(
        "--module",
        type=argument_text,
        metavar="PATH",
        help="print or draw how a module's parts connect: a path of `analyze --modules`, or / for the model",
    )
    pictures.add_argument(
        "--radius", type=int, metavar="N", help=f"how many steps from NAME to draw (default: {_DEFAULT_RADIUS})"
    )
    shape_options.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    _check_usage(args)
    model = open_model(shape_options.source(args, args.model))
    if args.graph:
        return _draw(model, args)
    return _print(model, args) if args.module is None else _print_module(model, args)


def _check_usage(args: argparse.Namespace) -> None:
    if (args.full or args.save) and not args.names:
        raise OnnxToolsError("--full and --save need the NAME of a weight or a Constant's value.")
    if (args.full or args.save) and args.graph:
        raise OnnxToolsError("--graph doesn't combine with --full or --save. Run the command twice.")
    if args.radius is not None and (args.radius < 0 or not (args.graph and args.names)):
        raise OnnxToolsError("--radius takes a number of 0 or more, and needs a NAME and --graph FILE.")
    if args.module is not None and args.names:
        raise OnnxToolsError("--module doesn't combine with a NAME. Run the command twice.")
    if args.graph and _picture_format(args.graph) not in _PICTURE_FORMATS:
        raise OnnxToolsError(f"{args.graph}: --graph writes .dot, .mmd, .svg or .png. End the name with one of those.")


def _picture_format(name: str) -> str:
    suffix = Path(name).suffix[1:].lower()
    return suffix or ("dot" if is_stream(name) else "")


def _print(model: Model, args: argparse.Namespace) -> int:
    from onnxtools.analysis.inspecting.inspection import ValueMatch, inspect
    from onnxtools.render.listing import model_lines
    from onnxtools.render.matches import listing_json, match_lines, matches_json

    inspection = inspect(model, names=args.names, dims=args.dims, input_shapes=args.input_shapes)
    _warn(inspection.warnings, model)
    saved = args.save and not inspection.missing
    if saved:
        _save(inspection, args.save)
    if args.json:
        body = matches_json(inspection, full=args.full) if args.names else listing_json(inspection)
        print(document({**body, "files": {"npy": str(args.save)} if saved else {}}, inspection.warnings))
    elif args.names:
        print_lines(line for match in inspection.matches for line in match_lines(match, full=args.full))
        print_lines([f"Saved {escape(str(args.save))}"] if saved else [])
    else:
        print_lines(model_lines(model, inspection.graphs))
    status = _report_missing(inspection.missing, model)
    for match in inspection.matches:
        if isinstance(match, ValueMatch) and match.problem:
            raise WeightsError(match.problem if model.path in match.problem else f"{model.path}: {match.problem}")
    return status


def _save(inspection: Inspection, path: str) -> None:
    from onnxtools.analysis.inspecting.inspection import NodeMatch
    from onnxtools.arrays import standard_dtype
    from onnxtools.graph.constants import constant_tensor
    from onnxtools.render.npy import write_npy

    # A Constant may match twice, as a node and as its output.
    found: dict[object, Tensor | None] = {}
    for match in inspection.matches:
        if isinstance(match, NodeMatch):
            found[match.node] = constant_tensor(match.node)
        else:
            found[match.producer or match.tensor] = match.tensor
    tensors = list(filter(None, found.values()))
    if len(tensors) != 1:
        raise OnnxToolsError(
            f"{inspection.model.path}: --save writes one stored tensor, and the names match {len(tensors) or 'none'}. "
            "Name one initializer or Constant."
        )
    tensor = tensors[0]
    with OutputFiles([inspection.model]) as outputs:
        with open(outputs.stage(path), "wb") as file:
            write_npy(tensor, file)
        outputs.publish()
    if tensor.dtype.kind != "string" and (written := standard_dtype(tensor.dtype).name) != tensor.dtype.name:
        note(f"note: .npy has no {tensor.dtype}, so the same values are saved as {written}.")


def _print_module(model: Model, args: argparse.Namespace) -> int:
    from onnxtools.analysis.inspecting.drawing import children
    from onnxtools.render.outline_text import outline_json, outline_lines
    from onnxtools.render.tables import Style
    from onnxtools.shapes.inference import infer_with_value_dims

    shapes = infer_with_value_dims(model, args.dims, args.input_shapes)
    picture = children(shapes, _module_nodes(shapes, args.module))
    picture.title = args.module.strip("/ ")
    _warn(picture.warnings, model)
    if args.json:
        print(document({"parts": outline_json(picture), "files": {}}, picture.warnings))
    else:
        print_lines(outline_lines(picture, Style.of_stdout()))
    return 0


def _draw(model: Model, args: argparse.Namespace) -> int:
    from onnxtools.analysis.inspecting.drawing import draw
    from onnxtools.render.graph_pictures import dot, mermaid
    from onnxtools.render.graphviz import lay_out
    from onnxtools.render.matches import missing_json
    from onnxtools.shapes.inference import infer_with_value_dims

    radius = _DEFAULT_RADIUS if args.radius is None else args.radius
    shapes = infer_with_value_dims(model, args.dims, args.input_shapes)
    picture, missing = draw(shapes, names=args.names, radius=radius, only=_module_nodes(shapes, args.module))
    picture.title = (args.module or "").strip("/ ")
    _warn(picture.warnings, model)
    if not missing:
        suffix = _picture_format(args.graph)
        text = mermaid(picture) if suffix == "mmd" else dot(picture)
        content = lay_out(text, suffix) if suffix in ("svg", "png") else text.encode("utf-8", "replace")
        with OutputFiles([model]) as outputs:
            outputs.stage(args.graph).write_bytes(content)
            outputs.publish()
    if args.json:
        files = {} if missing else {"graph": str(args.graph)}
        print(document({"missing": missing_json(missing), "files": files}, picture.warnings))
    elif not missing:
        print(f"Saved {escape(str(args.graph))}")
    return _report_missing(missing, model)


def _module_nodes(shapes: ModelShapes, path: str | None) -> set[Node] | None:
    """None for the whole model."""
    from onnxtools.analysis.costs.module_names import module_paths
    from onnxtools.edit.extract.modules import module_nodes

    if path is None or path.strip() == "/":
        return None
    if not any(module_paths(shapes.graph).values()):
        raise OnnxToolsError(
            f"{shapes.model.path}: its nodes name no modules. Leave out --module, or give a node's NAME and --radius."
        )
    return module_nodes(shapes, [path])


def _warn(warnings: Sequence[str], model: Model) -> None:
    warn((each for each in warnings if each not in model.warnings), model.path)


def _report_missing(missing: Mapping[str, Sequence[str]], model: Model) -> int:
    for name, nearest in missing.items():
        hint = f" Nearest names: {', '.join(nearest)}" if nearest else ""
        report_error(f"{model.path}: no node, value or initializer is named {name!r}.{hint}")
    return 1 if missing else 0
