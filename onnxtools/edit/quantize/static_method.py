"""The method `static`: QuantizeLinear and DequantizeLinear around each node that the budget allows.

onnxruntime calibrates and quantizes the whole model once. Its scales and codes are then read back, and serve any choice
of nodes. An activation is rounded if any node that makes or reads it is quantized.
"""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

from onnxtools.arrays import numpy_dtype
from onnxtools.edit.quantize import ort_quantizer
from onnxtools.edit.quantize.method import Method, error_text, probes
from onnxtools.edit.quantize.references import References
from onnxtools.edit.quantize.results import Precise, WeightFormat
from onnxtools.edit.quantize.rounding import Rounded
from onnxtools.edit.quantize.storage import store_lazily
from onnxtools.edit.quantize.weights import find_weights, iter_float_constants, length_sources, stored_tensor
from onnxtools.edit.step import Job
from onnxtools.errors import OnnxToolsError
from onnxtools.formats.loader import load
from onnxtools.graph.index import graph_index
from onnxtools.graph.links import Vertex, Wire
from onnxtools.graph.reaching import reach
from onnxtools.model import Tensor
from onnxtools.operators.catalog import reads_elements
from onnxtools.rewrite.draft import Draft
from onnxtools.rewrite.editor import After, Before, Editor
from onnxtools.runtime.session import RUN_SECONDS
from onnxtools.wording import counted
from onnxtools.worker import Worker

Array = NDArray[Any]
Operand = tuple[Vertex, int]

