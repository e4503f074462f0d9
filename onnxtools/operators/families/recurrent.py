"""Recurrent layers."""

from onnxtools.operators.axes import same_extent, split_evenly, times
from onnxtools.operators.call import Call, Unknown
from onnxtools.operators.registry import MICROSOFT, Outputs, rule


@rule("GRU LSTM RNN")
@rule("DynamicQuantizeLSTM", MICROSOFT)
def recurrent(call: Call) -> Outputs:
    first, second, features = call.shape(0, rank=3)
    # The quantized form stores its weights transposed.
    inner = 1 if call.node.domain else 2
    same_extent(features, call.shape(1, rank=3)[inner], "the input's features and the weight's")
    hidden = call.integer("hidden_size", 0) or call.shape(2, rank=3)[inner]
    directions = 2 if call.text("direction", "forward") == "bidirectional" else 1
    batch_first = call.flag("layout")
    state = (first, directions, hidden) if batch_first else (directions, second, hidden)
    for index in (5, 6):
        if call.has(index):
            for length, given in zip(state, call.shape(index, rank=3), strict=True):
                same_extent(length, given, f"the lengths of the state and of {call.node.inputs[index]!r}")
    steps = (first, second, directions, hidden) if batch_first else (first, directions, second, hidden)
    return [steps, state, state]


@rule("LinearAttention", types=(0, lambda call: call.dtype(3) or call.dtype(0)))
@rule("LinearAttention", MICROSOFT, types=(0, lambda call: call.dtype(3) or call.dtype(0)))
def linear_attention(call: Call) -> Outputs:
    batch, length, hidden = call.shape(0, rank=3)
    heads, kv_heads = call.integer("q_num_heads"), call.integer("kv_num_heads")
    value_heads = call.integer("v_num_heads", 0) or kv_heads
    key_size = split_evenly(hidden, heads, "a hidden size")
    value_size = split_evenly(call.shape(2, rank=3)[2], value_heads, "a hidden size")
    state = (batch, value_heads, key_size, value_size)
    output = (batch, length, times(max(heads, value_heads), value_size))
    return [output, (*_state_window(call), *state), (batch, length, *state[1:])]


@rule("CausalConvWithState")
@rule("CausalConvWithState", MICROSOFT)
def causal_convolution(call: Call) -> Outputs:
    layouts = ("channels_last", "input_channels", "state_channels_last", "state_length")
    if call.integer("ndim", 1) != 1 or any(call.integer(name, 0) > 0 for name in layouts):
        raise Unknown("only its layout of batch, channels and length is known")
    shape, kernel = call.shape(0, rank=3), call.shape(1, rank=3)[2]
    history = None if kernel is None else (kernel - 1) * call.integer("dilation", 1)
    return [shape, (*_state_window(call), *shape[:2], history)]


def _state_window(call: Call) -> tuple[int, ...]:
    """The leading axis of a state that is kept for several positions."""
    window = call.integer("state_window", 0)
    return (window,) if window else ()
