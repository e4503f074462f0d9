"""The text of `diff --layers`: one screen, or everything."""

import itertools
import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from onnxtools.analysis.comparing.results import Culprit, LayerComparison
from onnxtools.render.text import escape, escape_in_json, shape_text, shorten
from onnxtools.render.wrapping import SHORTEST_NAME, middle, screen_width, text_width, wrap
from onnxtools.verify.results import OutputDifference
from onnxtools.wording import counted

_PIPE_WIDTH = 100
_ROWS, _OUTPUTS, _LIST_LINES = 6, 3, 8
_NAME_WIDTH = 40
_NUMBER = re.compile(r"([0-9]+)")
_INDEX = re.compile(r"(?<![0-9])(?:0|[1-9][0-9]{0,8})(?![0-9])")
_SIDES = {"A": "in A alone", "B": "in B alone", "both": "in both models"}


def layer_lines(layers: LayerComparison, *, verbose: bool, one_model: bool = False) -> Iterator[str]:
    if one_model:
        yield from _first_difference_lines(layers, verbose)
        if not layers.compared:
            yield from _note_lines(layers)
            return
    else:
        shapes = [f"{escape(name)} {shape_text(shape)}" for name, shape in layers.inputs.items()]
        sample = f"{escape(layers.sample)}: " if layers.sample else ""
        ran_on = f"ran on {sample}{', '.join(shapes) or 'no inputs'}"
        yield ran_on if verbose else shorten(ran_on, _width())
        yield "outputs:" if layers.outputs else "outputs: none that both have"
        yield from _output_lines(layers.outputs, verbose)
    if layers.first_non_finite is None:
        yield "first NaN or infinity: none"
    else:
        title = f"first NaN or infinity, {_SIDES[layers.non_finite_in or 'B']}: "
        yield title + _end(layers.first_non_finite, _width() - len(title), verbose)
    yield from _culprit_lines(layers, verbose)
    yield from _note_lines(layers)
    yield from _keep_lines(layers, verbose)


def _first_difference_lines(layers: LayerComparison, verbose: bool) -> Iterator[str]:
    if layers.first_difference:
        first, title = layers.culprits[0], "first node that differs: "
        operator = f" ({escape(shorten(first.operator, _NAME_WIDTH))})"
        yield title + _end(first.node, _width() - len(title) - len(operator), verbose) + operator
        yield from _wrapped(first.cause or "", "  ", "  ")


def _note_lines(layers: LayerComparison) -> Iterator[str]:
    for note in layers.notes:
        yield from _wrapped(note, "", "  ")


def names_module(name: str, module: str) -> bool:
    """Whether a name says its module already, however it is punctuated."""
    return "".join(filter(str.isalnum, module)) in "".join(filter(str.isalnum, name))


def _width() -> int:
    return screen_width() or _PIPE_WIDTH


def _wrapped(text: str, first: str, further: str) -> list[str]:
    return wrap(escape(text), _width(), first, further)


def _end(name: str, width: int, verbose: bool) -> str:
    return escape(name) if verbose else middle(escape(name), max(width, SHORTEST_NAME))


def _output_lines(outputs: Sequence[OutputDifference], verbose: bool) -> Iterator[str]:
    worst_first = sorted(outputs, key=lambda output: -math.inf if output.sqnr_db is None else output.sqnr_db)
    shown = worst_first if verbose or len(outputs) <= _OUTPUTS + 1 else worst_first[:_OUTPUTS]
    for output in shown:
        yield from _wrapped(f"{_end(output.name, _NAME_WIDTH, verbose)}: {_closeness(output)}", "  ", "    ")
    if len(shown) < len(outputs):
        yield f"  and {len(outputs) - len(shown):,} more, none worse"


def _closeness(output: OutputDifference) -> str:
    if output.max_abs_error == 0:
        return "equal"
    if output.sqnr_db is None:
        return escape(output.problem or "equal")
    cosine = "no cosine" if output.cosine is None else f"cosine {output.cosine:.6f}"
    return f"{cosine}, SQNR {output.sqnr_db:.1f} dB"


