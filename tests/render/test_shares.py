"""No table or picture gives a bare percentage while nodes are uncounted."""

import re

import pytest

from onnxtools import analyze
from tests.render.partly_counted import BY_VALUES, UNKNOWN


def bare_percentages(text):
    return re.findall(r"(?<![≤<\d.])\d+\.\d%", text)


@pytest.mark.parametrize("table", [["--op"], ["--modules"], ["--top", "3"]], ids=str)
def test_tables_say_what_shares_cover(run, save, table):
    unknown, by_values = (run("analyze", save(text), *table).out for text in (UNKNOWN, BY_VALUES))
    assert re.search(r"≤(50|100)\.0%", unknown)
    assert not bare_percentages(unknown)
    assert "%" not in by_values
    assert "cover only what was counted" in unknown and "onnxtools profile" in unknown
    assert "no shares are shown" in by_values and "--inputs" in by_values
    for text in (unknown, by_values):
        assert re.search(r"(back|Gemm) \* ", text)
        assert not re.search(r"(front|MatMul) \*", text)


def test_a_value_dim_is_explained_and_binding_it_brings_the_shares_back(run, save):
    path = save(BY_VALUES)
    text = run("analyze", path, "--info", "--modules").out
    assert re.search(r"model_MACs +at least 192\n", text)
    assert "MACs = 16*compress_1 + 192\n" in text
    assert "compress_1 is the length of axis 0 of picked" in text
    assert "Not Counted" not in text
    bound = run("analyze", path, "--modules", "--dim", "compress_1=4").out
    assert re.search(r"back +64 +0 +25\.0%", bound)
    assert "counted" not in bound


@pytest.mark.parametrize("suffix", ["dot", "mmd"])
@pytest.mark.parametrize("names", [[], ["picked"]], ids=["outline", "near"])
def test_pictures_say_so_too(run, save, tmp_path, suffix, names):
    def draw(text, *options):
        target = tmp_path / f"picture.{suffix}"
        assert run("inspect", save(text), *names, "--graph", target, *options).status == 0
        return re.sub(r"&?#(\d+);", lambda code: chr(int(code[1])), target.read_text(encoding="utf-8"))

    unknown, by_values = draw(UNKNOWN), draw(BY_VALUES)
    assert re.search(r"≤(50|100)\.0%", unknown)
    assert "Value dims: compress_1" in by_values
    assert not bare_percentages(unknown)
    assert "%" not in by_values
    assert "MACs unknown *" in unknown and "MACs unknown *" in by_values
    assert "cover only what was counted" in unknown and "no shares are shown" in by_values
    assert "25.0%" in bare_percentages(draw(BY_VALUES, "--dim", "compress_1=4"))


def test_the_record_says_what_shares_cover(save):
    assert analyze(save(UNKNOWN)).coverage == "part"
    assert analyze(save(BY_VALUES)).coverage == "unbound"
    assert analyze(save(BY_VALUES), dims={"compress_1": 0}).coverage == "all"
