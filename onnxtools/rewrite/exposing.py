"""A copy of a model that gives inner values as outputs, also those of subgraphs, for a run in onnxruntime.

A value leaves a branch as one more output of its If, for which the other branch gives a placeholder. It leaves a Loop
or a Scan as one more carried value, which starts as the placeholder.
"""

from functools import cached_property
from pathlib import Path
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import helper

from onnxtools.arrays import element_type
from onnxtools.formats.loader import load
from onnxtools.formats.saving import write_model
from onnxtools.graph.links import Scope
from onnxtools.model import Model
from onnxtools.rewrite.draft import Draft
from onnxtools.rewrite.editor import After, Editor

_FIRST_CARRIED = {"Loop": (2, 1), "Scan": (0, 0)}
"""Its place among the inputs of the node and of its body, and among the outputs of the body."""


def can_expose(scope: Scope) -> bool:
    owner = scope.owner
    if owner is None:
        return scope.function is None
    return owner.operator in ("If", *_FIRST_CARRIED) and can_expose(owner.scope)


class Exposer(Editor):
    """An editor of a copy: `draft` stays as it is. Expose last, since that moves the operands of a Loop or a Scan."""

    def __init__(self, draft: Draft, model: Model | None = None) -> None:
        super().__init__(draft.copy(), model)

    @cached_property
    def _outputs(self) -> set[str]:
        return {value.name for value in self.draft.proto.graph.output}

    def expose(self, name: str) -> str:
        """Make a value of the main graph an output."""
        if name not in self._outputs:
            self._outputs.add(name)
            self.draft.proto.graph.output.add(name=name)
        return name

    def expose_from(self, scope: Scope, name: str, placeholder: NDArray[Any], *, merge: str | None = None) -> str:
        """Returns the output that has a value of any graph, or the placeholder if that graph did not run.

        In a loop, that is the value of the last trip, unless the operator `merge` joins it with the one before.
        """
        while scope.owner:
            name = self._carry_out(scope, name, placeholder, merge)
            scope = scope.owner.scope
        return self.expose(name)

    def _carry_out(self, scope: Scope, name: str, placeholder: NDArray[Any], merge: str | None) -> str:
        owner = scope.owner
        assert owner
        node = self.node(owner)
        nothing, outside = self.constant("placeholder", placeholder), self.names.fresh(f"{name}_exposed")

        def typed(value: str) -> onnx.ValueInfoProto:
            return helper.make_tensor_value_info(value, element_type(placeholder.dtype).number, None)

        if owner.operator == "If":
            for branch in owner.subgraphs:
                result = self.insert(After(branch), "Identity", [name if branch is scope else nothing])
                self.graph(branch).output.append(typed(result))
            node.output.append(outside)
            return outside
        body, earlier = self.graph(scope), self.names.fresh(f"{name}_earlier")
        first_input, first_output = _FIRST_CARRIED[owner.operator]
        result = self.insert(After(scope), merge or "Identity", [earlier, name] if merge else [name])
        node.input.extend([""] * (first_input - len(node.input)))
        node.input.insert(first_input, nothing)
        body.input.insert(first_input, typed(earlier))
        body.output.insert(first_output, typed(result))
        node.output.insert(0, outside)
        return outside

    def write(self, path: Path) -> Model:
        """Commits the edit. The copy has a weight file if the model has one."""
        self.commit()
        write_model(self.draft.proto, self.draft.skeleton, path, external=bool(self.model.external_files))
        return load(path)
