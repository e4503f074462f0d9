import numpy as np
import pytest

from onnxtools import load
from onnxtools.inputs.batch_axes import find_batch
from onnxtools.inputs.generated import FeedMaker, Recipe
from onnxtools.inputs.sizing import PreferredSizes
from onnxtools.runtime.session import Runtime, Session
from onnxtools.verify.input_search import first_run
from onnxtools.verify.settings import read_settings


@pytest.fixture
def generate(save):
    def generate(text, rows=3, size=12, input_shapes=None):
        model = load(save(text))
        maker = FeedMaker([model], find_batch(model).likeliest, {}, {}, input_shapes or {})
        return maker.make(Recipe(PreferredSizes(size)), rows)

    return generate


@pytest.fixture
def run_first(save):
    def run_first(text):
        model = load(save(text))
        with Runtime() as runtime, Session(runtime, model) as session:
            return first_run(session, read_settings([model]))

    return run_first


def test_ids_are_seeded_and_cover_their_table_after_what_is_added_to_them(generate):
    text = """g (int64[b,n] mask) => (float[b,n] y) <float[6] table = {1,2,3,4,5,6}, int64 two = {2}>
        { shifted = Add(mask, two)  y = Gather(table, shifted) }"""
    assert set(generate(text)["mask"].ravel()) == {0, 1, 2, 3}
    np.testing.assert_array_equal(generate(text)["mask"], generate(text)["mask"])


@pytest.mark.parametrize(
    ("declared", "nodes", "kept"),
    [
        ("int64[b,n] m", "k = Cast<to=9>(m)  y = Where(k, x, low)", 1),
        ("bool[b,n] m", "y = Where(m, low, x)", 0),
        ("bool[b,n] m", "k = Not(m)  y = Where(k, low, x)", 1),
        ("int32[b,n] m", "f = Cast<to=1>(m)  o = Sub(one, f)  s = Mul(o, low)  y = Add(x, s)", 1),
    ],
)
def test_a_mask_is_padded_to_another_length_in_each_row_and_one_has_a_gap(declared, nodes, kept, generate):
    mask = generate(f"g (float[b,n] x, {declared}) => (y) <float low = {{-1e9}}, float one = {{1}}> {{ {nodes} }}")["m"]
    lengths = (mask == kept).sum(axis=1)
    expected = np.arange(12) < lengths[:, None]
    expected[1, [1, lengths[1]]] = False, True
    np.testing.assert_array_equal(mask == kept, expected)
    assert len(set(lengths)) == 3
    assert 0 < lengths.min() < lengths.max() < 12


def test_lengths_differ_and_the_longest_fills_the_sequence(generate):
    text = """g (float[9,batch,2] x, int32[batch] n, float[1,3,2] w, float[1,3,3] r) => (y)
        { y = RNN<hidden_size=3>(x, w, r, "", n) }"""
    lengths = generate(text)["n"]
    assert (len(set(lengths)), lengths.max(), lengths.min() > 0) == (3, 9, True)


def test_ids_end_in_the_padding_that_the_graph_looks_for(generate):
    text = """g (int64[b,n] ids) => (y, pad) <float[9] table = {1,2,3,4,5,6,7,8,9}, int64 seven = {7}>
        { y = Gather(table, ids)  pad = Equal(ids, seven) }"""
    ids = generate(text)["ids"]
    assert (ids[:, -1] == 7).all()
    assert len(set((ids == 7).argmax(axis=1))) == 3


def test_neighbouring_rows_differ_where_there_are_two_values(generate):
    kinds = generate("g (int64[b] k) => (y) <float[2] table = {1,2}> { y = Gather(table, k) }", rows=9)["k"]
    assert (kinds[1:] != kinds[:-1]).all()


def test_a_sample_rate_and_a_divisor_get_values_that_make_sense(generate):
    feeds = generate("g (float[b,n] x, int64 sr, float[1] speed) => (y) { y = Div(x, speed) }")
    assert feeds["sr"] == 16000
    assert 0.5 < feeds["speed"] < 2


DECODER = """g (int64[b,new] ids, float[b,old] past, float[b,all] mask) => (float[b,all] y, float[b,k] present)
    { f = Cast<to=1>(ids)  present = Concat<axis=1>(past, f)  y = Mul(present, mask) }"""


def test_a_decoders_mask_covers_its_cache_and_its_new_tokens(generate):
    ids, past, mask = generate(DECODER).values()
    assert mask.shape[1] == past.shape[1] + ids.shape[1] > ids.shape[1] > 1


def test_a_given_shape_solves_a_sum_of_dims(generate):
    text = DECODER.replace("float[b,all] mask", 'float[b,"old + new"] mask')
    assert generate(text, input_shapes={"mask": (3, 9), "ids": (3, 2)})["past"].shape == (3, 7)


def test_a_mask_that_gives_nan_is_taken_the_other_way_round(run_first):
    feeds, outputs = run_first("""g (float[2,4] mask) => (y) <int64 first = {0}, float one = {1}>
        { m = Gather<axis=1>(mask, first)  kept = Sub(one, m)  y = Log(kept) }""")
    assert np.isfinite(outputs["y"]).all()
    assert set(feeds["mask"].ravel()) == {0, 1}


def test_other_values_are_tried_until_the_output_follows_them(run_first):
    _, outputs = run_first("g (float[2,32] x) => (y) <float high = {100}> { d = Sub(x, high)  y = Relu(d) }")
    assert outputs["y"].any()
