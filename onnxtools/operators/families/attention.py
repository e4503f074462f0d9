"""Attention operators, ONNX's own and ONNX Runtime's, whose layouts are in its docs/ContribOperators.md.

Their MACs are the scores and the weighted values, dense whatever the mask, plus the projections that are fused in.
"""

from onnxtools.dtypes import DType
from onnxtools.operators.axes import plus, same_extent, split_evenly, times, with_extent
from onnxtools.operators.call import Call, Mismatch, Operand, OutputShapes, Unknown
from onnxtools.operators.facts import Extent, Shape
from onnxtools.operators.registry import MICROSOFT, ONNX, Codes, define, keeps_shape
from onnxtools.symbolic.formulas import Size

define("RotaryEmbedding", ONNX, MICROSOFT)(keeps_shape)


def _attention_macs(call: Call) -> Size:
    query, key, value, past = call[0], call[1], call[2], call.optional(4)
    keys = key[-2] + (past[2] if past else 0)
    if query.rank == 4:
        return query.rows * keys * (query[3] + value[3])
    value_width = value[2] // call.count("kv_num_heads", least=1) * call.count("q_num_heads", least=1)
    return query.rows * keys * (query[2] + value_width)


@define("Attention", types=(0, 0, 2, 0), macs=_attention_macs)
def attention(call: Call) -> OutputShapes:
    batch, heads, length, size = _by_heads(call, 0, "q_num_heads")
    keys, values = _by_heads(call, 1, "kv_num_heads"), _by_heads(call, 2, "kv_num_heads")
    same_extent(size, keys[3], "the head sizes of the query and the key")
    seen = plus(keys[2], _past_length(call, 4))
    output = (batch, heads, length, values[3]) if len(call.shape(0)) == 4 else (batch, length, times(heads, values[3]))
    return [output, with_extent(keys, 2, seen), with_extent(values, 2, seen), (batch, heads, length, seen)]


def head_widths(call: Call, weight: Operand) -> Size:
    """The widths of the queries and the values, added, for a weight that projects to queries, keys and values."""
    sizes = call.node.get("qkv_hidden_sizes")
    if isinstance(sizes, tuple) and len(sizes) == 3 and all(isinstance(size, int) and size >= 0 for size in sizes):
        return int(sizes[0] + sizes[2])
    return weight[1] // 3 * 2


def _projected_macs(call: Call) -> Size:
    tokens, weight = call[0], call[1]
    if call.node.op_type == "QAttention":
        cached = cached_keys(call, 8)
    else:
        cached = cached_keys(call, 4, 6 if call.node.get("past_present_share_buffer") else None)
    return tokens.rows * (weight.size + (tokens[1] + cached) * head_widths(call, weight))


@define("Attention DecoderMaskedSelfAttention", MICROSOFT, macs=_projected_macs)
@define(
    "QAttention",
    MICROSOFT,
    types=2,
    macs=_projected_macs,
    plain="Attention",
    operands=(0, 1, 2),
    quantized=lambda _: [Codes(1, 4, 7, axis=-1)],
)
def projected_attention(call: Call) -> OutputShapes:
    (batch, length, features), (rows, columns) = call.shape(0, rank=3), call.shape(1, rank=2)
    same_extent(features, rows, "the input's features and the weight's")
    sizes = call.integers("qkv_hidden_sizes", ())
    hidden, heads = sizes[2] if sizes else split_evenly(columns, 3, "a weight"), call.integer("num_heads")
    past = 8 if call.node.op_type == "QAttention" else 4
    seen = call.shape(past, rank=5)[3] if call.has(past) else 0
    if not (call.has(past) and call.flag("past_present_share_buffer")):
        seen = plus(seen, length)
    return [(batch, length, hidden), (2, batch, heads, seen, split_evenly(hidden, heads, "a hidden size"))]


def multi_head_macs(call: Call, past: int = 6, used: int = 8) -> Size:
    query, key = call[0], call.optional(1)
    if key is None:
        keys, widths = query[1], query[2:] // 3 * 2
    elif key.rank == 4:
        # Cross attention over keys and values that are already split into heads. There is no cache to add.
        return query[:2] * key[2] * (query[2] + call[2][1] * call[2][3])
    else:
        keys, widths = key[1], query[2] + (query[2] if key.rank == 5 else call[2][2])
    return query[:2] * (keys + cached_keys(call, past, used)) * widths


@define("MultiHeadAttention", MICROSOFT, macs=multi_head_macs)
def multi_head_attention(call: Call) -> OutputShapes:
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


def grouped_macs(call: Call, total: int = 6) -> Size:
    query, key = call[0], call.optional(1)
    heads = call.count("num_heads", least=1)
    width = query[2] if key else query[2] // (heads + 2 * call.count("kv_num_heads")) * heads
    # A cache may be a buffer of fixed size, so the stated total comes before the cache's shape.
    keys = call[total].scalar if call.has(total) else None
    if keys is None:
        keys = (key or query)[1] + cached_keys(call, 3)
    return 2 * query.rows * keys * width


def grouped_head_size(call: Call, hidden: Extent) -> Extent:
    """Without keys as input 1, the query holds the keys and the values too."""
    heads = call.integer("num_heads") + (0 if call.has(1) else 2 * call.integer("kv_num_heads"))
    return split_evenly(hidden, heads, "a hidden size")


def cache_type(call: Call) -> DType | None:
    return call.dtype(3) or call.dtype(0)


@define("GroupQueryAttention", MICROSOFT, types=(0, cache_type, cache_type, 0), macs=grouped_macs)
def group_query_attention(call: Call) -> OutputShapes:
    batch, length, hidden = call.shape(0, rank=3)
    heads, kv_heads = call.integer("num_heads"), call.integer("kv_num_heads")
    size = grouped_head_size(call, hidden)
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


@define("FlexAttention", "ai.onnx.preview", macs=_attention_macs)
def flex_attention(call: Call) -> OutputShapes:
    return (*call.shape(0, rank=4)[:3], call.shape(2, rank=4)[3])


@define("RelativePositionBias", MICROSOFT)
def relative_position_bias(call: Call) -> OutputShapes:
    return 1, call.shape(0, rank=2)[1], call.size(1), call.size(2)


def cached_keys(call: Call, past: int, used: int | None = None) -> Size:
    """The keys in the cache that is input `past`. Input `used` tells how much of a cache of fixed size is filled."""
    if not call.has(past):
        return 0
    if used is None or not call.has(used):
        return call[past][-2]
    length = call[used].scalar
    if length is None:
        raise Unknown(f"the length of its cache is the value of {call[used].name!r}")
    return length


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
