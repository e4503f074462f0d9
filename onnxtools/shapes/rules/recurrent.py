"""Recurrent layers."""

from onnxtools.shapes.axes import same_extent
from onnxtools.shapes.call import Call
from onnxtools.shapes.rules.registry import MICROSOFT, Outputs, rule


@rule("GRU LSTM RNN")
@rule("DynamicQuantizeLSTM", MICROSOFT)
def recurrent(call: Call) -> Outputs:
    first, second, features = call.shape(0, rank=3)
    # The quantized form stores its weights transposed.
    inner = 1 if call.node.domain else 2
    same_extent(features, call.shape(1, rank=3)[inner], "the input's features and the weight's")
    hidden = call.integer("hidden_size", 0) or call.shape(2, rank=3)[inner]
    directions = 2 if call.text("direction", "forward") == "bidirectional" else 1
    batch_first = call.integer("layout", 0)
    state = (first, directions, hidden) if batch_first else (directions, second, hidden)
    for index in (5, 6):
        if call.has(index):
            for length, given in zip(state, call.shape(index, rank=3), strict=True):
                same_extent(length, given, f"the lengths of the state and of {call.node.inputs[index]!r}")
    steps = (first, second, directions, hidden) if batch_first else (first, directions, second, hidden)
    return [steps, state, state]
