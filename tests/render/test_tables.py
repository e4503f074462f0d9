import os
import pty
import re
import termios

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from onnxtools.render.tables import Items, Style
from onnxtools.render.wrapping import middle, screen_width, text_width, wrap

NAMES = st.text("abc/._0é宽\u0301", min_size=1, max_size=120)
COUNTS = st.integers(0, 10**13).map("{:,}".format)


def table(width, rows, align, header=()):
    return list(Style(width=width).table(header, rows, align))


@given(st.lists(st.tuples(NAMES, NAMES, COUNTS, COUNTS), min_size=1, max_size=5), st.integers(64, 130))
def test_any_table_fits_with_its_numbers_whole_and_aligned(rows, width):
    lines = table(width, rows, "<<>>")
    assert len({cell_len(line) for line in lines}) == 1 and cell_len(lines[0]) <= width
    assert [line.split()[-2:] for line in lines] == [list(row[2:]) for row in rows]


@given(NAMES)
def test_widths_are_those_that_rich_measures(name):
    assert text_width(name) == cell_len(name)


def test_a_pipe_gets_every_cell_whole():
    assert table(None, [("n" * 300, "1"), ("m", "22")], "<>") == [f"  {'n' * 300}   1", "  m  22"]


def test_a_name_loses_its_middle_and_keeps_its_branch_and_its_mark():
    (line,) = table(40, [("│  └─ start" + "_" * 50 + "end *", "1,000")], "<>")
    assert re.fullmatch(r"  │  └─ start_+\.\.\._+end \*  1,000", line) and len(line) == 40


@pytest.mark.parametrize("width", range(8, 30))
def test_no_number_in_a_name_is_cut(width):
    assert set(re.findall(r"\d+", middle("/layer.1234/block.5678/MatMul_90", width))) <= {"1234", "5678", "90"}


def test_names_are_cut_where_they_stay_different():
    rows = [(f"/model/encoder/layers.{layer}/attention/self/query_projection/MatMul",) for layer in range(3)]
    assert len(set(table(40, rows, "<"))) == 3


@pytest.mark.parametrize(
    ("cell", "side"),
    [
        ("largest difference 1.5e-07, cosine 0.999999, SQNR 131.2 dB", "<"),
        ("[p2o.DynamicDimension.0, 3, 1280, p2o.DynamicDimension.2]", "<"),
        ("134479872*batch_size*sequence_length*(34560*total_length + 134479872)", ">"),
        ("1,003,487,232,000,000,000 (891.3 PiB)", ">"),
    ],
)
def test_what_is_no_name_goes_on_in_the_next_line(cell, side):
    lines = table(32, [(cell,)], side)
    assert len(lines) > 1 and max(map(len, lines)) <= 32
    assert "".join("".join(lines).split()) == "".join(cell.split())
    assert re.findall(r"\d[\d,.e-]*", "\n".join(lines)) == re.findall(r"\d[\d,.e-]*", cell)


def test_a_listing_loses_whole_items():
    assert table(30, [(Items("12 MatMul, 1,200 Add, 3 LayerNormalization"),)], "<") == ["  12 MatMul, 1,200 Add, ..."]


def test_a_number_sticks_out_of_a_screen_that_is_too_narrow_for_it():
    assert table(5, [("1,234,567",)], ">") == ["  1,234,567"]


@pytest.mark.parametrize(("width", "cells"), [(None, 20), (100, 20), (15, 10), (9, 0)])
def test_bars_take_the_room_that_is_left(width, cells):
    lines = Style(bars=True, width=width).table((), [("a",), ("b",), ("c",)], "<", [1.0, 0.5])
    assert [line.count("█") for line in lines] == [cells, cells // 2, 0]


def test_prose_keeps_a_number_with_its_unit():
    assert wrap("the peak is 4.5 MiB here", 18, "- ", "  ") == ["- the peak is", "  4.5 MiB here"]


@pytest.mark.parametrize(("columns", "size", "width"), [("", 93, 93), ("61", 93, 61), ("0", 93, 93), ("wide", 0, 80)])
def test_the_width_is_the_terminals_unless_columns_is_set(monkeypatch, columns, size, width):
    monkeypatch.setenv("COLUMNS", columns)
    assert screen_width() is None
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, size))
    with open(theirs, "w") as terminal, monkeypatch.context() as patch:
        patch.setattr("sys.stdout", terminal)
        assert screen_width() == width
    os.close(ours)


@pytest.mark.parametrize("head_share", [0.05, 0.4, 0.8])
def test_a_path_keeps_its_last_step(head_share):
    assert middle("model/layers.0/post_attention_layernorm", 30, head_share).endswith("post_attention_layernorm")
