"""The tables of `profile`, which fit the terminal, or 100 columns in a pipe."""

import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from onnxtools.analysis.costs.modules import OTHER
from onnxtools.analysis.profiling.results import (
    ModelProfile,
    ModuleTime,
    NodeTime,
    Profile,
    SpeedComparison,
    Time,
    TimeChange,
)
from onnxtools.analysis.summary import add_sizes
from onnxtools.graph.names import node_name
from onnxtools.render.costs import compact, repeated
from onnxtools.render.shares import share_text
from onnxtools.render.tables import Items, Style, tree_lines
from onnxtools.render.text import byte_size, escape, separated, shape_text
from onnxtools.render.wrapping import middle
from onnxtools.runtime.child import CPU
from onnxtools.wording import counted

_WIDTH = 100
_TIME_HEADER = ("ms", "Share", "MACs", "GMAC/s")
_SMALLEST_MODULE = 0.01
_LARGE_PART = 0.1
_LISTED_INPUTS = 8


def profile_lines(profile: Profile, style: Style, top: int, depth: int) -> list[str]:
    style = Style(style.bars, style.colour, style.width or _WIDTH)
    sections: list[Iterable[str]] = [_overview_lines(profile, style)]
    if profile.comparison:
        sections += _comparison_sections(profile, profile.comparison, style, top)
    else:
        (model,) = profile.models
        sections += [_module_lines(model, style, depth), _operator_lines(model, style, top)]
    for label, model in _labelled(profile):
        if not profile.comparison or model is max(profile.models, key=lambda side: side.latency_ms.median):
            sections.append(_node_lines(model, label, style, top))
        if profile.provider != CPU:
            sections.append(_provider_lines(model, label, style, top))
    sections.append(_note_lines(profile, style))
    return separated(sections)


def ms_text(ms: float) -> str:
    """Three digits, or whole milliseconds from 100 on. Nothing is finer than a tenth of a microsecond."""
    for decimals, least in enumerate((99.95, 9.995, 0.9995, 0.01)):
        if abs(ms) >= least:
            return f"{ms:,.{decimals}f}"
    return f"{ms:.4f}" if ms else "0"


def _labelled(profile: Profile) -> list[tuple[str, ModelProfile]]:
    """Each model, with what a heading adds to tell it from the other."""
    return list(zip((" of A", " of B") if profile.comparison else ("",), profile.models, strict=True))


def _rate_text(rate: float | None) -> str:
    if rate is None:
        return ""
    return f"{rate:,.1f}" if rate >= 0.1 else "<0.1"


def _macs_text(macs: int | None) -> str:
    return "unknown" if macs is None else compact(macs)


def _time_cells(row: Time) -> tuple[str, ...]:
    macs = "" if row.macs == 0 else _macs_text(row.macs)
    return ms_text(row.ms), share_text(row.time_share), macs, _rate_text(row.gmacs_per_second)


def _rest_cells(rows: Sequence[Time]) -> tuple[str, ...]:
    macs = add_sizes(*(row.macs for row in rows))
    return _time_cells(Time("", sum(row.time_share for row in rows), sum(row.ms for row in rows), macs, None))


def overview(model: ModelProfile) -> dict[str, str]:
    latency = model.latency_ms
    macs = _macs_text(model.macs)
    if model.macs:
        macs += f", at {_rate_text(model.macs / latency.median / 1e6)} GMAC/s"
    rows = {
        "latency": f"{ms_text(latency.median)} ms, median of {counted(model.runs, 'run')}",
        "p10 to p90": f"{ms_text(latency.p10)} to {ms_text(latency.p90)} ms",
        "first run": f"{ms_text(model.first_run_ms)} ms",
        "create session": f"{ms_text(model.session_ms)} ms",
        "peak memory": "unknown" if model.peak_memory_bytes is None else byte_size(model.peak_memory_bytes),
        "MACs": macs,
        "attributed": f"{model.attributed:.1%} of the time",
    }
    if times := sorted(sample.ms for sample in model.samples):
        median = ms_text(statistics.median(times))
        rows["all samples"] = f"{ms_text(times[0])} to {ms_text(times[-1])} ms, median {median}"
    return rows


