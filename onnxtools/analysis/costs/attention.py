"""MACs of attention: scores and weighted values, dense whatever the mask, plus the projections that are fused in.

The operands of `com.microsoft` are described in ONNX Runtime's docs/ContribOperators.md.
"""

from onnxtools.analysis.costs.operands import Call, Operand, macs_of, microsoft
from onnxtools.symbolic.formulas import Size


@macs_of("Attention", "ai.onnx.preview.FlexAttention")
def attention(call: Call) -> Size:
    query, key, value, past = call[0], call[1], call[2], call.optional(4)
    keys = key[-2] + (past[2] if past else 0)
    if query.rank == 4:
        return query.rows * keys * (query[3] + value[3])
    value_width = value[2] // call.number("kv_num_heads", least=1) * call.number("q_num_heads", least=1)
    return query.rows * keys * (query[2] + value_width)


def _head_widths(call: Call, weight: Operand) -> Size:
    """The widths of the queries and the values, added, for a weight that projects to queries, keys and values."""
    sizes = call.node.get("qkv_hidden_sizes")
    if isinstance(sizes, tuple) and len(sizes) == 3 and all(isinstance(size, int) and size >= 0 for size in sizes):
        return int(sizes[0] + sizes[2])
    return weight[1] // 3 * 2


def _past_length(call: Call, past: Operand | None, used: Operand | None) -> Size:
    """`used` tells how much of a cache of fixed size is filled."""
    if past is None:
        return 0
    if used is None:
        return past[-2]
    if used.scalar is None:
        raise call.uncountable(f"the length of its cache is the value of {used.label}")
    return used.scalar


def _self_attention(call: Call, past_length: Size) -> Size:
    tokens, weight = call[0], call[1]
    return tokens.rows * (weight.size + (tokens[1] + past_length) * _head_widths(call, weight))


@macs_of(*microsoft("Attention", "DecoderMaskedSelfAttention"))
def projected_attention(call: Call) -> Size:
    used = call.optional(6) if call.node.get("past_present_share_buffer") else None
    return _self_attention(call, _past_length(call, call.optional(4), used))


@macs_of("com.microsoft.QAttention")
def quantized_attention(call: Call) -> Size:
    return _self_attention(call, _past_length(call, call.optional(8), None))


@macs_of("com.microsoft.QOrderedAttention")
def ordered_attention(call: Call) -> Size:
    tokens, query, key, value = call[0], call[5], call[6], call[7]
    keys = tokens[1] + _past_length(call, call.optional(18), None)
    return tokens.rows * (query.size + key.size + value.size + keys * (query[1] + value[1]))


def _multi_head(call: Call, past: Operand | None, used: Operand | None) -> Size:
    query, key = call[0], call.optional(1)
    if key is None:
        keys, widths = query[1], query[2:] // 3 * 2
    elif key.rank == 4:
        # Cross attention over keys and values that are already split into heads. There is no cache to add.
        return query[:2] * key[2] * (query[2] + call[2][1] * call[2][3])
    else:
        keys, widths = key[1], query[2] + (query[2] if key.rank == 5 else call[2][2])
    return query[:2] * (keys + _past_length(call, past, used)) * widths


@macs_of("com.microsoft.MultiHeadAttention")
def multi_head_attention(call: Call) -> Size:
    return _multi_head(call, call.optional(6), call.optional(8))


@macs_of("com.microsoft.DecoderMaskedMultiHeadAttention")
def masked_multi_head_attention(call: Call) -> Size:
    return _multi_head(call, call.optional(5), call.optional(7))


def _grouped(call: Call, total: Operand | None) -> Size:
    query, key = call[0], call.optional(1)
    heads = call.number("num_heads", least=1)
    width = query[2] if key else query[2] // (heads + 2 * call.number("kv_num_heads")) * heads
    # A cache may be a buffer of fixed size, so the stated total comes before the cache's shape.
    keys = total.scalar if total else None
    if keys is None:
        keys = (key or query)[1] + _past_length(call, call.optional(3), None)
    return 2 * query.rows * keys * width


@macs_of("com.microsoft.GroupQueryAttention")
def group_query_attention(call: Call) -> Size:
    return _grouped(call, call.optional(6))


@macs_of("com.microsoft.SparseAttention")
def sparse_attention(call: Call) -> Size:
    if call[7].scalar is None:
        raise call.uncountable(f"the length of its cache is the value of {call[7].label}")
    return _grouped(call, call[7])


@macs_of("com.microsoft.PackedAttention")
def packed_attention(call: Call) -> Size:
    padded = call[3]
    return call[0].rows * call[1].size + padded.size * padded[1] * _head_widths(call, call[1])


@macs_of("com.microsoft.PackedMultiHeadAttention")
def packed_multi_head_attention(call: Call) -> Size:
    query, value, padded = call[0], call.optional(2), call[4]
    return padded.size * padded[1] * (query[1] + value[1] if value else query[1:] // 3 * 2)


@macs_of("com.microsoft.DecoderAttention")
def decoder_attention(call: Call) -> Size:
    query, cross, use_past, has_state = call[0], call[8].scalar, call[9].scalar, call[10].scalar
    if cross is None or use_past is None or has_state is None:
        raise call.uncountable("the values of its inputs choose what it computes")
    cached = call[6][2] if use_past and has_state else 0
    new = query[0] if not cross else 0 if use_past and has_state else call[1][0]
    return query.rows * (call[2].size + 2 * (cached + new) * query[2]) + new * query[1] * call[3].size


@macs_of(*microsoft("LongformerAttention", "QOrderedLongformerAttention", "DynamicSparseAttention"))
@macs_of(*microsoft("PagedAttention", "SparsePagedAttention"))
def attention_over_chosen_keys(call: Call) -> Size:
    raise call.uncountable("the values of its inputs choose the keys that it attends to")