def _culprit_lines(layers: LayerComparison, verbose: bool) -> Iterator[str]:
    compared = f"layers: {layers.compared:,} of A's {counted(layers.values, 'value')} compared"
    if not layers.culprits:
        yield from _wrapped(compared + (", and none adds an error of its own" if layers.compared else ""), "", "  ")
        return
    yield from _wrapped(f"{compared}, as SQNR in dB. Lower is worse.", "", "  ")
    yield from _wrapped("Own is on exact inputs; total adds what is inherited. Repeats show their worst.", "", "  ")
    groups: dict[int, list[Culprit]] = {}
    for position, culprit in enumerate(layers.culprits):
        groups.setdefault(position if verbose else culprit.group, []).append(culprit)
    shown = list(groups.values())[: None if verbose else _ROWS]
    yield f"  {'own':>6}  {'total':>6}  node, and likely cause"
    for group in shown:
        worst = group[0]
        start = f"  {_decibels(worst.own_sqnr_db)}  {_decibels(worst.total_sqnr_db)}  "
        count = f"{len(group)} x " if len(group) > 1 else ""
        operator = f" ({count}{escape(shorten(worst.operator, _NAME_WIDTH))})"
        yield start + _end(_label(group), _width() - len(start) - len(operator), verbose) + operator
        if worst.cause:
            indent = " " * (len(start) + 2)
            yield from _wrapped(worst.cause, indent, indent)
    if rest := list(groups.values())[len(shown) :]:
        nodes = counted(sum(map(len, rest)), "more node")
        yield from _wrapped(f"and {nodes}, at {rest[0][0].own_sqnr_db:.1f} dB or better: see --verbose", "  ", "  ")


def _decibels(ratio: float | None) -> str:
    return f"{'-' if ratio is None else format(ratio, '.1f'):>6}"


def _label(group: Sequence[Culprit]) -> str:
    names = _folded([culprit.node for culprit in group])
    if names_module(group[0].node, group[0].module):
        return names
    return f"{_folded([culprit.module for culprit in group])}: {shorten(names, _NAME_WIDTH)}"


def _folded(names: Sequence[str]) -> str:
    """As in "layer.{0-5}/Add". Names that differ in more than numbers give the first."""
    split = [_NUMBER.split(name) for name in names]
    if any(parts[::2] != split[0][::2] for parts in split):
        return f"{names[0]}, ..."
    columns = (sorted(set(column), key=lambda digits: (len(digits), digits)) for column in zip(*split, strict=True))
    return "".join(column[0] if len(column) == 1 else _ranges(column) for column in columns)


def _ranges(numbers: Sequence[str]) -> str:
    runs = []
    for _, run in itertools.groupby(enumerate(numbers), key=lambda item: int(item[1][-18:]) - item[0]):
        first, *rest = (digits for _, digits in run)
        runs.append(f"{first}-{rest[-1]}" if rest else first)
    return f"{{{','.join(runs)}}}"


def _keep_lines(layers: LayerComparison, verbose: bool) -> Iterator[str]:
    names, outputs = layers.keep_in_float, layers.outputs_if_kept
    if not names:
        return
    title = f"keep in float: {counted(len(names), 'node')}"
    if outputs is None:
        yield from _wrapped(f"{title}, chosen by own errors alone", "", "  ")
    else:
        yield from _wrapped(f"{title}. A trial run with those in float gives:", "", "  ")
        yield from _output_lines(outputs, verbose)
    lines = _list_lines(layers.keep_argument, list(map(_quoted, names)))
    if len(lines) > _LIST_LINES and not verbose:
        lines = _list_lines(layers.keep_argument, list(_iter_loops(names)))
    yield from lines


def _quoted(name: str) -> str:
    return escape_in_json(json.dumps(name, ensure_ascii=False))


def _iter_loops(names: Sequence[str]) -> Iterator[str]:
    """Python expressions for the items of a list. Names that differ in one number share a loop."""
    sizes = Counter(template for name in names for template in _templates(name))
    families: dict[str, dict[int, str]] = {}
    for name in names:
        templates = _templates(name)
        if templates:
            template = max(templates, key=sizes.__getitem__)
            families.setdefault(template, {})[templates[template]] = name
        else:
            yield _quoted(name)
    for template, family in families.items():
        numbers = sorted(family)
        if len(numbers) == 1:
            yield _quoted(family[numbers[0]])
        elif len(numbers) > 2 and numbers[-1] - numbers[0] + 1 == len(numbers):
            start = f"{numbers[0]}, " if numbers[0] else ""
            yield f"*(f{_quoted(template)} for i in range({start}{numbers[-1] + 1}))"
        else:
            yield f"*(f{_quoted(template)} for i in {tuple(numbers)})"


def _templates(name: str) -> dict[str, int]:
    """The name with "{i}" in the place of each of its numbers in turn, and that number."""
    text = name.replace("{", "{{").replace("}", "}}")
    return {f"{text[: found.start()]}{{i}}{text[found.end() :]}": int(found[0]) for found in _INDEX.finditer(text)}


def _list_lines(argument: str, items: Sequence[str]) -> list[str]:
    """An item is never broken, so that the list can be pasted."""
    lines, width = [f"{argument}=["], _width()
    for item in items:
        if text_width(lines[-1] + item) + 2 > width:
            lines.append(" ")
        lines[-1] += f"{item}," if lines[-1].endswith("=[") else f" {item},"
    lines[-1] = lines[-1].removesuffix(",") + "]"
    return lines
