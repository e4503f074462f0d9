"""Pictures of graphs, in Graphviz's and Mermaid's languages."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from onnxtools.analysis.costs.results import ModuleCost
from onnxtools.analysis.inspecting.pictures import Box, Picture
from onnxtools.render.graph_pictures_text import Labels
from onnxtools.render.shares import is_partial

_INK, _FAINT, _LINE, _FOCUS = "#1f2933", "#52606d", "#7b8794", "#d9480f"
_FILLS = {"input": "#d3f9d8", "output": "#d0ebff", "weight": "#f3f0ff", "stub": "#ffffff"}
# The fill of a box by its share of the MACs.
_HEAT = ((0.25, "#ffc078"), (0.05, "#ffe0b2"), (1e-12, "#fff4e6"), (0.0, "#f1f3f5"))
_UNCOUNTED = "#ffc9c9"
_MANY_ARROWS = 200


def effort(picture: Picture) -> str:
    """Graphviz's attributes that cut its search short where many arrows would make it take minutes."""
    return ", nslimit=1, mclimit=0.1, splines=polyline" if len(picture.arrows) > _MANY_ARROWS else ""


def _fills(picture: Picture) -> dict[Box, str]:
    shares = {box: sum(cost.share or 0 for cost in box.costs) for box in picture.boxes}
    # In a module's picture, the heat tells its own parts apart.
    whole = (sum(shares.values()) if picture.title else 0) or 1
    fills = {}
    for box in picture.boxes:
        # Heat would draw the eye to what was counted, which may be the smaller part.
        share = shares[box] / whole if picture.coverage == "all" else 0
        fills[box] = _FILLS.get(box.kind) or next(colour for least, colour in _HEAT if share >= least)
        if any(map(is_partial, box.costs)):
            fills[box] = _UNCOUNTED
    return fills


def nested(
    boxes: Sequence[Box],
    draw: Callable[[Box], str],
    frame: Callable[[Box, int, ModuleCost], tuple[str, str]],
    depth: int = 0,
) -> Iterator[str]:
    """The boxes, inside a frame for each module. `frame` gives the text that opens one and the text that closes it."""
    groups: dict[int, list[Box]] = {}
    for box in boxes:
        if len(box.inside) > depth:
            groups.setdefault(id(box.inside[depth]), []).append(box)
        else:
            yield draw(box)
    for group in groups.values():
        opening, closing = frame(group[0], depth, group[0].inside[depth])
        yield opening
        yield from (f"  {line}" for line in nested(group, draw, frame, depth + 1))
        yield closing


def _dot_text(text: str) -> str:
    """For an HTML-like label. Graphviz expands backslash sequences even there, and XML has no U+FFFE or U+FFFF."""
    text = text.translate({0xFFFE: "\\ufffe", 0xFFFF: "\\uffff"}).replace("\\", "\\\\")
    return "".join(f"&#{ord(c)};" if c in "&<>\"'[]" else c for c in text) or " "


def dot(picture: Picture) -> str:
    labels, fills = Labels(picture), _fills(picture)
    ids = {box: f"n{number}" for number, box in enumerate(picture.boxes)}

    def draw(box: Box) -> str:
        title, *details = map(_dot_text, labels.box(box))
        rows = f"<tr><td><b>{title}</b></td></tr>" + "".join(
            f'<tr><td><font point-size="9" color="{_FAINT}">{line}</font></td></tr>' for line in details
        )
        style = "filled" if box.kind in ("module", "group") else "rounded,filled"
        if box.kind == "stub" and not box.focus:
            style += ",dashed"
        focus = f', color="{_FOCUS}", penwidth=2.5' if box.focus else ""
        label = f'<table border="0" cellspacing="0" cellpadding="1">{rows}</table>'
        return f'{ids[box]} [label=<{label}>, style="{style}", fillcolor="{fills[box]}"{focus}];'

    def frame(first: Box, depth: int, module: ModuleCost) -> tuple[str, str]:
        fill = "#ffffff" if depth % 2 else "#f8f9fa"
        title = _dot_text(labels.module(module))
        return f'subgraph cluster_{ids[first]}_{depth} {{ label=<<b>{title}</b>>; fillcolor="{fill}";', "}"

    lines = [
        'graph [fontname="Helvetica", fontsize=11, labeljust=l, style="rounded,filled", color="#ced4da", '
        f'fontcolor="{_FAINT}", ranksep=0.25, nodesep=0.3, pad=0.2, newrank=true{effort(picture)}];',
        f'node [shape=box, fontname="Helvetica", fontsize=11, fontcolor="{_INK}", color="{_LINE}", '
        'margin="0.12,0.05", height=0.3];',
        f'edge [fontname="Helvetica", fontsize=9, fontcolor="{_FAINT}", color="{_LINE}", arrowsize=0.7];',
        *nested(picture.boxes, draw, frame),
    ]
    for (source, target), values in picture.arrows.items():
        label = "<br/>".join(f" {_dot_text(line)}" for line in labels.arrow(values))
        lines.append(f"{ids[source]} -> {ids[target]} [label=<{label}>];")
    if caption := labels.caption():
        rows = "".join(f'{_dot_text(line)}<br align="left"/>' for line in caption)
        lines.append(f"label=<{rows}>;")
    return "digraph model {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def _mermaid_character(character: str) -> str:
    """Mermaid reads HTML, Markdown and its own syntax in a label, so all but the plainest characters become codes."""
    if character.isalnum() or character in " .,/-+=?":
        return character
    return f"#{ord(character)};"


def _mermaid_text(lines: Sequence[str]) -> str:
    coded = ("".join(map(_mermaid_character, line)) for line in lines)
    return f'"{"<br>".join(coded) or " "}"'


def mermaid(picture: Picture) -> str:
    labels, fills = Labels(picture), _fills(picture)
    ids = {box: f"n{number}" for number, box in enumerate(picture.boxes)}

    def draw(box: Box) -> str:
        left, right = ("([", "])") if box.value else {"node": ("(", ")")}.get(box.kind, ("[", "]"))
        return f"{ids[box]}{left}{_mermaid_text(labels.box(box))}{right}"

    def frame(first: Box, depth: int, module: ModuleCost) -> tuple[str, str]:
        return f"subgraph {ids[first]}_{depth} [{_mermaid_text([labels.module(module)])}]", "end"

    lines = list(nested(picture.boxes, draw, frame))
    for (source, target), values in picture.arrows.items():
        lines.append(f"{ids[source]} -->|{_mermaid_text(labels.arrow(values))}| {ids[target]}")
    for box, name in ids.items():
        stroke = f"{_FOCUS},stroke-width:3px" if box.focus else _LINE
        lines.append(f"style {name} fill:{fills[box]},color:{_INK},stroke:{stroke}")
    if caption := labels.caption():
        lines += f"caption[{_mermaid_text(caption)}]", "style caption fill:none,stroke:none"
    return "flowchart TD\n" + "".join(f"  {line}\n" for line in lines)
