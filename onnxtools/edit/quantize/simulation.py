"""One session that can compute what any choice of forms would, so that a trial costs only its runs.

In a copy of the model, each weight is an input, and each place that may round an activation is an If whose condition
is an input. The runtime's process keeps these inputs between the runs, and a trial sends only those that it changes.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper

from onnxtools.edit.quantize.references import References, read_reference
from onnxtools.model import Tensor
from onnxtools.rewrite.draft import Draft, iter_node_protos
from onnxtools.rewrite.editor import After, Before, Editor
from onnxtools.runtime.session import Session
from onnxtools.verify.error import ErrorTally
from onnxtools.worker import WorkerError

Array = NDArray[Any]


class Simulation:
    """First change the copy through `editor`, `add_input` and `add_switch`. Then call `finish`."""

    def __init__(self, editor: Editor, references: References, scratch: Path) -> None:
        self.editor = Editor(editor.draft.copy(), editor.model)
        self._references, self._file = references, scratch / "input.npy"
        self._inputs: list[onnx.ValueInfoProto] = []
        self._wanted: dict[str, tuple[Hashable, Callable[[], Array]]] = {}
        self._sent: dict[str, Hashable] = {}
        self._session: Session | None = None
        self._cleanup = ExitStack()

    def add_input(self, like: Tensor) -> str:
        """An input that every graph and function can read."""
        name = self.editor.names.fresh("simulated")
        self._inputs.append(helper.make_tensor_value_info(name, like.dtype.number, like.shape))
        return name

    def add_switch(self, place: Before | After, source: str, rounding: Sequence[onnx.NodeProto], result: str) -> str:
        """`result` becomes the output of the `rounding` nodes, or `source` if the switch is off. Returns the switch."""
        switch = self.editor.names.fresh("switch")
        self._inputs.append(helper.make_tensor_value_info(switch, TensorProto.BOOL, ()))
        unchanged = helper.make_node("Identity", [source], [self.editor.names.fresh("unrounded")])
        node = helper.make_node(
            "If", [switch], [result], then_branch=_branch(rounding), else_branch=_branch([unchanged])
        )
        self.editor.add(place, [node])
        return switch

    def finish(self) -> None:
        self.editor.commit()
        self.editor.draft.proto.graph.input.extend(self._inputs)
        _pass_to_functions(self.editor.draft, [value.name for value in self._inputs])

    def set_input(self, name: str, key: Hashable, values: Callable[[], Array]) -> None:
        """`values` is called only if the runtime holds values of another `key`."""
        self._wanted[name] = key, values

    def set_switch(self, name: str, *, on: bool) -> None:
        self.set_input(name, on, lambda: np.array(on))

    def run(self, samples: Sequence[Path], limit: float = math.inf) -> tuple[dict[Path, float], float | None]:
        """The error on each sample, up to the first that is past `limit`, and the top-1 agreement on those."""
        session = self._updated_session()
        errors: dict[Path, float] = {}
        tally = ErrorTally()
        for file in samples:
            reference = read_reference(file)
            try:
                outputs = session.run(reference.feeds)
            except WorkerError:
                # Rounding can change a length or an index that the model computes.
                outputs = {}
            # Only the rows add up over the samples.
            tally.worst.clear()
            tally.add(reference.outputs, outputs)
            errors[file] = tally.error or 0.0
            if errors[file] > limit or not session.alive:
                break
        if not session.alive:
            self.close()
        return errors, tally.top1

    def close(self) -> None:
        """Frees the weights. The next run loads them again."""
        self._cleanup.close()
        self._session, self._sent = None, {}

    def _updated_session(self) -> Session:
        if self._session is None:
            self._session = self._cleanup.enter_context(self._references.open(self.editor.draft.copy()))
        for name, (key, values) in self._wanted.items():
            if name not in self._sent or self._sent[name] != key:
                np.save(self._file, values())
                self._session.keep({name: self._file})
                self._file.unlink()
                self._sent[name] = key
        return self._session


def _branch(nodes: Sequence[onnx.NodeProto]) -> onnx.GraphProto:
    result = nodes[-1].output[0]
    return helper.make_graph(nodes, result, [], [helper.make_tensor_value_info(result, TensorProto.FLOAT, None)])


def _pass_to_functions(draft: Draft, names: Sequence[str]) -> None:
    """A function sees nothing outside itself, so every call hands on the inputs that any function reads."""
    functions = draft.proto.functions
    read = {name for function in functions for node in iter_node_protos(function) for name in node.input}
    passed = [name for name in names if name in read]
    counts = {(each.domain, each.name, each.overload): len(each.input) for each in functions}
    for body in (draft.proto.graph, *functions):
        for node in iter_node_protos(body):
            count = counts.get((node.domain, node.op_type, node.overload))
            if count is not None:
                node.input.extend([""] * (count - len(node.input)) + passed)
    for function in functions:
        function.input.extend(passed)