def _overview_lines(profile: Profile, style: Style) -> Iterator[str]:
    first = profile.models[0]
    threads = counted(first.threads, "thread") if first.threads else "the default threads"
    yield style.bold("Latency")
    columns = [{"model": escape(model.path), **overview(model)} for model in profile.models]
    rows = [(label, *(column[label] for column in columns)) for label in columns[0]]
    yield from style.table(("", "A", "B"), rows, "<<<") if profile.comparison else style.table((), rows, "<<")
    indent = max(map(len, columns[0]))
    provider = escape(profile.provider) + (" on an emulator" if profile.emulated else "")
    runtime = f"onnxruntime {escape(profile.onnxruntime)}, {provider}, {threads}"
    yield from style.paragraph(runtime, f"  {'runtime':{indent}}  ", " " * (indent + 4))
    if profile.slowest_sample:
        sample = f"{escape(profile.slowest_sample)}, the slowest of {len(first.samples):,}"
        yield from style.paragraph(sample, f"  {'sample':{indent}}  ", " " * (indent + 4))
    same = all(model.input_shapes == first.input_shapes for model in profile.models)
    for label, model in [("", first)] if same else _labelled(profile):
        shapes = [f"{middle(escape(name), 40)} {shape_text(shape)}" for name, shape in model.input_shapes.items()]
        text = ", ".join(shapes[:_LISTED_INPUTS]) or "none"
        if len(shapes) > _LISTED_INPUTS:
            text += f" and {len(shapes) - _LISTED_INPUTS:,} more"
        yield from style.paragraph(text, f"  {'inputs' + label:{indent}}  ", " " * (indent + 4))


def _module_lines(model: ModelProfile, style: Style, depth: int) -> Iterator[str]:
    if not any(cost.module for cost in model.analysis.nodes) or not model.nodes:
        return
    yield style.bold("Time by module")
    yield from style.table(("Module", *_TIME_HEADER), list(_module_rows(model.modules, depth, None)), "<>>>>")


def _module_rows(modules: Sequence[ModuleTime], depth: int, indent: str | None) -> Iterator[tuple[str, ...]]:
    """`indent` is None at the top, which has no lines drawn."""
    timed = [module for module in modules if module.time_share]
    shown = [module for module in timed if module.time_share >= _SMALLEST_MODULE]
    small = [module for module in timed if module.time_share < _SMALLEST_MODULE]
    if indent is not None and all(module.name == OTHER for module in shown):
        return
    if len(small) == 1:
        shown, small = timed, []
    for module in shown:
        branch, trunk = tree_lines(indent, last=module is shown[-1] and not small)
        yield branch + escape(repeated(module.name, module.repeats)), *_time_cells(module)
        if depth > 1:
            yield from _module_rows(module.children, depth - 1, trunk)
    if small:
        branch, _ = tree_lines(indent, last=True)
        yield f"{branch}({len(small):,} more)", *_rest_cells(small)


def _kernels_text(kernels: Mapping[str, int]) -> str:
    return Items(escape(", ".join(f"{count:,} {op_type}" for op_type, count in kernels.items())))


def _operator_lines(model: ModelProfile, style: Style, top: int) -> Iterator[str]:
    rows, rest = [], []
    for position, row in enumerate(model.operators):
        if position < top or row.kind == "unattributed":
            name = row.name if row.kind == "node" else f"{row.name} ({row.kind})"
            ms, *others = _time_cells(row)
            # Its time may be in a kernel that a provider has compiled.
            is_unknown = not row.kernels and model.attributed < 1
            rows.append((escape(name), "" if is_unknown else ms, *others, _kernels_text(row.kernels)))
        else:
            rest.append(row)
    if rest:
        rows.append((f"({len(rest):,} more)", *_rest_cells(rest), ""))
    if rows:
        yield style.bold("Time by operator")
        yield from style.table(("Operator", *_TIME_HEADER, "Ran as"), rows, "<>>>><")


def _ran_as(row: NodeTime) -> str:
    if row.node is None:
        return f"{row.operator} ({row.kind})"
    text = row.kernels[0] if len(row.kernels) == 1 else row.operator
    return f"{text} +{len(row.fused):,}" if row.fused else text


def _node_lines(model: ModelProfile, label: str, style: Style, top: int) -> Iterator[str]:
    shown = model.nodes[:top]
    if not shown:
        return
    yield style.bold(f"Slowest nodes{label}")
    rows = [(escape(row.name), escape(_ran_as(row)), *_time_cells(row)) for row in shown]
    yield from style.table(("Node", "Ran as", *_TIME_HEADER), rows, "<<>>>>")
    if any(row.fused for row in shown):
        yield "  +N: so many more nodes were fused into the same kernel."


