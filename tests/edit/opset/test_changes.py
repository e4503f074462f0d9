"""The table of changes against the installed onnx. A new onnx that needs an entry fails here."""

import dataclasses
from itertools import pairwise

import pytest
from onnx import defs

import onnxtools
from onnxtools.edit.opset import changes, stepping
from onnxtools.edit.opset.schemas import signature
from onnxtools.formats.installed_onnx import newest_opset

KNOWN_GAPS = {("LabelEncoder", 2), ("Pad", 2), ("Scan", 9), ("Tile", 6)}
"""Versions that nothing is raised to. docs/convert.md lists them."""


def iter_steps():
    for domain, name in sorted({(schema.domain, schema.name) for schema in defs.get_all_schemas()}):
        if domain in changes.REVIEWED:
            versions = dict.fromkeys(signature(domain, name, opset) for opset in range(1, newest_opset(domain) + 1))
            yield from ((domain, *pair) for pair in pairwise(filter(None, versions)))


def test_every_version_is_derivable_or_has_an_entry():
    steps = [step for step in iter_steps() if not step[1].deprecated or step[1].op_type == "GroupNormalization"]
    assert {(new.op_type, new.since) for _, old, new in steps if not changes.is_handled(old, new)} == KNOWN_GAPS
    lowerings = [(old, new) for domain, old, new in steps if not domain and new.since > changes.LOWEST_TARGET]
    waiting = [(new.op_type, new.since) for old, new in lowerings if not changes.is_handled(new, old)]
    assert waiting == [("GroupNormalization", 21)]  # Its older version is deprecated, so it is replaced.


def test_every_entry_names_a_version_that_exists():
    versions = {(new.op_type, new.since) for _, _, new in iter_steps()}
    assert stepping._REGISTERING
    assert {*changes.UP, *changes.DOWN, *changes.ADDITIONS, *changes._NEW_VALUES} <= versions


@pytest.fixture
def reviewed_up_to(monkeypatch):
    """Pretend that the later opsets came with a newer onnx."""

    def reviewed_up_to(opset):
        monkeypatch.setitem(changes.REVIEWED, "", opset)
        for table in ("UP", "DOWN"):
            kept = {key: adapter for key, adapter in getattr(changes, table).items() if key[1] <= opset}
            monkeypatch.setattr(changes, table, kept)
        changes.is_handled.cache_clear()

    yield reviewed_up_to
    changes.is_handled.cache_clear()


def test_an_unreviewed_version_passes_only_if_its_words_are_the_same(reviewed_up_to, parse, converted):
    reviewed_up_to(21)
    assert converted(parse("g (float[4] x) => (float[4] y) { y = Sin(x) }", 22), opset=21).graph.node
    pool = "g (float[1, 1, 4] x) => (float[1, 1, 3] y) { y = MaxPool<kernel_shape = [2]>(x) }"
    for source, target in ((22, 21), (21, 22)):
        with pytest.raises(onnxtools.OnnxToolsError, match="MaxPool changed in opset 22"):
            converted(parse(pool, source), opset=target)


def test_a_changed_default_alone_is_not_derivable():
    old = signature("", "Elu", 6)
    assert changes.is_handled(old, dataclasses.replace(old, since=30))
    assert not changes.is_handled(old, dataclasses.replace(old, since=30, attributes={"alpha": 2.0}))
