"""Which stored numbers training sets, and which are part of the graph. Where they are stored doesn't decide it."""

from onnxtools.analysis.comparing.contents import is_setting
from onnxtools.analysis.comparing.quantization import find_grid_parts
from onnxtools.analysis.comparing.results import Change, NodeChange, NodeRef
from onnxtools.graph.index import GraphIndex
from onnxtools.graph.links import Wire
from onnxtools.graph.reaching import reach
from onnxtools.model import Attribute, Tensor
from onnxtools.operators.catalog import float32_operands, has_trait, reads_elements
from onnxtools.operators.registry import ML, Trait

# By the start of an operator's name, the starts of the names of the attributes that fitting sets.
_FITTED = {
    f"{ML}.TreeEnsemble": ("nodes_", "target_", "class_", "leaf_", "base_values", "tree_roots", "membership_values"),
    f"{ML}.SVM": (
        "coefficients",
        "support_vectors",
        "vectors_per_class",
        "n_supports",
        "rho",
        "prob_",
        "kernel_params",
    ),
    f"{ML}.Linear": ("coefficients", "intercepts"),
    f"{ML}.Scaler": ("offset", "scale"),
    f"{ML}.Imputer": ("imputed_value_",),
    f"{ML}.LabelEncoder": ("keys_", "values_", "classes_strings"),
    f"{ML}.CategoryMapper": ("cats_",),
    f"{ML}.OneHotEncoder": ("cats_",),
    f"{ML}.DictVectorizer": ("string_vocabulary", "int64_vocabulary"),
    "TfIdfVectorizer": ("weights", "pool_", "ngram_counts", "ngram_indexes"),
}
_INT32, _INT64 = 6, 7


class Learned:
    """Sorts the changes of a model's nodes. One that may be either, such as a float scalar's, is of both kinds."""

    def __init__(self, index: GraphIndex) -> None:
        self._grid_parts = find_grid_parts(index)
        self._size_tensors = find_size_constants(index)

    def changes_graph(self, node: NodeChange) -> bool:
        return not all(self._is_learned(node.a, change) for change in node.changes)

    def changes_weights(self, node: NodeChange) -> bool:
        return any(self._is_learned(node.a, change) or _may_be_learned(node.a, change) for change in node.changes)

    def _is_learned(self, node: NodeRef, change: Change) -> bool:
        """A single number counts as part of its node, but training or calibration sets some, as a bias of shape [1]."""
        a, b = change.a, change.b
        attribute = a or b
        if isinstance(attribute, Attribute):
            if attribute.name.startswith(fitted_attributes(node)):
                return True
            # Any operator may hold a weight as an attribute, and a function may be given one.
            if isinstance(a, Attribute) and isinstance(b, Attribute) and a.kind == b.kind == "tensor":
                return a.value.shape == b.value.shape and not is_setting(a.value)
        if not isinstance(a, Tensor) or not isinstance(b, Tensor) or (a.dtype, a.shape) != (b.dtype, b.shape):
            return False
        return a not in self._size_tensors and (a in self._grid_parts or (a.dtype.kind == "float" and bool(a.shape)))


def fitted_attributes(node: NodeRef) -> tuple[str, ...]:
    """The starts of their names."""
    return next((names for start, names in _FITTED.items() if node.operator.startswith(start)), ())


def _may_be_learned(node: NodeRef, change: Change) -> bool:
    if change.what == "operator":
        return bool(fitted_attributes(node))
    if isinstance(change.a, Tensor):
        return change.a.dtype.kind == "float"
    # Nothing is known of the numbers that a custom operator or a function is given.
    return isinstance(change.a, Attribute) and change.a.kind in ("floats", "tensor", "tensors") and "." in node.operator


def find_size_constants(index: GraphIndex) -> set[Tensor]:
    """The constants that set a size through a Resize, a Range or a cast to integers, with no input data mixed in."""

    def readers(wire: Wire) -> list[Wire]:
        users = [vertex for vertex, slot in wire.uses if reads_elements(vertex.node, slot)]
        return [output for vertex in users for output in vertex.outputs if output]

    def sources(wire: Wire) -> list[Wire]:
        if wire in data or not wire.producer or has_trait(wire.producer.node, Trait.READS_SHAPE):
            return []
        return list(wire.producer.needs)

    starts: list[Wire | None] = []
    for vertex in index.vertices:
        if vertex.operator == "Cast" and vertex.node.get("to") in (_INT32, _INT64):
            starts.append(vertex.input(0))
        elif (slots := float32_operands(vertex.node)) and not has_trait(vertex.node, Trait.ELEMENTWISE):
            starts += map(vertex.input, slots)
    if not starts:
        return set()
    data = reach([wire for scope in index.scopes.values() for wire in scope.inputs if not wire.constant], readers)
    return {wire.constant for wire in reach(filter(None, starts), sources) if wire.constant}
