"""Two copies of one model, which is what CI and git compare most often. They need no matching, and one shape pass."""

from onnxtools.analysis.comparing.contents import is_setting, same_content
from onnxtools.errors import WeightsError
from onnxtools.formats.onnx_records import Origin, has_annotations
from onnxtools.graph.constants import constant_tensor
from onnxtools.model import Model


def are_copies(a: Model, b: Model) -> bool:
    """Whether every field of two ONNX files is equal, and every tensor can be read and is equal too."""
    one, other = a._origin, b._origin
    if not isinstance(one, Origin) or not isinstance(other, Origin) or one.skeleton != other.skeleton:
        return False
    if has_annotations(a):  # Those may hold tensors that the records don't list.
        return False
    try:
        return all(map(same_content, a.iter_tensors(), b.iter_tensors()))
    except WeightsError:
        return False


def count_weights(model: Model) -> int:
    """As a full comparison counts them: a Constant that holds a setting is a node."""
    count = 0
    for graph in model.iter_graphs():
        held = filter(None, map(constant_tensor, graph.nodes))
        count += len(graph.initializers) + sum(not is_setting(tensor) for tensor in held)
    return count
