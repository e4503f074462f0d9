import json

import pytest

import onnxtools
from onnxtools.inputs.samples import read_samples

WORDS = ["[UNK]", "[CLS]", "[SEP]", "[PAD]", "a", "cat"]
BERT = "int64[{0}] input_ids, int32[{0}] attention_mask, int64[{0}] token_type_ids"


@pytest.fixture
def tokenizer(tmp_path):
    padding = {"strategy": {"Fixed": 16}, "direction": "Right", "pad_id": 3, "pad_type_id": 0, "pad_token": "[PAD]"}
    stored = {
        "version": "1.0",
        "padding": padding,
        "added_tokens": [],
        "pre_tokenizer": {"type": "Whitespace"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]},
        "model": {"type": "WordLevel", "vocab": {word: at for at, word in enumerate(WORDS)}, "unk_token": "[UNK]"},
    }
    path = tmp_path / "tokenizer.json"
    path.write_text(json.dumps(stored))
    return path


@pytest.fixture
def read(save, tmp_path, tokenizer):
    def read(signature, text="a cat\n", body="y = Constant <value_float = 1.0> ()", outputs="float[] y", **options):
        (tmp_path / "lines.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
        model = onnxtools.load(save(f"g ({signature}) => ({outputs}) {{ {body} }}"))
        return read_samples([model], {"inputs": tmp_path / "lines.txt", "tokenizer": tokenizer} | options)

    return read


def lists(feeds):
    return {name: array.tolist() for name, array in feeds.items()}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_each_line_is_a_sample_of_its_own_length(read, encoding):
    first, second = read(BERT.format("N,T"), "a cat\r\n\r\n cat".encode(encoding))
    assert lists(first.feeds) == {"input_ids": [[1, 4, 5, 2]], "attention_mask": [[1] * 4], "token_type_ids": [[0] * 4]}
    assert second.feeds["input_ids"].tolist() == [[1, 5, 2]]
    assert second.source.endswith("lines.txt:3")


def test_a_fixed_length_pads_or_cuts_and_a_fixed_batch_repeats(read):
    samples = read(BERT.format("2,5"), "cat\na a a cat cat")
    short, long = (lists(sample.feeds) for sample in samples)
    assert short["input_ids"] == [[1, 5, 2, 3, 3]] * 2
    assert short["attention_mask"] == [[1, 1, 1, 0, 0]] * 2
    assert long["input_ids"] == [[1, 4, 4, 4, 2]] * 2
    assert "lines.txt:2" in samples.warnings[0]


def test_inputs_without_telling_names_go_by_their_use(read):
    body = """
        words = Constant <value = float[6] {0, 1, 2, 3, 4, 5}> ()  kinds = Constant <value = float[2] {0, 1}> ()
        k = Gather(kinds, a)  w = Gather(words, c)  keep = Cast <to = 9> (b)  y = Where(keep, w, k)"""
    feeds = read("int64[1,5] a, int64[1,5] b, int64[1,5] c", body=body).first
    assert lists(feeds) == {"a": [[0] * 5], "b": [[1, 1, 1, 1, 0]], "c": [[1, 4, 5, 2, 3]]}


def test_a_decoder_starts_with_an_empty_cache(read):
    signature = "int64[N,T] input_ids, int64[N,T] position_ids, float[N,P,1] past"
    body = """
        last = Constant <value_ints = [2]> ()  f = Cast <to = 1> (input_ids)  new = Unsqueeze(f, last)
        present = Concat <axis = 1> (past, new)  y = Softmax(present)"""
    feeds = read(signature, body=body, outputs="float[N,S,1] y, float[N,S,1] present").first
    assert feeds["past"].shape == (1, 0, 1)
    assert feeds["position_ids"].tolist() == [[0, 1, 2, 3]]


def test_a_string_input_takes_the_line_itself(read):
    assert lists(read("string[N,1] text", "a café\n", tokenizer=None).first) == {"text": [["a café"]]}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"tokenizer": None}, "need --tokenizer"),
        ({"text": "\n \n"}, "has no text"),
        ({"text": b"caf\xe9"}, "lines.txt: can't read it as UTF-8"),
        ({"normalize": "0..1"}, "is for pictures"),
    ],
)
def test_mistakes_are_named(read, options, cause):
    with pytest.raises(onnxtools.OnnxToolsError, match=cause):
        read(BERT.format("N,T"), **options)
