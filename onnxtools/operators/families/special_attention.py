"""ONNX Runtime's attention operators for one use each: beam search, tokens without padding, sparse or paged keys."""

from onnxtools.dtypes import BY_NAME, DType
from onnxtools.operators.axes import plus, split_evenly, times, with_extent
from onnxtools.operators.call import Call, OutputShapes, Unknown
from onnxtools.operators.facts import Extent, Shape
from onnxtools.operators.families.attention import (
    cache_type,
    cached_keys,
    grouped_head_size,
    grouped_macs,
    head_widths,
    multi_head_macs,
)
from onnxtools.operators.registry import FLOAT, INT32, MICROSOFT, define, keeps_shape
from onnxtools.symbolic.formulas import Size


def _optional_shape(call: Call, index: int) -> Shape | None:
    return call.fact(index).shape if call.has(index) else None


def _decoder_keys(call: Call) -> tuple[Size, Size]:
    """The keys that come from the cache, and those that are projected now."""
    query, cross, use_past, has_state = call[0], call[8].scalar, call[9].scalar, call[10].scalar
    if cross is None or use_past is None or has_state is None:
        raise Unknown("the values of its inputs choose what it computes")
    if use_past and has_state:
        return call[6][2], 0 if cross else query[0]
    return 0, call[1][0] if cross else query[0]


def _decoder_macs(call: Call) -> Size:
    query, (cached, new) = call[0], _decoder_keys(call)
    return query.rows * (call[2].size + 2 * (cached + new) * query[2]) + new * query[1] * call[3].size


@define("DecoderAttention", MICROSOFT, macs=_decoder_macs)
def decoder_attention(call: Call) -> OutputShapes:
    query, heads = call.shape(0, rank=3), call.integer("num_heads")
    try:
        keys: Extent = sum(_decoder_keys(call))
    except Unknown:
        keys = None
        call.lose("the values of its inputs choose the length of its cache", by_values=True)
    cache = (query[1], heads, keys, split_evenly(query[2], heads, "a hidden size"))
    return [query, cache, cache]


def _scores_type(call: Call) -> DType | None:
    """With float16 inputs, the scores may be of either type."""
    return FLOAT if call.dtype(0) == FLOAT else None


@define(
    "DecoderMaskedMultiHeadAttention",
    MICROSOFT,
    types=(0, 0, 0, _scores_type),
    macs=lambda call: multi_head_macs(call, past=5, used=7),
)
def masked_multi_head_attention(call: Call) -> OutputShapes:
    (batch, length, hidden), heads = call.shape(0, rank=3), call.integer("num_heads")
    if call.has(2) and len(call.shape(2)) == 4:
        _, _, seen, size = call.shape(2)
        width = times(heads, size)
    else:
        width = call.shape(2, rank=3)[2] if call.has(2) else split_evenly(hidden, 3, "a hidden size")
        seen = plus(call.size(7), length) if call.has(7) and len(call.node.outputs) > 3 else None
    # The cache is one buffer, which the present one shares.
    return [(batch, length, width), _optional_shape(call, 5), _optional_shape(call, 6), (batch, heads, length, seen)]


def _packed_macs(call: Call) -> Size:
    padded = call[3]
    return call[0].rows * call[1].size + padded.size * padded[1] * head_widths(call, call[1])


@define("PackedAttention", MICROSOFT, macs=_packed_macs)
def packed_attention(call: Call) -> OutputShapes:
    sizes = call.integers("qkv_hidden_sizes", ())
    return call.shape(0, rank=2)[0], sizes[2] if sizes else split_evenly(call.shape(1, rank=2)[1], 3, "a weight")


def _packed_multi_head_macs(call: Call) -> Size:
    query, value, padded = call[0], call.optional(2), call[4]
    return padded.size * padded[1] * (query[1] + value[1] if value else query[1:] // 3 * 2)


@define("PackedMultiHeadAttention", MICROSOFT, macs=_packed_multi_head_macs)
def packed_multi_head_attention(call: Call) -> OutputShapes:
    if call.has(2):
        return call.shape(0, rank=2)[0], call.shape(2, rank=2)[1]
    tokens, heads, _, size = call.shape(0, rank=4)
    return tokens, times(heads, size)


def _ordered_macs(call: Call) -> Size:
    tokens, query, key, value = call[0], call[5], call[6], call[7]
    keys = tokens[1] + cached_keys(call, 18)
    return tokens.rows * (query.size + key.size + value.size + keys * (query[1] + value[1]))


@define("QOrderedAttention", MICROSOFT, macs=_ordered_macs)
def ordered_attention(call: Call) -> OutputShapes:
    return with_extent(call.shape(0, rank=3), 2, call.shape(7, rank=2)[1])


def _grouped_output(call: Call, rank: int) -> Shape:
    query = call.shape(0, rank)
    size = call.integer("v_head_size", 0) or grouped_head_size(call, query[-1])
    return with_extent(query, -1, times(call.integer("num_heads"), size))


def _sparse_macs(call: Call) -> Size:
    if call[7].scalar is None:
        raise Unknown(f"the length of its cache is the value of {call[7].name!r}")
    return grouped_macs(call, total=7)


@define("SparseAttention", MICROSOFT, macs=_sparse_macs)
def sparse_attention(call: Call) -> OutputShapes:
    return [_grouped_output(call, 3), _optional_shape(call, 3), _optional_shape(call, 4)]


def _chosen_keys_macs(call: Call) -> Size:
    raise Unknown("the values of its inputs choose the keys that it attends to")


define("LongformerAttention QOrderedLongformerAttention", MICROSOFT, macs=_chosen_keys_macs)(keeps_shape)


@define("PagedAttention SparsePagedAttention", MICROSOFT, types=(0, 3, 4), macs=_chosen_keys_macs)
def paged_attention(call: Call) -> OutputShapes:
    return [_grouped_output(call, 2), _optional_shape(call, 3), _optional_shape(call, 4)]


def _dynamic_output_type(call: Call) -> DType | None:
    return BY_NAME["bfloat16"] if call.node.get("output_bf16") else call.dtype(0)


@define(
    "DynamicSparseAttention",
    MICROSOFT,
    types=(_dynamic_output_type, cache_type, cache_type, INT32),
    macs=_chosen_keys_macs,
)
def dynamic_sparse_attention(call: Call) -> OutputShapes:
    batch, _, hidden = call.shape(0, rank=3)
    call.lose("its specification leaves the length of the cache and the shape of the status open")
    cache = (batch, call.integer("kv_num_heads"), None, grouped_head_size(call, hidden))
    return [_grouped_output(call, 3), cache, cache, None]
