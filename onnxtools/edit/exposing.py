"""A copy of a model that gives inner values as outputs, also those of subgraphs, for one run in onnxruntime.

A value leaves a branch as one more output of its If, for which the other branch gives a placeholder. It leaves a Loop
or a Scan as one more carried value, which starts as the placeholder.
"""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import helper

from onnxtools.arrays import element_type
from onnxtools.edit.opset.ir_versions import stamp
from onnxtools.formats.loader import load
from onnxtools.formats.saving import write_model
from onnxtools.formats.to_proto import array_proto
from onnxtools.graph.links import Scope
from onnxtools.model import Model
from onnxtools.rewrite.draft import Draft, pair_graphs

_FIRST_CARRIED = {"Loop": (2, 1), "Scan": (0, 0)}
"""Its place among the inputs of the node and of its body, and among the outputs of the body."""


def can_expose(scope: Scope) -> bool:
    owner = scope.owner
    return owner is None or (owner.operator in ("If", *_FIRST_CARRIED) and can_expose(owner.scope))


class Exposer:
    def __init__(self, draft: Draft, model: Model) -> None:
        """`model` describes `draft`, which stays as it is."""
        self._draft = draft.copy()
        stamp(self._draft, max(model.ir_version, 4))
        self.protos = {graph: proto for proto, graph in pair_graphs(self._draft.proto.graph, model.graph)}
        self._names = (f"onnxtools:{number}" for number in itertools.count())
        self.main = self._draft.proto.graph
        self._outputs = {value.name for value in self.main.output}

    def fresh_name(self) -> str:
        return next(self._names)

    def constant(self, array: NDArray[Any]) -> str:
        name = self.fresh_name()
        self.main.initializer.append(array_proto(array, name))
        return name

    def add_node(self, scope: Scope, op_type: str, inputs: Sequence[str], **attributes: Any) -> str:
        """At the end of a graph. Returns its output."""
        name = self.fresh_name()
        self.protos[scope.graph].node.append(helper.make_node(op_type, inputs, [name], **attributes))
        return name

    def expose(self, scope: Scope, name: str, placeholder: NDArray[Any], *, merge: str | None = None) -> str:
        """The output that has the value, or the placeholder if its graph did not run.

        In a loop, that is the value of the last trip, unless the operator `merge` joins it with the one before.
        """
        while scope.owner:
            name = self._carry_out(scope, name, placeholder, merge)
            scope = scope.owner.scope
        if name not in self._outputs:
            self._outputs.add(name)
            self.main.output.add(name=name)
        return name

    def _carry_out(self, scope: Scope, name: str, placeholder: NDArray[Any], merge: str | None) -> str:
        owner, nothing, outside = scope.owner, self.constant(placeholder), self.fresh_name()
        assert owner
        node = self.protos[owner.scope.graph].node[owner.position]

        def typed(value: str) -> onnx.ValueInfoProto:
            return helper.make_tensor_value_info(value, element_type(placeholder.dtype).number, None)

        if owner.operator == "If":
            for branch in owner.subgraphs:
                result = self.add_node(branch, "Identity", [name if branch is scope else nothing])
                self.protos[branch.graph].output.append(typed(result))
            node.output.append(outside)
            return outside
        body, earlier = self.protos[scope.graph], self.fresh_name()
        first_input, first_output = _FIRST_CARRIED[owner.operator]
        result = self.add_node(scope, merge, [earlier, name]) if merge else self.add_node(scope, "Identity", [name])
        node.input.extend([""] * (first_input - len(node.input)))
        node.input.insert(first_input, nothing)
        body.input.insert(first_input, typed(earlier))
        body.output.insert(first_output, typed(result))
        node.output.insert(0, outside)
        return outside

    def write(self, path: Path) -> Model:
        write_model(self._draft.proto, self._draft.skeleton, path)
        return load(path)
