"""The text of `diff`: a summary that fits a screen, or everything."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from onnxtools.analysis.comparing.contents import is_setting
from onnxtools.analysis.comparing.gates import error_text
from onnxtools.analysis.comparing.results import (
    Accuracy,
    Change,
    Gate,
    ModelDiff,
    NodeChange,
    NodeRef,
    Setting,
    WeightChange,
    WeightComparison,
    WeightRef,
)
from onnxtools.model import Attribute, Tensor, Value
from onnxtools.render.costs import macs_text
from onnxtools.render.edits import verification_lines
from onnxtools.render.layers import layer_lines, names_module
from onnxtools.render.tables import Style, table_lines
from onnxtools.render.text import byte_size, escape, shape_text, shorten, shorten_start, type_text
from onnxtools.render.values import attribute_text, tensor_text
from onnxtools.render.wrapping import screen_width, text_width, wrap
from onnxtools.wording import counted

_Item = TypeVar("_Item")
_ROWS = 5
_LINE_WIDTH, _NAME_WIDTH, _MODULE_WIDTH, _VALUE_WIDTH = 100, 56, 38, 44


def diff_lines(result: ModelDiff, *, verbose: bool) -> Iterator[str]:
    return _Report(result, verbose).lines()


class _Report:
    def __init__(self, result: ModelDiff, verbose: bool) -> None:
        self._result, self._verbose = result, verbose
        self._left_out = False

    def lines(self) -> Iterator[str]:
        result = self._result
        places = [f", in {place}" for place in result.ran_in] if result.ran_in else ["", ""]
        for side, path, place in zip("AB", result.paths, places, strict=True):
            yield escape(f"{side}: {path}{place}")
        if not result.one_model and (self._verbose or not result.layers):
            yield from _fitted(self._differences())
        if result.verification:
            yield from _fitted(verification_lines(result.verification))
        if result.accuracy:
            yield from _fitted(self._accuracy(result.accuracy))
        if result.layers:
            yield from layer_lines(result.layers, verbose=self._verbose, one_model=result.one_model)
        if not result.one_model and (not result.layers or result.equivalent):
            yield from _fitted([_verdict(result) + (" --verbose lists everything." if self._left_out else "")])
        # For one model, that gate alone would only repeat the verification.
        if not result.one_model or [gate.name for gate in result.gates] != ["outputs"]:
            yield from _gate_lines(result.gates)

    def _accuracy(self, accuracy: Accuracy) -> Iterator[str]:
        title = f"accuracy on {counted(accuracy.samples, 'sample') if accuracy.samples else 'generated inputs'}:"
        yield escape(f"{title} {accuracy.failure or accuracy.problem or ''}".rstrip())
        shown, rest = self._first(accuracy.outputs)
        rows = []
        for output in shown:
            # Rounded down, so that only all rows make 100%.
            top1 = "-" if output.top1 is None else f"{math.floor(round(output.top1 * 1000, 6)) / 10:g}%"
            rows.append((error_text(output.error), top1, self._name(output.name), escape(output.worst_sample or "")))
        if rows:
            yield from table_lines(
                ("error", "top-1", "output", "worst sample" if accuracy.samples else ""), rows, ">><"
            )
        others = {"changed": accuracy.others_changed, "added": accuracy.added, "removed": accuracy.removed}
        yield from (f"  {line}" for line in rest)
        yield from self._indented([f"{self._name(name)}: {what}" for what, names in others.items() for name in names])

    def _differences(self) -> Iterator[str]:
        result = self._result
        yield from table_lines(("", "A", "B", "change"), self._totals(), "<>>>")
        yield from self._section("properties", [self._change(each) for each in result.properties])
        yield from self._section("inputs", [_port(*pair) for pair in result.inputs])
        yield from self._section("outputs", [_port(*pair) for pair in result.outputs])
        if result.operators:
            counts = [f"{escape(name)} {a:,} -> {b:,}" for name, (a, b) in result.operators.items()]
            yield from self._listing("operators:", counts)
        yield from self._nodes()
        yield from self._renames()
        yield from self._weights(result.weights) if result.weights else ["weights: skipped"]

    def _first(self, items: Sequence[_Item], count: int = _ROWS) -> tuple[Sequence[_Item], list[str]]:
        """What to show of a list, and a note of the rest."""
        if self._verbose or len(items) <= count + 1:
            return items, []
        self._left_out = True
        return items[:count], [f"and {len(items) - count:,} more"]

    def _indented(self, lines: Sequence[str]) -> Iterator[str]:
        shown, rest = self._first(lines)
        return (f"  {line}" for line in (*shown, *rest))

    def _section(self, title: str, lines: Sequence[str]) -> Iterator[str]:
        if lines:
            yield f"{title}:"
            yield from self._indented(lines)

    def _listing(self, title: str, items: Sequence[str], count: int = _ROWS) -> Iterator[str]:
        shown, rest = self._first(items, count)
        line, width = title, screen_width() or _LINE_WIDTH
        for item in [f"{each}," for each in (*shown, *rest)]:
            if len(line) + len(item) >= width and line != title:
                yield line
                line = "   "
            line += f" {item}"
        yield line.removesuffix(",")

    def _cut(self, text: str, width: int) -> str:
        self._left_out |= not self._verbose and len(text) > width
        return escape(text if self._verbose else shorten(text, width))

    def _name(self, name: str) -> str:
        return escape(name if self._verbose else shorten_start(name, _NAME_WIDTH))

    def _totals(self) -> list[tuple[str, ...]]:
        result = self._result
        a, b = result.totals
        counts = {"nodes": result.node_counts, "parameters": (a.parameters, b.parameters)}
        sizes = {"weight bytes": (a.weight_bytes, b.weight_bytes), "file size": result.file_bytes}
        rows = [(title, f"{old:,}", f"{new:,}", _growth(old, new)) for title, (old, new) in counts.items()]
        rows += [(title, _size(old), _size(new), _growth(old, new)) for title, (old, new) in sizes.items()]
        left, right = macs_text(a), macs_text(b)
        if a.macs_formula and a.macs_formula == b.macs_formula and len(left) > _VALUE_WIDTH // 2:
            return [*rows, ("MACs", left if self._verbose else "needs --dim", "the same", "")]
        cells = (text if self._verbose or len(text) <= _VALUE_WIDTH else "needs --dim" for text in (left, right))
        return [*rows, ("MACs", *cells, _growth(a.macs, b.macs))]

    def _change(self, change: Change) -> str:
        texts = [_setting(change.a), _setting(change.b)]
        if isinstance(change.a, Tensor) and isinstance(change.b, Tensor) and change.a.shape == change.b.shape:
            texts = [tensor_text(change.a), tensor_text(change.b)]
        shared = next((at for at, (a, b) in enumerate(zip(*texts, strict=False)) if a != b), min(map(len, texts)))
        if not self._verbose and shared > _VALUE_WIDTH // 2 and max(map(len, texts)) > _VALUE_WIDTH:
            texts = ["..." + text[shared - _VALUE_WIDTH // 4 :] for text in texts]  # Keep the difference in view.
        old, new = (self._cut(text, _VALUE_WIDTH) for text in texts)
        if isinstance(change.a, Tensor) and isinstance(change.b, Tensor) and change.a.dtype != change.b.dtype:
            old, new = f"{change.a.dtype} {old}", f"{change.b.dtype} {new}"
        return f"{escape(change.what)}: {old} -> {new}"

    def _node(self, node: NodeRef) -> str:
        place = f", in {self._name(node.graph)}" if node.graph else ""
        return f"{self._name(node.name)} ({escape(node.operator)}{place})"

    def _changed_node(self, node: NodeChange) -> str:
        shown, rest = self._first(node.changes, 1)
        renamed = f", now {self._name(node.b.name)}" if self._verbose and node.a.name != node.b.name else ""
        return f"~ {self._node(node.a)}{renamed}: {'; '.join((*map(self._change, shown), *rest))}"

    def _nodes(self) -> Iterator[str]:
        nodes = self._result.nodes
        yield f"nodes: {_tally(nodes.unchanged, changed=nodes.changed, added=nodes.added, removed=nodes.removed)}"
        yield from self._indented([escape(f"{count:,} {a} became {b}") for (a, b), count in nodes.replaced.items()])
        listed = [each for each in nodes.changed if self._verbose or each.a.operator == each.b.operator]
        self._left_out |= len(listed) < len(nodes.changed)
        shown, rest = self._first(listed, 3)
        yield from (f"  {line}" for line in (*map(self._changed_node, shown), *rest))
        for sign, group in (("+", nodes.added), ("-", nodes.removed)):
            if self._verbose or len(group) <= 3:
                yield from (f"  {sign} {self._node(node)}" for node in group)
            else:
                self._left_out = True
                counts = Counter(node.operator for node in group).most_common()
                yield from self._listing(f"  {sign}", [f"{count:,} {escape(operator)}" for operator, count in counts])

    def _renames(self) -> Iterator[str]:
        renamed = self._result.renamed
        if renamed:
            kinds = Counter(rename.kind for rename in renamed)
            yield "renamed: " + ", ".join(counted(count, kind) for kind, count in kinds.items())
            if self._verbose or len(renamed) <= 3:
                for rename in renamed:
                    yield escape(f"  {rename.kind} {rename.a or '(no name)'} -> {rename.b or '(no name)'}")
            else:
                self._left_out = True

    def _weights(self, weights: WeightComparison) -> Iterator[str]:
        groups = {"added": weights.added, "removed": weights.removed, "unreadable": weights.unread}
        yield f"weights: {_tally(weights.unchanged, changed=weights.changed, **groups)}"
        pairs = weights.changed + weights.unread
        forms = Counter((each.a.type, each.b.type) for each in pairs if each.a.type != each.b.type)
        yield from self._indented([f"{count:,} {a} became {b}" for (a, b), count in forms.most_common()])
        if weights.changed:
            shown, rest = self._first(weights.changed)
            yield from self._weight_table(shown)
            yield from (f"  {line}" for line in rest)
        for sign, group in (("+", weights.added), ("-", weights.removed)):
            listed, rest = self._first(group, 1)
            yield from (" ".join((f"  {sign}", self._weight(each), *rest)) for each in listed)
        if self._verbose:
            yield from (f"  ? {self._weight(each.a)}" for each in weights.unread)

    def _weight(self, weight: WeightRef) -> str:
        return f"{self._weight_name(weight)} {weight.type} {shape_text(weight.shape)}"

    def _weight_name(self, weight: WeightRef) -> str:
        """With its module, unless the name has that in it."""
        if names_module(weight.name, weight.module):
            return self._name(weight.name)
        if self._verbose:
            return escape(f"{weight.module}: {weight.name}")
        module = shorten_start(weight.module, _MODULE_WIDTH)
        return escape(f"{module}: {shorten_start(weight.name, _NAME_WIDTH - len(module) - 2)}")

    def _weight_table(self, changes: Sequence[WeightChange]) -> Iterable[str]:
        """On a narrow terminal, the shapes give way before the names do."""
        header, width = ("relative error", "largest error", "weight"), screen_width()
        rows = [self._weight_row(change, with_shape=True) for change in changes]
        whole = list(Style(width=None).table(header, rows, ">>"))
        if self._verbose or width is None or max(map(text_width, whole)) <= width:
            return whole
        return table_lines(header, [self._weight_row(change, with_shape=False) for change in changes], ">>")

    def _weight_row(self, change: WeightChange, *, with_shape: bool) -> tuple[str, str, str]:
        a, b = change.a, change.b
        text = self._weight_name(a)
        if with_shape or a.shape != b.shape:
            text += f" {shape_text(a.shape)}"
        if self._verbose:
            text = self._weight(a) + (f" -> {self._weight(b)}" if a != b else "")
        elif change.max_abs_error is None and a.shape != b.shape:
            text += f" -> {shape_text(b.shape)}"
        if change.note and (self._verbose or change.max_abs_error is None):
            text += f": {self._cut(change.note, _NAME_WIDTH)}"
        return _error(change.relative_error), _error(change.max_abs_error), text


def _fitted(lines: Iterable[str]) -> Iterator[str]:
    """On a terminal, a line that is too long goes on below, further in."""
    width = screen_width()
    for line in lines:
        text = line.lstrip(" ")
        indent = line.removesuffix(text)
        yield from wrap(text, width, indent, indent + "    ")


def _gate_lines(gates: Sequence[Gate]) -> Iterator[str]:
    if gates:
        yield "gates:"
        rows = [(gate.name, gate.status.replace("_", " "), escape(gate.reason)) for gate in gates]
        yield from table_lines((), rows, "<<")


def _error(error: float | None) -> str:
    return "-" if error is None else f"{error:.3g}"


def _verdict(result: ModelDiff) -> str:
    if not all(result.file_bytes):
        return f"The model was {'removed' if result.file_bytes[0] else 'added'}."
    if not result.equivalent:
        return "The models differ."
    verdict = "The models are the same" if result.identical else "The models differ only in names, metadata or format"
    if result.weights is None:
        return f"{verdict}, but their weights were not compared."
    if result.weights.unread:
        return f"{verdict}, but {counted(len(result.weights.unread), 'weight')} could not be read."
    return f"{verdict}."


def _tally(unchanged: int, **groups: Sequence[object]) -> str:
    counts = [f"{len(group):,} {name}" for name, group in groups.items() if group]
    return ", ".join([f"{unchanged:,} unchanged", *counts])


def _size(count: int | None) -> str:
    return "unknown" if count is None else byte_size(count)


def _growth(old: int | None, new: int | None) -> str:
    if old is None or new is None or old == new:
        return ""
    return f"{(new - old) / old:+.1%}" if abs(new - old) < 1000 * old <= 10**6 * abs(new - old) else f"{new - old:+,}"


def _port(old: Value | None, new: Value | None) -> str:
    left, right = (each and f"{escape(each.name)} {type_text(each.type)}" for each in (old, new))
    if old and new:
        return f"~ {left} -> {right}"
    return f"- {left}" if old else f"+ {right}"


def _setting(setting: Setting) -> str:
    if isinstance(setting, Tensor):
        return tensor_text(setting) if is_setting(setting) else f"shape {shape_text(setting.shape)}"
    if isinstance(setting, Attribute):
        return attribute_text(setting)
    return "(none)" if setting is None else str(setting) or '""'