_OPERATORS = {
    *("Conv", "ConvTranspose", "Gemm", "MatMul", "AveragePool", "GlobalAveragePool", "MaxPool", "Resize"),
    *("BatchNormalization", "InstanceNormalization", "LayerNormalization", "Softmax", "Add", "Sub", "Mul", "Div"),
    *("Clip", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Relu", "Sigmoid", "Tanh"),
    *("Concat", "Flatten", "Gather", "Pad", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze", "Where"),
}
"""Those that onnxruntime quantizes by default, and the elementwise ones between them that NPUs take in 8 bits."""


@dataclass(frozen=True, slots=True)
class _Quantized:
    """The inputs of one of onnxruntime's DequantizeLinear nodes. An activation has no `codes`."""

    codes: Tensor | None
    scale: Tensor
    zero_point: Tensor
    axis: int

    def values(self) -> Array:
        assert self.codes
        by_channel = [-1 if axis == self.axis % len(self.codes.shape) else 1 for axis in range(len(self.codes.shape))]
        scale, zero_point = (each.numpy().reshape(by_channel) for each in (self.scale, self.zero_point))
        return Rounded(self.codes.numpy(), scale, zero_point).values()


class StaticMethod(Method[Vertex]):
    def __init__(self, job: Job, references: References) -> None:
        super().__init__(job, references)
        self._activations: dict[Wire, _Quantized] = {}
        self._constants: dict[Operand, _Quantized] = {}
        self._own_errors: dict[Vertex, float] = {}
        self._replaceable = set(iter_float_constants(self.editor))
        self._nodes = [vertex for vertex, twin in self._calibrate() if self._read_back(vertex, twin)]
        if not self._nodes:
            raise OnnxToolsError(
                f"{job.original.path}: its main graph has no float32 node that --method static can quantize. "
                "--method weights also reaches subgraphs and other types."
            )
        self._inputs: dict[Operand, str] = {}
        self._switches: dict[Wire, str] = {}
        self._prepare_simulation()

    # onnxruntime's choice of scales

    def _calibrate(self) -> Iterator[tuple[Vertex, Vertex]]:
        """Each node that onnxruntime was asked to quantize, with the same node in its result."""
        editor = Editor(self.editor.draft.copy(), self.editor.model)
        # Sizes that are computed in floats must stay exact, whether they come from shapes or from elements.
        reached = reach(editor.index.main.inputs, _iter_results) - length_sources(editor.index)
        # A tied weight reaches its product through a Transpose, which would otherwise keep it in float.
        transposes = (each for each in editor.index.main.vertices if each.operator == "Transpose")
        reached.update(filter(None, (each.output() for each in transposes if each.input(0) in self._replaceable)))
        chosen = {}
        for vertex in editor.index.main.vertices:
            editor.node(vertex).name = f"node{vertex.position}"
            if vertex.operator in _OPERATORS and vertex.output() in reached:
                chosen[editor.node(vertex).name] = vertex
        if not chosen:
            return
        self.job.settings.progress("calibrating", 0, None)
        self.references.write(editor.draft, "float")
        source, result = self.job.scratch / "float.onnx", self.job.scratch / "qdq.onnx"
        # Processors without VNNI saturate their 16-bit sums of 8-bit weights.
        seven_bits = (self.job.settings.target.provider or "cpu").lower().startswith("cpu")
        with Worker(RUN_SECONDS * len(self.references.fitting)) as worker:
            worker.call(
                ort_quantizer.quantize_static, source, result, list(chosen), self.references.fitting, seven_bits
            )
        for twin in graph_index(load(result)).main.vertices:
            if twin.node.name in chosen:
                yield chosen[twin.node.name], twin

    def _read_back(self, vertex: Vertex, twin: Vertex) -> bool:
        """Returns whether onnxruntime quantized the node."""
        results = {}
        for wire, other in zip(vertex.outputs, twin.outputs, strict=False):
            quantizers = [reader for reader in other.readers if reader.operator == "QuantizeLinear"] if other else []
            if wire and quantizers and (found := _read_parameters(quantizers[0])):
                results[wire] = found
        if not results:
            return False
        self._activations.update(results)
        for slot, (wire, other) in enumerate(zip(vertex.inputs, twin.inputs, strict=False)):
            source = other.producer if other else None
            if wire and source and source.operator == "DequantizeLinear" and (found := _read_parameters(source)):
                if found.codes and wire in self._replaceable:
                    self._constants[vertex, slot] = found
                elif not wire.constant:
                    self._activations.setdefault(wire, found)
        return True

    def _rounded_activations(self, quantized: Sequence[Vertex]) -> set[Wire]:
        return {wire for vertex in quantized for wire in (*vertex.inputs, *vertex.outputs) if wire in self._activations}

    def _lowered(self, precise: frozenset[Vertex]) -> list[Vertex]:
        return [vertex for vertex in self._nodes if vertex not in precise]

    # Simulating and ranking

    def _prepare_simulation(self) -> None:
        editor = self.simulation.editor
        for vertex, slot in self._constants:
            self._inputs[vertex, slot] = self.simulation.add_input(self._original(vertex, slot))
            editor.set_input(vertex, slot, self._inputs[vertex, slot])
        for wire, quantized in self._activations.items():
            place, source, result = _make_room(editor, wire)
            rounding = _rounding_nodes(editor, quantized, source, editor.names.fresh("rounded"))
            self._switches[wire] = self.simulation.add_switch(place, source, rounding, result)
        self.simulation.finish()

    def _original(self, vertex: Vertex, slot: int) -> Tensor:
        wire = vertex.inputs[slot]
        assert wire
        return stored_tensor(self.editor, wire)

    def simulate(self, precise: frozenset[Vertex]) -> None:
        rounded = self._rounded_activations(self._lowered(precise))
        for wire, switch in self._switches.items():
            self.simulation.set_switch(switch, on=wire in rounded)
        for operand, name in self._inputs.items():
            is_precise = operand[0] in precise
            self.simulation.set_input(name, is_precise, functools.partial(self._values, operand, is_precise))

    def _values(self, operand: Operand, is_precise: bool) -> Array:
        return self._original(*operand).numpy() if is_precise else self._constants[operand].values()

    def rank(self, samples: Sequence[Path]) -> list[Vertex]:
        everything = frozenset(self._nodes)
        for done, vertex in enumerate(self._nodes):
            self.job.settings.progress("measuring each node's error", done, len(self._nodes))
            self.simulate(everything - {vertex})
            self._own_errors[vertex] = self.typical_error(probes(samples, len(self._nodes)))
        return sorted(self._nodes, key=self._own_errors.__getitem__)

    # The result

    def build(self, precise: frozenset[Vertex]) -> Draft:
        editor = Editor(self.editor.draft.copy(), self.editor.model)
        stored: dict[Tensor | None, list[str]] = {}
        for (vertex, slot), quantized in self._constants.items():
            if vertex not in precise:
                if quantized.codes not in stored:
                    stored[quantized.codes] = _store(editor, quantized, vertex.node.inputs[slot])
                _dequantize(editor, vertex, slot, stored[quantized.codes], quantized)
        rounded = self._rounded_activations(self._lowered(precise))
        for wire, quantized in self._activations.items():
            if wire in rounded:
                place, source, result = _make_room(editor, wire)
                editor.add(place, _rounding_nodes(editor, quantized, source, result))
        editor.commit()
        return editor.draft

    def _kept(self, precise: frozenset[Vertex]) -> list[Vertex]:
        """A node without constants is quantized all the same if its neighbours round all its values."""
        rounded = self._rounded_activations(self._lowered(precise))
        with_constants = {vertex for vertex, _ in self._constants}
        return [each for each in precise if each in with_constants or not self._rounded_activations([each]) <= rounded]

    def quantizes_anything(self, precise: frozenset[Vertex]) -> bool:
        return len(precise) < len(self._nodes)

    def summary(self, precise: frozenset[Vertex]) -> str:
        quantized = len(self._nodes) - len(self._kept(precise))
        others = len(self.editor.index.vertices) - len(self._nodes)
        summary = f"{quantized:,} of {counted(len(self._nodes), 'node')} in QDQ form"
        return f"{summary}; {others:,} more without such a form, or in subgraphs" if others else summary

    def iter_formats(self, precise: frozenset[Vertex]) -> Iterator[WeightFormat]:
        for weight in find_weights(self.editor):
            uses = [self._constants.get(use) if use[0] not in precise else None for use in weight.wire.uses]
            codes = uses[0].codes if uses[0] and all(uses) else None
            name = f"{codes.dtype.name}-qdq" if codes else weight.tensor.dtype.name
            yield WeightFormat(weight.name, name, weight.tensor.size)

    def iter_precise(self, precise: frozenset[Vertex]) -> Iterator[Precise]:
        for vertex in sorted(self._kept(precise), key=lambda vertex: (-self._own_errors[vertex], vertex.position)):
            reason = f"in 8 bits, this {vertex.operator} alone {error_text(self._own_errors[vertex])}"
            yield Precise(vertex.label, "float32", reason)


def _iter_results(wire: Wire) -> Iterator[Wire]:
    for vertex, slot in wire.uses:
        if reads_elements(vertex.node, slot):
            while vertex.scope.owner:
                vertex = vertex.scope.owner
            yield from filter(None, vertex.outputs)


def _read_parameters(vertex: Vertex) -> _Quantized | None:
    """Of a QuantizeLinear or a DequantizeLinear. None unless its scale is a usable float32."""
    codes, scale, zero_point = (wire.constant if wire else None for wire in map(vertex.input, range(3)))
    if scale is None or zero_point is None or scale.dtype.name != "float32" or not np.isfinite(scale.numpy()).all():
        return None
    return _Quantized(codes, scale, zero_point, vertex.node.get("axis", 1))


def _make_room(editor: Editor, wire: Wire) -> tuple[Before | After, str, str]:
    """Where nodes that round a value go, what they read, and what they must give. The value keeps its name."""
    if wire.producer and wire.returned_by:
        source = editor.node(wire.producer).output[wire.slot] = editor.names.fresh(f"{wire.name}_float")
        return After(wire.producer), source, wire.name
    result = editor.names.fresh(f"{wire.name}_dq")
    editor.redirect(wire, result)
    return After(wire.producer) if wire.producer else Before(editor.index.main), wire.name, result


def _rounding_nodes(editor: Editor, quantized: _Quantized, source: str, result: str) -> list[onnx.NodeProto]:
    parameters = [
        editor.constant("scale", quantized.scale.numpy()),
        editor.constant("zero", quantized.zero_point.numpy()),
    ]
    codes = editor.names.fresh(f"{source}_q")
    return [
        helper.make_node("QuantizeLinear", [source, *parameters], [codes]),
        helper.make_node("DequantizeLinear", [codes, *parameters], [result]),
    ]


def _store(editor: Editor, quantized: _Quantized, name: str) -> list[str]:
    assert quantized.codes
    codes = quantized.codes
    dtype = numpy_dtype(codes.dtype)
    return [
        store_lazily(editor, f"{name}_q", dtype, codes.shape, codes.numpy, editor.index.main),
        editor.constant(f"{name}_scale", quantized.scale.numpy()),
        editor.constant("zero", quantized.zero_point.numpy()),
    ]


def _dequantize(editor: Editor, vertex: Vertex, slot: int, operands: Sequence[str], quantized: _Quantized) -> None:
    """Each reader gets a node of its own, which is how providers find a quantized node's weight."""
    result = editor.names.fresh(f"{vertex.node.inputs[slot]}_dq")
    axis = quantized.axis if quantized.scale.size > 1 else None
    editor.add(Before(vertex), [helper.make_node("DequantizeLinear", operands, [result], axis=axis)])
    editor.set_input(vertex, slot, result)
