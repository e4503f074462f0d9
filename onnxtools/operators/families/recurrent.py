"""Recurrent layers. Their MACs are those of the full length of every sequence."""

from onnxtools.operators.axes import plus, same_extent, split_evenly, times
from onnxtools.operators.call import Call, OutputShapes, Unknown
from onnxtools.operators.facts import total
from onnxtools.operators.families.attention import cache_type
from onnxtools.operators.registry import FLOAT, MICROSOFT, ONNX, define
from onnxtools.symbolic.formulas import Size, maximum


def _recurrent_macs(call: Call) -> Size:
    """Each step uses every weight once, whatever the layout, the gates and the directions."""
    return call[0].rows * (call[1].size + call[2].size)


@define("GRU LSTM RNN", macs=_recurrent_macs)
@define("DynamicQuantizeLSTM", MICROSOFT, macs=_recurrent_macs, plain="LSTM", operands=(0, 1, 2, 3))
def recurrent(call: Call) -> OutputShapes:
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


def _attention_lstm_macs(call: Call) -> Size:
    query_layer, memory_layer, scorer, memory, output_layer = call[8], call[9], call[10], call[11], call.optional(13)
    scores_and_context = memory[1] * (scorer.size + scorer[0] * memory[2])
    step = query_layer.size + scores_and_context + (output_layer.size if output_layer else 0)
    return _recurrent_macs(call) + call[0].rows * step + memory.rows * memory_layer.size


@define("AttnLSTM", MICROSOFT, macs=_attention_lstm_macs)
def attention_lstm(call: Call) -> OutputShapes:
    steps, batch, _ = call.shape(0, rank=3)
    directions, _, hidden = call.shape(2, rank=3)
    state = (directions, batch, hidden)
    return [(steps, *state), state, state]


def _state_products(call: Call, state_heads: Size, output_heads: Size) -> Size:
    """Each step writes the state and reads it for the output. A delta rule also reads it before writing."""
    return state_heads * (2 if "delta" in call.text("update_rule", "gated_delta") else 1) + output_heads


def _linear_attention_macs(call: Call) -> Size:
    query_heads = call.count("q_num_heads", least=1)
    state_heads = call.count("v_num_heads", 0) or call.count("kv_num_heads", least=1)
    state = (call[0][-1] // query_heads) * (call[2][-1] // state_heads)
    return call[0].rows * state * _state_products(call, state_heads, max(query_heads, state_heads))


@define("LinearAttention", ONNX, MICROSOFT, types=(0, cache_type), macs=_linear_attention_macs)
def linear_attention(call: Call) -> OutputShapes:
    batch, length, hidden = call.shape(0, rank=3)
    heads, kv_heads = call.integer("q_num_heads"), call.integer("kv_num_heads")
    value_heads = call.integer("v_num_heads", 0) or kv_heads
    key_size = split_evenly(hidden, heads, "a hidden size")
    value_size = split_evenly(call.shape(2, rank=3)[2], value_heads, "a hidden size")
    state = (batch, value_heads, key_size, value_size)
    output = (batch, length, times(max(heads, value_heads), value_size))
    return [output, (*_state_window(call), *state), (batch, length, *state[1:])]


def _delta_net_macs(call: Call) -> Size:
    query, value = call[0], call.optional(2)
    if value is None:
        state = call[6]
        return query.rows * state[-2:] * _state_products(call, state[-3], state[-3])
    return query[:-2] * query[-1] * value[-1] * _state_products(call, value[-2], maximum(query[-2], value[-2]))


@define("GatedDeltaNet", MICROSOFT, types=(0, FLOAT), macs=_delta_net_macs)
def gated_delta_net(call: Call) -> OutputShapes:
    query = call.shape(0)
    if call.has(2):
        tokens = query[:-2]
        heads, value_size = call.shape(2)[-2:]
        key_size = query[-1]
        key_width = times(query[-2], key_size)
    else:
        tokens = query[:-1]
        _, heads, value_size, key_size = call.shape(6, rank=4)
        key_width = split_evenly(plus(query[-1], times(-1, times(heads, value_size))), 2, "a hidden size")
    if call.has(3):
        batch = plus(call.shape(3, rank=1)[0], -1)
    else:
        batch = call.shape(6, rank=4)[0] if call.has(6) else tokens[0]
    by_key = call.has(4) and len(call.shape(4)) > len(tokens) + 1
    update = total((times(heads, key_size if by_key else 1), key_width, times(heads, value_size)))
    updates = (batch, times(call.integer("state_update_capacity", 0), update))
    return [(*tokens, heads, value_size), (batch, heads, value_size, key_size), updates]


def _causal_macs(call: Call) -> Size:
    # With `input_channels`, only a slice of the input's channels is convolved.
    return (call.output if call.node.get("input_channels") else call[0]).size * call[1][1:]


@define("VarlenCausalConvWithState", MICROSOFT, macs=_causal_macs)
def packed_causal_convolution(call: Call) -> OutputShapes:
    state = call.shape(4, rank=3)
    return [call.shape(0, rank=2), state, (state[0], call.integer("state_update_capacity", 0), state[1])]


@define("CausalConvWithState", ONNX, MICROSOFT, macs=_causal_macs)
def causal_convolution(call: Call) -> OutputShapes:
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
