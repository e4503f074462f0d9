"""The step of `--rename`. All names change at once, and an inner name that is in the way moves aside."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from onnxtools.edit.interface.ends import Role, ends_of
from onnxtools.edit.step import Job, Step
from onnxtools.errors import OnnxToolsError
from onnxtools.graph.links import Wire
from onnxtools.model import Model
from onnxtools.rewrite.dims import dim_names, iter_declared, rename_dims
from onnxtools.rewrite.editor import Editor
from onnxtools.rewrite.fresh_names import FreshNames
from onnxtools.spelling import nearest_hint
from onnxtools.verify.interface import End, Interface


class Rename(Step):
    name = "rename"
    _interface: Interface

    def __init__(self, names: Mapping[str, str]) -> None:
        for old, new in names.items():
            if not new.strip():
                raise OnnxToolsError(f"{old!r} can't be renamed to an empty name.")
        self._names = names

    def apply(self, job: Job) -> str:
        editor, label = Editor(job.draft, job.model()), job.original.path
        values = _values_by_name(editor)
        dims = dim_names(iter_declared(job.draft.proto))
        for name in self._names:
            if name not in values and name not in dims:
                hint = nearest_hint(name, [*values, *dims])
                raise OnnxToolsError(f"{label}: no value or dim is named {name!r}.{hint}")

        moved = _rename_values(editor, values, {old: self._names[old] for old in self._names if old in values}, label)
        _rename_dims(job, dims, {old: self._names[old] for old in self._names if old in dims})
        self._interface = Interface(self._ends(editor.model, "input"), self._ends(editor.model, "output"))
        renamed = ", ".join(f"{old} -> {new}" for old, new in self._names.items())
        aside = "".join(f"; the inner {old} is now {new}" for old, new in moved.items())
        return f"Renamed: {renamed}{aside}"

    def interface(self) -> Interface:
        return self._interface

    def _ends(self, model: Model, role: Role) -> dict[str, End]:
        return {name: End(self._names[name]) for name in ends_of(model, role) if name in self._names}


def _values_by_name(editor: Editor) -> dict[str, list[Wire]]:
    """Those of the main graph first, then of its subgraphs. A function's names are its own affair."""
    values = defaultdict(list)
    for wire in editor.index.wires:
        if wire.scope and not wire.scope.function:
            values[wire.name].append(wire)
    return dict(values)


def _rename_values(
    editor: Editor, values: Mapping[str, list[Wire]], names: Mapping[str, str], label: str
) -> dict[str, str]:
    """Returns the inner names that had to move aside."""
    ends = {*ends_of(editor.model, "input"), *ends_of(editor.model, "output")}
    holders = {name: name for name in ends - names.keys()}
    for old, new in names.items():
        if holders.setdefault(new, old) != old:
            raise OnnxToolsError(f"{label}: {holders[new]!r} and {old!r} would both be named {new!r}.")

    editor.names.reserve(names.values())
    renamed = {}
    for old, new in names.items():
        # A subgraph's own value that hides one of the main graph is another value.
        in_main = [wire for wire in values[old] if wire.scope is editor.index.main]
        renamed.update(dict.fromkeys(in_main or values[old], new))
    in_the_way = [wire for new in names.values() for wire in values.get(new, ()) if wire not in renamed]
    moved = {name: editor.names.fresh(name) for name in dict.fromkeys(wire.name for wire in in_the_way)}
    editor.rename(renamed | {wire: moved[wire.name] for wire in in_the_way})
    editor.commit()
    return moved


def _rename_dims(job: Job, dims: Collection[str], names: Mapping[str, str]) -> None:
    """Dims of the inputs and outputs may be given one name, which says that they are equal."""
    graph = job.draft.proto.graph
    outer = dim_names([*graph.input, *graph.output])
    for old, new in names.items():
        if new.isdecimal():
            raise OnnxToolsError(f"{job.original.path}: {old!r} is a dim. To give it a size, use --dim {old}={new}.")
    holders = {name: name for name in outer if name not in names}
    for old, new in names.items():
        if holders.setdefault(new, old) != old:
            job.warnings.append(f"the dims {holders[new]!r} and {old!r} now have one name, so they must be equal")

    fresh = FreshNames([*dims, *names.values()])
    in_the_way = [new for new in names.values() if new in dims and new not in outer and new not in names]
    rename_dims(job.draft.proto, {**names, **{name: fresh.fresh(name) for name in in_the_way}})
