"""Replacing what a model has learned, wherever it is stored: initializers, Constant nodes and other attributes.

An attribute is replaced unless it is known to be a setting of a public operator. A float never is: a Clip's bound may
be fitted, so it stays only if it is round. One that is given to a function is
treated as the attribute that it becomes in the body.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from onnxtools.edit.anonymize.fields import drop_shadowed_attributes
from onnxtools.edit.anonymize.shape_constants import ShapeConstants
from onnxtools.edit.anonymize.standard_names import is_public_attribute
from onnxtools.edit.anonymize.tensors import Role, Scrambler, Treatment
from onnxtools.edit.anonymize.trees import rebuild_trees
from onnxtools.errors import OnnxToolsError
from onnxtools.formats.onnx_records import ATTRIBUTE_KINDS
from onnxtools.formats.skeleton import subgraph_protos
from onnxtools.graph.index import graph_index
from onnxtools.graph.links import Vertex, Wire
from onnxtools.graph.reaching import reach
from onnxtools.model import Function
from onnxtools.operators.catalog import find_operator
from onnxtools.operators.registry import ML
from onnxtools.rewrite.draft import Draft, pair_all_graphs


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_CHOICES = _names(
    "activation activation_type activations aggregate_function approximate attention_mode auto_pad "
    "auxiliary_cache_layout beta_activation case_change_action cast_to coordinate_transformation_mode direction "
    "equation gate_activation indexshare_state_policy k_cache_dtype k_quant_type keep_aspect_ratio_policy kernel_type "
    "kv_cache_layout locale map_form metric mode nearest_mode nodes_modes norm padding_mode pixel_format "
    "plugin_version policy_mode post_transform quant_type reduction round_mode selected_kv_source to update_rule "
    "v_cache_dtype v_quant_type"
)
"""The attributes whose text is one of a few words that the operator defines."""
_SIZE_FACTORS = _names("height_scale scales width_scale")
_NUMBER_LISTS = _names("activation_alpha activation_beta activation_params kernel_params")
"""Each of their numbers has a meaning of its own."""
_KEYS = _names(
    "cats_int64s cats_strings classes_strings classlabels_int64s classlabels_ints classlabels_strings "
    "int64_vocabulary keys_int64s keys_strings keys_tensor ngram_indexes pool_int64s pool_strings stopwords "
    "string_vocabulary"
)
"""Their elements must stay distinct."""
_LEARNED_INTEGERS = _names(
    "class_ids default_int64 imputed_value_int64s leaf_targetids nodes_featureids nodes_missing_value_tracks_true "
    "replaced_value_int64 target_ids values_int64s"
)
_DEGREE = 2
"""Its place in an SVM's `kernel_params`. It is chosen, not fitted, and must stay whole."""
_HOLDERS = ("Constant", "ConstantOfShape")
_SINGLE_FIELDS = ("f", "i", "s", "t", "sparse_tensor")
_LITERAL_TYPES = {"f": np.float32, "floats": np.float32, "i": np.int64, "ints": np.int64}

_Use = tuple[Vertex, str]
"""An attribute of a node, by name."""


@dataclass(frozen=True, slots=True)
class TreatedTensor:
    """A tensor, and whether its values were replaced or kept."""

    name: str
    """That of the initializer, of the node's first output, or of the function."""
    outcome: Treatment


def replace_contents(draft: Draft) -> list[TreatedTensor]:
    """Names and metadata stay, so that the draft can still be cut by them."""
    draft.proto.ClearField("training_info")
    drop_shadowed_attributes(draft.proto)
    return list(_Contents(draft).iter_entries())


