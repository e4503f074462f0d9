"""MACs of recurrent operators, over the full length of every sequence."""

from onnxtools.analysis.costs.operands import Call, macs_of
from onnxtools.symbolic.formulas import Size, maximum


@macs_of("RNN", "GRU", "LSTM", "com.microsoft.DynamicQuantizeLSTM")
def recurrent(call: Call) -> Size:
    """Each step uses every weight once, whatever the layout, the gates and the directions."""
    return call[0].rows * (call[1].size + call[2].size)


@macs_of("com.microsoft.AttnLSTM")
def attention_lstm(call: Call) -> Size:
    query_layer, memory_layer, scorer, memory, output_layer = call[8], call[9], call[10], call[11], call.optional(13)
    scores_and_context = memory[1] * (scorer.size + scorer[0] * memory[2])
    step = query_layer.size + scores_and_context + (output_layer.size if output_layer else 0)
    return recurrent(call) + call[0].rows * step + memory.rows * memory_layer.size


def _state_products(call: Call, state_heads: Size, output_heads: Size) -> Size:
    """Each step writes the state and reads it for the output. A delta rule also reads it before writing."""
    return state_heads * (2 if "delta" in call.text("update_rule", "gated_delta") else 1) + output_heads


@macs_of("LinearAttention", "com.microsoft.LinearAttention")
def linear_attention(call: Call) -> Size:
    query_heads = call.number("q_num_heads", least=1)
    state_heads = call.number("v_num_heads", 0) or call.number("kv_num_heads", least=1)
    state = (call[0][-1] // query_heads) * (call[2][-1] // state_heads)
    return call[0].rows * state * _state_products(call, state_heads, max(query_heads, state_heads))


@macs_of("com.microsoft.GatedDeltaNet")
def gated_delta_net(call: Call) -> Size:
    query, value = call[0], call.optional(2)
    if value is None:
        state = call[6]
        return query.rows * state[-2:] * _state_products(call, state[-3], state[-3])
    return query[:-2] * query[-1] * value[-1] * _state_products(call, value[-2], maximum(query[-2], value[-2]))