def _provider_lines(model: ModelProfile, label: str, style: Style, top: int) -> Iterator[str]:
    rows = []
    for row in model.providers:
        mac_share = "" if row.mac_share is None else share_text(row.mac_share) or "0%"
        time_cells = ms_text(row.ms), share_text(row.time_share)
        rows.append((escape(row.name), f"{len(row.nodes):,}", *time_cells, _macs_text(row.macs), mac_share))
    yield style.bold(f"Providers{label}")
    yield from style.table(("Provider", "Known nodes", "ms", "Share", "MACs", "Share of MACs"), rows, "<>>>>>")
    on_cpu = next((row.nodes for row in model.providers if row.name == CPU), ())
    if not on_cpu:
        return
    operators = Counter(node.op_type for node in on_cpu)
    yield from style.paragraph(f"Fell back to the CPU: {_kernels_text(dict(operators.most_common()))}.")
    macs = {cost.node: cost.macs for cost in model.analysis.nodes}
    largest = sorted(on_cpu, key=lambda node: -(macs[node] or 0))[:top]
    listed = [(escape(node_name(node, "%")), escape(node.op_type), _macs_text(macs[node])) for node in largest]
    yield from style.table(("Node on the CPU", "Operator", "MACs"), listed, "<<>")
    if len(on_cpu) > top:
        yield f"  and {len(on_cpu) - top:,} more; --json lists them"


def verdict(speedup: float, comparison: SpeedComparison) -> str:
    ratio, rounds = comparison.ratio, counted(comparison.rounds, "alternating round")
    if speedup >= 1:
        factor, low, high, claim = speedup, ratio.p10, ratio.p90, "is {:.2f} times as fast as A"
    else:
        factor, low, high, claim = 1 / speedup, 1 / ratio.p90, 1 / ratio.p10, "takes {:.2f} times as long as A"
    text = f"B {claim.format(factor)} (p10 to p90 over {rounds}: {low:.2f} to {high:.2f})."
    return text if comparison.clear else f"No clear difference. {text} Small changes below are noise."


def _comparison_sections(profile: Profile, comparison: SpeedComparison, style: Style, top: int) -> list[list[str]]:
    assert profile.speedup is not None
    sections = [[style.bold(line) for line in style.paragraph(verdict(profile.speedup, comparison), "")]]
    header = ("A ms", "B ms", "B - A")
    if comparison.operators:
        shown, rest = _chosen(comparison.operators, top)
        rows = [(*_change_cells(change), *_kernel_cells(change)) for change in shown]
        rows += [(*cells, "", "") for cells in _rest_of_changes(rest)]
        table = style.table(("Operator", *header, "A ran", "B ran"), rows, "<>>><<")
        sections.append([style.bold("Difference by operator"), *table])
    if all(any(cost.module for cost in model.analysis.nodes) for model in profile.models):
        shown, rest = _chosen(comparison.modules, top)
        rows = [*map(_change_cells, shown), *_rest_of_changes(rest)]
        sections.append([style.bold("Difference by module"), *style.table(("Module", *header), rows, "<>>>")])
    return sections


def _chosen(changes: Sequence[TimeChange], top: int) -> tuple[list[TimeChange], list[TimeChange]]:
    """The largest changes and the rest. A large part that did not change is shown too, since it may be the answer."""
    large = _LARGE_PART * sum(change.a_ms + change.b_ms for change in changes)
    shown = list(changes[:top])
    rest: list[TimeChange] = []
    for change in changes[top:]:
        (shown if change.a_ms + change.b_ms >= large else rest).append(change)
    return shown, rest


def _change_cells(change: TimeChange) -> tuple[str, ...]:
    more = change.b_ms - change.a_ms
    return escape(change.name), ms_text(change.a_ms), ms_text(change.b_ms), ("+" if more > 0 else "") + ms_text(more)


def _kernel_cells(change: TimeChange) -> tuple[str, ...]:
    """Only the number where an operator ran as itself."""
    cells = []
    for kernels in (change.a_kernels, change.b_kernels):
        plain = list(kernels) == [change.name.partition(" (")[0]]
        cells.append(f"{sum(kernels.values()):,}" if plain else _kernels_text(kernels) or "none")
    return tuple(cells)


def _rest_of_changes(changes: Sequence[TimeChange]) -> list[tuple[str, ...]]:
    if not changes:
        return []
    a_ms, b_ms = sum(change.a_ms for change in changes), sum(change.b_ms for change in changes)
    return [_change_cells(TimeChange(f"({len(changes):,} more)", a_ms, b_ms, {}, {}))]


def _note_lines(profile: Profile, style: Style) -> Iterator[str]:
    for label, model in _labelled(profile):
        if model.notes:
            yield style.bold(f"Notes{label.replace('of', 'on')}")
        for note in model.notes:
            yield from style.paragraph(escape(note), "  - ", "    ")
