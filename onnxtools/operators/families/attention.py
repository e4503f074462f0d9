"""Attention operators, ONNX's own and ONNX Runtime's, whose layouts are in its docs/ContribOperators.md."""

from onnxtools.operators.axes import plus, same_extent, split_evenly, times, with_extent
from onnxtools.operators.call import Call, Mismatch
from onnxtools.operators.facts import Extent, Shape
from onnxtools.operators.registry import MICROSOFT, Outputs, rule


@rule("RotaryEmbedding")
@rule("RotaryEmbedding", MICROSOFT)
def rotary_embedding(call: Call) -> Outputs:
    return call.shape(0)


@rule("Attention", types=(0, 0, 2, 0))
def attention(call: Call) -> Outputs:
    batch, heads, length, size = _by_heads(call, 0, "q_num_heads")
    keys, values = _by_heads(call, 1, "kv_num_heads"), _by_heads(call, 2, "kv_num_heads")
    same_extent(size, keys[3], "the head sizes of the query and the key")
    seen = plus(keys[2], _past_length(call, 4))
    output = (batch, heads, length, values[3]) if len(call.shape(0)) == 4 else (batch, length, times(heads, values[3]))
    return [output, with_extent(keys, 2, seen), with_extent(values, 2, seen), (batch, heads, length, seen)]


@rule("Attention", MICROSOFT)
@rule("QAttention", MICROSOFT, types=2)
def projected_attention(call: Call) -> Outputs:
    (batch, length, features), (rows, columns) = call.shape(0, rank=3), call.shape(1, rank=2)
    same_extent(features, rows, "the input's features and the weight's")
    sizes = call.integers("qkv_hidden_sizes", ())
    hidden, heads = sizes[2] if sizes else split_evenly(columns, 3, "a weight"), call.integer("num_heads")
    past = 8 if call.node.op_type == "QAttention" else 4
    seen = call.shape(past, rank=5)[3] if call.has(past) else 0
    if not (call.has(past) and call.flag("past_present_share_buffer")):
        seen = plus(seen, length)
    return [(batch, length, hidden), (2, batch, heads, seen, split_evenly(hidden, heads, "a hidden size"))]


@rule("MultiHeadAttention", MICROSOFT)
def multi_head_attention(call: Call) -> Outputs:
    query = call.shape(0)
    if len(query) == 5:
        keys = values = _unpacked(query)
    elif len(call.shape(1)) == 5:
        keys = values = _unpacked(call.shape(1))
    else:
        keys, values = _by_heads(call, 1, "num_heads"), _by_heads(call, 2, "num_heads")
    batch, length, heads = query[0], query[1], call.integer("num_heads")
    # With past_sequence_length, the cache is one buffer of a fixed length, of which only a part is in use.
    shared = call.has(6) and call.has(8)
    kept = _past_length(call, 6) if shared else plus(keys[2], _past_length(call, 6))
    seen = plus(keys[2], call.size(8)) if shared else kept
    return [
        (batch, length, times(heads, values[3])),
        with_extent(keys, 2, kept),
        with_extent(values, 2, kept),
        (batch, heads, length, seen),
    ]


@rule("GroupQueryAttention", MICROSOFT, types=(0, *[lambda call: call.dtype(3) or call.dtype(0)] * 2, 0))
def group_query_attention(call: Call) -> Outputs:
    batch, length, hidden = call.shape(0, rank=3)
    heads, kv_heads = call.integer("num_heads"), call.integer("kv_num_heads")
    size = split_evenly(hidden, heads if call.has(1) else heads + 2 * kv_heads, "a hidden size")
    total, past = call.size(6), _past_length(call, 3)
    # A cache that is longer than the tokens so far is a buffer that the present one shares.
    kept = None if total is None or past is None else call.order.maximum(total, past)
    if call.flag("sliding_window_cache"):
        kept = past
    width = size
    if call.has(3):
        stored = call.shape(3, rank=4)[3]
        packed = call.integer("kv_cache_bit_width", 0) == 4
        width = stored if packed else same_extent(size, stored, "the head sizes of the query and the cache")
    present = (batch, kv_heads, kept, width)
    return [(batch, length, times(heads, size)), present, present, (batch, heads, length, total)]


@rule("FlexAttention", "ai.onnx.preview")
def flex_attention(call: Call) -> Outputs:
    return (*call.shape(0, rank=4)[:3], call.shape(2, rank=4)[3])


@rule("RelativePositionBias", MICROSOFT)
def relative_position_bias(call: Call) -> Outputs:
    return 1, call.shape(0, rank=2)[1], call.size(1), call.size(2)


def _by_heads(call: Call, index: int, attribute: str) -> Shape:
    """An operand as batch, heads, length and head size."""
    shape = call.shape(index)
    if len(shape) == 4:
        return shape
    if len(shape) != 3:
        raise Mismatch(f"input {call.node.inputs[index]!r} has rank {len(shape)}, not 3 or 4")
    heads = call.integer(attribute)
    return shape[0], heads, shape[1], split_evenly(shape[2], heads, "a hidden size")


def _unpacked(shape: Shape) -> Shape:
    batch, length, heads, _, size = shape
    return batch, heads, length, size


def _past_length(call: Call, index: int) -> Extent:
    return call.shape(index, rank=4)[2] if call.has(index) else 0