class _Contents:
    def __init__(self, draft: Draft) -> None:
        self._draft, self._model = draft, draft.model()
        self._index = graph_index(self._model)
        self._steering, self._scrambler = ShapeConstants(self._index), Scrambler(draft.skeleton)

    def iter_entries(self) -> Iterator[TreatedTensor]:
        for body, graph in pair_all_graphs(self._draft.proto, self._model):
            scope = self._index.scopes[graph]
            if isinstance(body, onnx.GraphProto):
                for tensor in body.initializer:
                    yield TreatedTensor(tensor.name, self._tensor(tensor, [scope.find(tensor.name)]))
                for sparse in body.sparse_initializer:
                    yield TreatedTensor(sparse.values.name, self._sparse(sparse, [scope.find(sparse.values.name)]))
            for node, vertex in zip(body.node, scope.vertices, strict=True):
                name = next(filter(None, node.output), "")
                if vertex.node.op_type.startswith("TreeEnsemble") and vertex.node.domain == ML:
                    rebuild_trees(node, vertex.node)
                    yield TreatedTensor(name, Treatment("trees"))
                for attribute in node.attribute:
                    uses = self._final_uses([(vertex, attribute.name)])
                    yield from (TreatedTensor(name, outcome) for outcome in self._attribute(attribute, uses))
        for proto, function in zip(self._draft.proto.functions, self._model.functions, strict=True):
            for default in proto.attribute_proto:
                if subgraph_protos(default):
                    raise OnnxToolsError(
                        f"function {proto.name!r} has a graph as a default, which can't be anonymized."
                    )
                uses = self._final_uses(self._references(function, default.name))
                yield from (TreatedTensor(proto.name, outcome) for outcome in self._attribute(default, uses))

    def _references(self, function: Function | None, name: str) -> list[_Use]:
        """The attributes in a function's body that take the value of its attribute `name`."""
        if function is None:
            return []
        uses = []
        for vertex in self._index.scopes[function.body].iter_vertices():
            for attribute in vertex.node.attributes.values():
                if attribute.reference == name:
                    uses.append((vertex, attribute.name))
        return uses

    def _final_uses(self, uses: list[_Use]) -> list[_Use]:
        """The operators' attributes that these become, through any depth of calls."""

        def passed_on(use: _Use) -> list[_Use]:
            vertex, name = use
            return self._references(self._index.callee(vertex.node), name)

        return [(vertex, name) for vertex, name in reach(uses, passed_on) if not self._index.callee(vertex.node)]

    def _tensor(self, proto: onnx.TensorProto, wires: list[Wire | None]) -> Treatment:
        tensor = self._draft.skeleton.tensor(proto)
        role: Role = "scale" if any(map(_is_scale, filter(None, wires))) else "weight"
        if any(self._steering.needs(wire, tensor) for wire in wires):
            role = "steering"
        elif any(self._steering.bounds_a_size(wire, tensor) for wire in wires):
            role = "bounds"
        return self._scrambler.scramble(proto, role)

    def _sparse(self, proto: onnx.SparseTensorProto, wires: list[Wire | None]) -> Treatment:
        steers = any(wire and wire.constant and self._steering.needs(wire, wire.constant) for wire in wires)
        return self._scrambler.scramble_sparse(proto, steers=steers)

    def _attribute(self, proto: onnx.AttributeProto, uses: list[_Use]) -> list[Treatment]:
        _, field = ATTRIBUTE_KINDS.get(proto.type, ("", ""))
        if proto.ref_attr_name or field in ("", "g", "graphs", "tp", "type_protos"):
            return []
        value = getattr(proto, field)
        items = [value] if field in _SINGLE_FIELDS else list(value)
        if uses and all(_is_setting(*use, field) for use in uses):
            if field in ("t", "tensors"):
                for tensor in items:
                    self._scrambler.keep(tensor)
            return []
        names = {name for _, name in uses}
        if field in ("s", "strings"):
            _set(proto, field, self._scrambler.words(items, distinct=bool(names & _KEYS)))
            return [Treatment("replaced")]
        if field.startswith("sparse"):
            return [self._sparse(sparse, _held_values(uses)) for sparse in items]
        if field in ("t", "tensors"):
            return [self._numbers(tensor, uses) for tensor in items]
        array = np.array(items, _LITERAL_TYPES[field])
        parts = [numpy_helper.from_array(part) for part in (array[:, None] if names & _NUMBER_LISTS else [array])]
        outcomes = [self._numbers(part, uses) for part in parts]
        new = [number for part in parts for number in self._draft.skeleton.tensor(part).numpy().tolist()]
        if "kernel_params" in names:
            new[_DEGREE:] = items[_DEGREE:]
        _set(proto, field, new)
        return outcomes

    def _numbers(self, proto: onnx.TensorProto, uses: list[_Use]) -> Treatment:
        skeleton, names = self._draft.skeleton, {name for _, name in uses}
        before = skeleton.tensor(proto)
        if names & _KEYS and before.dtype.kind == "int":
            # The largest of a TfIdfVectorizer's indexes sets the size of its output.
            return self._scrambler.renumber(proto, keeps_largest="ngram_indexes" in names)
        if not any(vertex.node.domain == ML for vertex, _ in uses):
            return self._tensor(proto, _held_values(uses))
        outcome = self._scrambler.scramble(proto, "fitted")
        if "membership_values" in names:  # A NaN ends each of TreeEnsemble's sets.
            old, new = before.numpy(), skeleton.tensor(proto).numpy()
            proto.CopyFrom(numpy_helper.from_array(np.where(np.isnan(old), old, new)))
        return outcome


def _held_values(uses: list[_Use]) -> list[Wire | None]:
    return [vertex.output() for vertex, _ in uses if vertex.operator in _HOLDERS]


def _is_setting(vertex: Vertex, name: str, field: str) -> bool:
    node = vertex.node
    if vertex.operator in _HOLDERS or not is_public_attribute(node.domain, node.op_type, name):
        return False
    match field:
        case "s" | "strings" | "t":
            return name in _CHOICES
        case "i" | "ints":
            return name not in _KEYS and name not in _LEARNED_INTEGERS
    return name in _SIZE_FACTORS


def _is_scale(wire: Wire) -> bool:
    for vertex, slot in wire.uses:
        operator = find_operator(vertex.node)
        if operator and operator.quantized and any(codes.scale == slot for codes in operator.quantized(vertex.node)):
            return True
    return False


def _set(proto: onnx.AttributeProto, field: str, items: list[Any]) -> None:
    if field in _SINGLE_FIELDS:
        setattr(proto, field, items[0])
    else:
        getattr(proto, field)[:] = items
