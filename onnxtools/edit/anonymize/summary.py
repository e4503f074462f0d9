"""The report of what anonymizing replaced, and of all that it kept."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from onnxtools.edit.anonymize.learned_values import TreatedTensor
from onnxtools.edit.anonymize.naming import Namer
from onnxtools.edit.anonymize.tensors import Fate
from onnxtools.edit.results import StepSummary
from onnxtools.graph.index import graph_index
from onnxtools.model import Model
from onnxtools.wording import counted, listing


def account(model: Model, entries: Sequence[TreatedTensor], namer: Namer, warnings: list[str]) -> StepSummary:
    """`model` is the result under its old names. The entries are those of the whole model, ahead of any cut."""
    present = {"", *(wire.name for wire in graph_index(model).wires), *(function.name for function in model.functions)}
    fates: dict[Fate, list[TreatedTensor]] = defaultdict(list)
    for entry in entries:
        if entry.name in present:
            fates[entry.outcome.fate].append(entry)
    if fates["lost"]:
        warnings.append(f"shapes depend on {_names(fates['lost'])}, which can't be read, so the result may not run")

    details = [f"kept: {text}" for text in _iter_kept(fates)]
    unread = len(fates["guessed"]) + len(fates["lost"])
    if unread:
        details.append(f"{counted(unread, 'tensor')} could not be read, so the scale is a guess")
    ends = dict.fromkeys(value.name for value in (*model.graph.inputs, *model.graph.outputs))
    details += (f"{name} is now {namer.values[name]}" for name in ends)
    details += (f"{old} is now {new}" for old, new in namer.operators.items() if new.startswith("Custom"))
    replaced = counted(len(fates["replaced"]) + unread, "tensor")
    summary = f"Anonymized: new values in {replaced}, neutral names, no metadata"
    return StepSummary("anonymize", summary, tuple(details))


def _iter_kept(fates: Mapping[Fate, list[TreatedTensor]]) -> Iterator[str]:
    yield "the operators and their settings, and all types and shapes"
    yield "the rough scale and the sign of floats, and the range of integers"
    if steering := fates["steering"]:
        longest = max(steering, key=lambda entry: entry.outcome.size)
        size = counted(longest.outcome.size, "element")
        yield f"{counted(len(steering), 'constant')} that shapes or indices depend on, of at most {size}"
    if numbers := sorted({float(entry.outcome.number.real) for entry in fates["round"]}):
        shown = dict.fromkeys(f"{number:g}" for number in numbers)
        yield f"constants of one round number: {', '.join(shown)}"
    if fates["pattern"]:
        yield f"plain numberings and band masks: {_names(fates['pattern'])}"
    if fates["trees"]:
        yield f"the numbers of trees and nodes in {counted(len(fates['trees']), 'ensemble')}"


def _names(entries: Sequence[TreatedTensor]) -> str:
    return listing(dict.fromkeys(entry.name for entry in entries))
