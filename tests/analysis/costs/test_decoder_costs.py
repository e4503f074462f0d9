"""`analyze --context`, against formulas for the decoders in tests/shapes/decoders.py."""

import json
import pickle

import pytest

from onnxtools import OnnxToolsError, analyze
from tests.shapes.decoders import (
    APART,
    COUNTED_POSITIONS,
    FUSED,
    GIVEN_POSITIONS,
    STACKED,
    decoder,
    fused_decoder,
    with_weights,
)

N = 50


def macs(new, keys, width=8):
    """A projection, the scores, the weighted values and the head."""
    return new * (width * width + 2 * keys * width + width * 10)


def anonymous():
    """Every free axis has a name of its own, and no name says what its input is for."""
    model = decoder()
    for value in model.graph.input:
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            if dim.dim_param:
                dim.dim_param = f"{value.name}_{axis}".replace("mask", "m")
    model.graph.input[1].name = "second"
    next(node for node in model.graph.node if node.op_type == "Cast").input[0] = "second"
    return model


def without_dim_names():
    model = decoder()
    for dim in (dim for value in model.graph.input for dim in value.type.tensor_type.shape.dim):
        if dim.dim_param:
            dim.Clear()
    return model


FORMS = {
    "apart": decoder(),
    "stacked": decoder(STACKED),
    "counted positions": decoder(COUNTED_POSITIONS),
    "given positions": decoder(GIVEN_POSITIONS),
    "one name for every length": decoder(past="seq", total="seq"),
    "a sum as a name": decoder(total="past + seq"),
    "a sum that is only right for a step": decoder(total="past + 1"),
    "anonymous": anonymous(),
    "without dim names": without_dim_names(),
}


@pytest.mark.parametrize("model", FORMS.values(), ids=FORMS)
def test_cache_and_macs(save, model):
    analysis = analyze(save(model), context=N)
    cost = analysis.decoder
    token = 2 * 2 * 4 * 4
    assert (cost.context, cost.kv_bytes_per_token, cost.kv_bytes) == (N, token, token * N)
    assert (cost.prefill_macs, cost.decode_macs) == (macs(N, N), macs(1, N))
    assert pickle.loads(pickle.dumps(cost)) == cost


def test_the_peaks_are_those_of_the_same_sizes_given_by_hand(save):
    path = save(decoder())
    cost = analyze(path, dims={"batch": 3, "seq": 7}, context=N).decoder
    prefill = analyze(path, dims={"batch": 3, "seq": N, "past": 0, "total": N}).totals
    step = analyze(path, dims={"batch": 3, "seq": 1, "past": N - 1, "total": N}).totals
    assert (cost.prefill_peak_bytes, cost.decode_peak_bytes) == (
        prefill.peak_activation_bytes,
        step.peak_activation_bytes,
    )
    assert (cost.decode_macs, cost.kv_bytes, cost.dims) == (3 * macs(1, N), 3 * 64 * N, {"batch": 3})


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("length", ["Gather (mask_shape, one)", "ReduceMax <keepdims = 0> (used)"])
def test_a_fused_decoder_gets_its_head_size_from_the_graph(save, length, batch):
    text = FUSED.replace("Gather (mask_shape, one)", length)
    model = with_weights(text, {"words": (10, 16), "w": (16, 16), "head": (16, 10)})
    analysis = analyze(save(model), dims={"batch": batch}, context=200)
    cost = analysis.decoder
    assert (cost.dims, cost.kv_bytes_per_token) == ({"batch": batch, "width": 8}, batch * 2 * 2 * 8 * 4)
    assert (cost.prefill_macs, cost.decode_macs) == (batch * macs(200, 200, 16), batch * macs(1, 200, 16))
    assert cost.decode_peak_bytes > cost.kv_bytes
    assert analysis.warnings == ()


def test_a_sliding_window_limits_the_cache(save):
    window = APART | {
        "outputs": "float[?, 2, ?, 4] k2, float[?, 2, ?, 4] v2",
        "pack": """
            start = Constant <value_ints = [-15]> ()
            end = Constant <value_ints = [1000000000]> ()
            axis = Constant <value_ints = [2]> ()
            k2 = Slice (keys, start, end, axis)
            v2 = Slice (values, start, end, axis)""",
    }
    cost = analyze(save(decoder(window)), context=N).decoder
    assert (cost.kv_bytes, cost.decode_macs) == (64 * 15, macs(1, 16))


def test_a_decoder_of_single_steps_has_no_prefill(save):
    analysis = analyze(save(decoder(seq=1)), context=N)
    assert (analysis.decoder.prefill_macs, analysis.decoder.decode_macs) == (None, macs(1, N))
    assert "no prefill" in analysis.warnings[0]
    with pytest.raises(OnnxToolsError, match="always takes 4 tokens"):
        analyze(save(decoder(seq=4)), context=N)


def test_a_context_past_the_table_of_positions(save):
    with pytest.raises(OnnxToolsError, match=r"context of 65\. Gather node .* index 64 is out of range"):
        analyze(save(decoder(COUNTED_POSITIONS)), context=65)
    path = save(decoder(GIVEN_POSITIONS))
    assert analyze(path, context=64).warnings == ()
    assert "no positions for a context of 65" in analyze(path, context=65).warnings[0]


OTHERS = {
    "no cache": "g (float[n, 4] x) => (y) { y = Softmax (x) }",
    "two sequences joined": """
        g (float[b, n, 4] x, float[b, m, 4] z) => (y, u) { y = Concat <axis = 1> (x, z)  u = Relu (z) }""",
    "a state of fixed size": """
        g (int64[b, n] ids, float[1, b, 4] state) => (y, after) { y = Identity (ids)  after = Softmax (state) }""",
    "an upsampler": """
        g (int64[b, n] ids, float[b, 2, m] x) => (y, u) { y = Concat <axis = 2> (x, x)  u = Softmax (x) }""",
}


@pytest.mark.parametrize("text", OTHERS.values(), ids=OTHERS)
def test_other_models_get_exit_2(run, save, text):
    outcome = run("analyze", save(text), "--context", 8)
    assert (outcome.status, outcome.out) == (2, "")
    assert "decoder with a cache" in outcome.err


def test_it_is_refused_before_an_edit_is_saved(run, save, tmp_path):
    target = tmp_path / "edited.onnx"
    assert run("analyze", save(OTHERS["no cache"]), "--shape", "-o", target, "--context", 8).status == 2
    assert not target.exists()


def test_the_command_prints_and_the_keyword_is_checked(run, save):
    path = save(fused_decoder())
    assert f"{macs(N, N, 16):,}" in run("analyze", path, "--context", N).out
    assert json.loads(run("analyze", path, "--context", N, "--json").out)["decoder"]["kv_bytes"] == 128 * N
    assert json.loads(run("analyze", path, "--json").out)["decoder"] is None
    with pytest.raises(OnnxToolsError, match="context can't be 0"):
        analyze(path, context=0)
