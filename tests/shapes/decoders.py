"""Tiny decoders with a cache, in the forms that exporters write. Each has one layer of 2 heads of 4, and 10 words."""

import numpy as np
import onnx

from tests.shapes.conftest import parse

WEIGHTS = {"words": (10, 8), "places": (64, 8), "w": (8, 8), "head": (8, 10)}

PLAIN = """
g (int64[batch, seq] ids, int64[batch, total] mask, {inputs}) => (float[?, ?, 10] logits, {outputs}) {{
    zero = Constant <value_int = 0> ()
    one = Constant <value_int = 1> ()
    two = Constant <value_int = 2> ()
    split = Constant <value_ints = [0, 0, 2, 4]> ()
    merge = Constant <value_ints = [0, 0, 8]> ()
    middle = Constant <value_ints = [1, 2]> ()
    front = Constant <value_ints = [0]> ()
    {unpack}
    x = Gather (words, ids)
    {positions}
    h = MatMul (placed, w)
    by_head = Reshape (h, split)
    q = Transpose <perm = [0, 2, 1, 3]> (by_head)
    keys = Concat <axis = 2> (k, q)
    values = Concat <axis = 2> (v, q)
    turned = Transpose <perm = [0, 1, 3, 2]> (keys)
    scores = MatMul (q, turned)
    bias = Cast <to = 1> (mask)
    wide = Unsqueeze (bias, middle)
    masked = Add (scores, wide)
    weights = Softmax (masked)
    mixed = MatMul (weights, values)
    by_token = Transpose <perm = [0, 2, 1, 3]> (mixed)
    y = Reshape (by_token, merge)
    logits = MatMul (y, head)
    {pack}
}}"""
APART = {
    "inputs": "float[batch, 2, past, 4] k, float[batch, 2, past, 4] v",
    "outputs": "float[?, 2, ?, 4] keys, float[?, 2, ?, 4] values",
    "unpack": "",
    "pack": "",
    "positions": "placed = Identity (x)",
}
STACKED = APART | {
    "inputs": "float[2, batch, 2, past, 4] cache",
    "outputs": "float[2, ?, 2, ?, 4] present",
    "unpack": "k = Gather (cache, zero)  v = Gather (cache, one)",
    "pack": "a = Unsqueeze (keys, front)  b = Unsqueeze (values, front)  present = Concat <axis = 0> (a, b)",
}
COUNTED_POSITIONS = APART | {
    "positions": """
    cache_shape = Shape (k)
    ids_shape = Shape (ids)
    start = Gather (cache_shape, two)
    count = Gather (ids_shape, one)
    end = Add (start, count)
    at = Range (start, end, one)
    p = Gather (places, at)
    placed = Add (x, p)"""
}
GIVEN_POSITIONS = APART | {
    "inputs": f"int64[batch, seq] position_ids, {APART['inputs']}",
    "positions": "p = Gather (places, position_ids)  placed = Add (x, p)",
}

FUSED = """
g (int64[batch, seq] ids, int64[batch, total] mask, float[batch, 2, past_length, width] k,
   float[batch, 2, past_length, width] v)
   => (float[?, ?, 10] logits, float[?, 2, ?, ?] keys, float[?, 2, ?, ?] values) {
    one = Constant <value_int = 1> ()
    axes = Constant <value_ints = [1]> ()
    x = Gather (words, ids)
    h = MatMul (x, w)
    used = ReduceSum <keepdims = 0> (mask, axes)
    last = Sub (used, one)
    last32 = Cast <to = 6> (last)
    mask_shape = Shape (mask)
    length = Gather (mask_shape, one)
    length32 = Cast <to = 6> (length)
    y, keys, values = com.microsoft.GroupQueryAttention <num_heads = 2, kv_num_heads = 2>
        (h, h, h, k, v, last32, length32)
    logits = MatMul (y, head)
}"""


def with_weights(text, weights):
    model = parse(text)
    for name, shape in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(shape, np.float32), name))
    return model


def decoder(form=APART, **renamed):
    """`renamed` gives dims other names, or sizes."""
    model = with_weights(PLAIN.format(**form), WEIGHTS)
    for dim in (dim for value in model.graph.input for dim in value.type.tensor_type.shape.dim):
        new = renamed.get(dim.dim_param)
        if new is not None:
            setattr(dim, "dim_value" if isinstance(new, int) else "dim_param", new)
    return model


def fused_decoder():
    """As ONNX Runtime's builder writes it, but with heads of 8, which its kernel needs."""
    return with_weights(FUSED, {"words": (10, 16), "w": (16, 16), "head": (16, 10)})
