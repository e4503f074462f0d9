"""Pictures of graphs, in Graphviz's and Mermaid's languages."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate

from onnxtools.analysis.costs.results import Coverage
from onnxtools.analysis.inspecting.pictures import Box, Picture
from onnxtools.graph.names import node_name
from onnxtools.model import Tensor, Value
from onnxtools.render.costs import compact, dims_text, module_name, repeated
from onnxtools.render.shares import MARK, NOTES, covered_share, is_partial
from onnxtools.render.text import escape, plural, shape_text, shorten, shorten_start, type_name, type_text
from onnxtools.render.values import tensor_text

_WIDTH, _LISTED, _SHOWN_ELEMENTS = 44, 3, 4
_INK, _FAINT, _LINE, _FOCUS = "#1f2933", "#52606d", "#7b8794", "#d9480f"
_FILLS = {"input": "#d3f9d8", "output": "#d0ebff", "weight": "#f3f0ff", "stub": "#ffffff"}
# The fill of a box by its share of the MACs.
_HEAT = ((0.25, "#ffc078"), (0.05, "#ffe0b2"), (1e-12, "#fff4e6"), (0.0, "#f1f3f5"))
_UNCOUNTED = "#ffc9c9"


def _tail(name: str) -> str:
    return shorten_start(escape(name), _WIDTH)


def _lines(box: Box, coverage: Coverage) -> list[str]:
    if box.value:
        return [_tail(repeated(box.value.name, box.repeats)), shorten(type_text(box.value.type), 2 * _WIDTH)]
    first = box.nodes[0]
    if box.kind == "node":
        name = [_tail(first.name)] if first.name and not box.inside else []
        weights = [_weight(name, tensor) for name, tensor in box.weights.items() if not box.inside]
        title = repeated(shorten(escape(first.op_type), _WIDTH), box.repeats)
        return [title, *name, *_few(weights), *_cost_lines(box, coverage)]
    title = _tail(module_name(box.module)) if box.module else plural(len(box.nodes), "node")
    if box.kind == "group" and not box.inside:
        title += f" from {_tail(node_name(first, '%'))}"
    operators = list(dict.fromkeys(shorten(escape(node.op_type), _WIDTH) for node in box.nodes))
    fitting = max(sum(length <= _WIDTH for length in accumulate(len(name) + 2 for name in operators)), 1)
    if fitting < len(operators):
        operators[fitting:] = ["..."]
    return [title, ", ".join(operators), *_cost_lines(box, coverage)]


def _weight(name: str, tensor: Tensor) -> str:
    """An axis or a scale says more by its value than by its name."""
    if tensor.size <= _SHOWN_ELEMENTS:
        return f"= {shorten(tensor_text(tensor), _WIDTH)}"
    return f"{_tail(name)} {shorten(shape_text(tensor.shape), _WIDTH)}"


def _caption(picture: Picture) -> list[str]:
    lines = list(NOTES[picture.coverage])
    if picture.value_dims:
        lines.append(shorten(f"Value dims: {escape(', '.join(picture.value_dims))}", 4 * _WIDTH))
    if picture.sample_dims:
        lines.append(shorten(f"Shares of MACs are for {dims_text(picture.sample_dims)}", 4 * _WIDTH))
    return lines


def _few(items: list[str]) -> list[str]:
    return items if len(items) <= _LISTED + 1 else [*items[:_LISTED], f"and {len(items) - _LISTED} more"]


def _share(box: Box) -> float:
    return sum(cost.share or 0 for cost in box.costs)


def _cost_lines(box: Box, coverage: Coverage) -> list[str]:
    parts = []
    share = covered_share(_share(box), coverage)
    if any(map(is_partial, box.costs)):
        parts.append(f"MACs unknown {MARK}")
    elif any(cost.macs is None for cost in box.costs):
        parts.append(f"{share} of MACs" if share else "MACs depend on dims")
    elif macs := sum(cost.macs or 0 for cost in box.costs):
        parts.append(f"{compact(macs)} MACs ({share})" if share else f"{compact(macs)} MACs")
    if (parameters := sum(cost.parameters for cost in box.costs)) > 2 * _SHOWN_ELEMENTS:
        parts.append(f"{compact(parameters)} params")
    return [", ".join(parts)] if parts else []


def _shape(value: Value) -> str:
    tensor = value.type is not None and value.type.kind == "tensor"
    return shorten(shape_text(value.type.shape) if value.type and tensor else escape(type_name(value.type)), 2 * _WIDTH)


def _arrow_lines(values: list[Value]) -> list[str]:
    return _few(list(dict.fromkeys(map(_shape, values))))


def _fill(box: Box, coverage: Coverage) -> str:
    if any(map(is_partial, box.costs)):
        return _UNCOUNTED
    # Heat would draw the eye to what was counted, which may be the smaller part.
    share = _share(box) if coverage == "all" else 0
    return _FILLS.get(box.kind) or next(colour for least, colour in _HEAT if share >= least)


def _nested(
    boxes: Sequence[Box], depth: int, draw: Callable[[Box], str], frame: Callable[[Box, int, str], tuple[str, str]]
) -> Iterator[str]:
    """The boxes, inside a frame for each module. `frame` gives the text that opens one and the text that closes it."""
    groups: dict[int, list[Box]] = {}
    for box in boxes:
        if len(box.inside) > depth:
            groups.setdefault(id(box.inside[depth]), []).append(box)
        else:
            yield draw(box)
    for group in groups.values():
        opening, closing = frame(group[0], depth, _tail(module_name(group[0].inside[depth])))
        yield opening
        yield from (f"  {line}" for line in _nested(group, depth + 1, draw, frame))
        yield closing


def _dot_text(text: str) -> str:
    """For an HTML-like label. Graphviz expands backslash sequences even there, and XML has no U+FFFE or U+FFFF."""
    text = text.translate({0xFFFE: "\\ufffe", 0xFFFF: "\\uffff"}).replace("\\", "\\\\")
    return "".join(f"&#{ord(c)};" if c in "&<>\"'[]" else c for c in text) or " "


def dot(picture: Picture) -> str:
    ids = {box: f"n{number}" for number, box in enumerate(picture.boxes)}

    def draw(box: Box) -> str:
        title, *details = map(_dot_text, _lines(box, picture.coverage))
        rows = f"<tr><td><b>{title}</b></td></tr>" + "".join(
            f'<tr><td><font point-size="9" color="{_FAINT}">{line}</font></td></tr>' for line in details
        )
        style = "filled" if box.kind in ("module", "group") else "rounded,filled"
        if box.kind == "stub" and not box.focus:
            style += ",dashed"
        focus = f', color="{_FOCUS}", penwidth=2.5' if box.focus else ""
        label = f'<table border="0" cellspacing="0" cellpadding="1">{rows}</table>'
        return f'{ids[box]} [label=<{label}>, style="{style}", fillcolor="{_fill(box, picture.coverage)}"{focus}];'

    def frame(first: Box, depth: int, title: str) -> tuple[str, str]:
        fill = "#ffffff" if depth % 2 else "#f8f9fa"
        return f'subgraph cluster_{ids[first]}_{depth} {{ label=<<b>{_dot_text(title)}</b>>; fillcolor="{fill}";', "}"

    lines = [
        'graph [fontname="Helvetica", fontsize=11, labeljust=l, style="rounded,filled", color="#ced4da", '
        f'fontcolor="{_FAINT}", ranksep=0.25, nodesep=0.3, pad=0.2, newrank=true];',
        f'node [shape=box, fontname="Helvetica", fontsize=11, fontcolor="{_INK}", color="{_LINE}", '
        'margin="0.12,0.05", height=0.3];',
        f'edge [fontname="Helvetica", fontsize=9, fontcolor="{_FAINT}", color="{_LINE}", arrowsize=0.7];',
        *_nested(picture.boxes, 0, draw, frame),
    ]
    for (source, target), values in picture.arrows.items():
        label = "<br/>".join(f" {_dot_text(line)}" for line in _arrow_lines(values))
        lines.append(f"{ids[source]} -> {ids[target]} [label=<{label}>];")
    if caption := _caption(picture):
        rows = "".join(f'{_dot_text(line)}<br align="left"/>' for line in caption)
        lines.append(f"label=<{rows}>;")
    return "digraph model {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def _mermaid_text(lines: Sequence[str]) -> str:
    """Mermaid reads HTML, Markdown and its own syntax in a label, so all but the plainest characters become codes."""
    coded = ("".join(c if c.isalnum() or c in " .,/-+=?" else f"#{ord(c)};" for c in line) for line in lines)
    return f'"{"<br>".join(coded) or " "}"'


def mermaid(picture: Picture) -> str:
    ids = {box: f"n{number}" for number, box in enumerate(picture.boxes)}

    def draw(box: Box) -> str:
        left, right = ("([", "])") if box.value else {"node": ("(", ")")}.get(box.kind, ("[", "]"))
        return f"{ids[box]}{left}{_mermaid_text(_lines(box, picture.coverage))}{right}"

    def frame(first: Box, depth: int, title: str) -> tuple[str, str]:
        return f"subgraph {ids[first]}_{depth} [{_mermaid_text([title])}]", "end"

    lines = list(_nested(picture.boxes, 0, draw, frame))
    for (source, target), values in picture.arrows.items():
        lines.append(f"{ids[source]} -->|{_mermaid_text(_arrow_lines(values))}| {ids[target]}")
    for box, name in ids.items():
        stroke = f"{_FOCUS},stroke-width:3px" if box.focus else _LINE
        lines.append(f"style {name} fill:{_fill(box, picture.coverage)},color:{_INK},stroke:{stroke}")
    if caption := _caption(picture):
        lines += f"caption[{_mermaid_text(caption)}]", "style caption fill:none,stroke:none"
    return "flowchart TD\n" + "".join(f"  {line}\n" for line in lines)
