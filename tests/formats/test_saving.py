import errno
import os
import shutil
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from onnxtools.edit.converting import edit_model
from onnxtools.errors import OnnxToolsError, WeightsError
from onnxtools.formats import saving
from onnxtools.formats.loader import load
from onnxtools.formats.skeleton import Skeleton

UNKNOWN_FIELD = b"\xfa\x3f\x03new"


def weight(name, size=600):
    return numpy_helper.from_array(np.random.default_rng(len(name)).normal(size=size).astype(np.float32), name)


def everywhere():
    """A large tensor in each place that can hold one, with fields that onnx doesn't know on the way there."""
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 21, "own" : 1]>
        g (float[600] x, bool c) => (float[600] y) { k = Constant<value = float {0}>()  a = Add(x, w)  f = own.F(a)
            y = If(c) <then_branch = t () => (float[600] p) { p = Add(f, inner) }, else_branch = e () => (float[600] q)
            { q = Add(f, k) }> }
        <domain: "own", opset_import: ["" : 21]> F (i) => (o) { j = Constant<value = float {0}>()  o = Mul(i, j) }""")
    model.graph.initializer.append(weight("w"))
    model.graph.node[0].attribute[0].t.CopyFrom(weight("constant"))
    model.graph.node[3].attribute[0].g.initializer.append(weight("inner"))
    model.functions[0].node[0].attribute[0].t.CopyFrom(weight("function's own"))
    for message in (model, model.graph, model.graph.node[0], model.graph.initializer[0]):
        message.MergeFromString(UNKNOWN_FIELD)
    return model


def rewrite(path, target, **options):
    skeleton = Skeleton(load(path))
    saving.write_model(skeleton.proto(), skeleton, target, **options)
    return target


def values(path):
    return [tensor.numpy().tolist() for tensor in load(path).iter_tensors()]


@pytest.fixture
def external(tmp_path):
    (tmp_path / "in").mkdir()
    path = tmp_path / "in" / "model.onnx"
    onnx.save(everywhere(), path, save_as_external_data=True, location="weights", convert_attribute=True)
    return path


def test_an_unedited_model_is_written_byte_for_byte(save, tmp_path):
    model = everywhere()
    indices = numpy_helper.from_array(np.arange(600), "indices")
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(weight("sparse"), indices, [999]))
    model.graph.initializer.append(numpy_helper.from_array(np.array(["word"] * 600, object), "words"))
    path = save(model)
    assert rewrite(path, tmp_path / "copy.onnx").read_bytes() == path.read_bytes()


@pytest.mark.parametrize("dtype", [onnx.TensorProto.FLOAT, onnx.TensorProto.INT64, onnx.TensorProto.FLOAT16])
def test_typed_fields_keep_their_values(dtype, save, tmp_path):
    model = everywhere()
    model.graph.initializer.append(helper.make_tensor("typed", dtype, [2000], range(-1000, 1000)))
    copy = onnx.load(rewrite(save(model), tmp_path / "copy.onnx"))
    assert numpy_helper.to_array(copy.graph.initializer[-1]).tolist() == list(range(-1000, 1000))


def test_a_model_too_large_for_one_file_gets_a_weight_file(save, tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "LARGEST_FILE", 5000)
    path = save(everywhere())
    copy = rewrite(path, tmp_path / "copy.onnx")
    assert copy.stat().st_size < 5000
    assert values(copy) == values(path)
    assert onnx.load(copy).graph.initializer[0].raw_data == weight("w").raw_data


def test_an_external_target_shape_comes_inline_where_shape_inference_can_read_it(save, tmp_path):
    model = onnx.load(save("g (float[1,600] x) => (float[2,300] y) { a = Add(x, w)  y = Reshape(a, t) }"))
    model.graph.initializer.extend([weight("w"), numpy_helper.from_array(np.int64([2, 300]), "t")])
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    copy = rewrite(tmp_path / "model.onnx", tmp_path / "copy.onnx", external=True)
    assert [tensor.location for tensor in load(copy).graph.initializers] == ["copy.onnx.data", None]


def test_weights_come_inline_unless_a_weight_file_is_asked_for(external, tmp_path):
    """onnxsim's scratch output may have a weight file where the user's model has none."""
    copy = rewrite(external, tmp_path / "copy.onnx")
    assert (load(copy).external_files, values(copy)) == ((), values(external))


def test_external_weights_go_to_one_file_and_load_from_any_folder(external, tmp_path):
    expected = values(external)
    edit_model(external, shape=True, output=tmp_path / "out" / "new.onnx")
    shutil.rmtree(external.parent)
    moved = (tmp_path / "out").rename(tmp_path / "moved")
    assert sorted(os.listdir(moved)) == ["new.onnx", "new.onnx.data"]
    assert values(moved / "new.onnx") == expected
    onnx.checker.check_model(moved / "new.onnx")


@pytest.mark.parametrize("name", ["model.onnx", "weights", "link.onnx", "other"])
def test_the_input_and_its_weights_are_never_written_over(name, external):
    (external.parent / "link.onnx").symlink_to(external)
    os.link(external.parent / "weights", external.parent / "other.data")
    before = {path: path.read_bytes() for path in external.parent.iterdir()}
    with pytest.raises(OnnxToolsError, match="never written over"):
        edit_model(external, shape=True, output=external.parent / name)
    assert {path: path.read_bytes() for path in external.parent.iterdir()} == before


@pytest.mark.parametrize(("damage", "word"), [(os.unlink, "missing"), (lambda path: os.truncate(path, 99), "short")])
def test_a_missing_or_short_weight_file_is_an_error(damage, word, external, tmp_path):
    damage(external.parent / "weights")
    with pytest.raises(WeightsError, match=f"is {word}"):
        edit_model(external, shape=True, output_dir=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("stop", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_a_full_disk_or_ctrl_c_leaves_no_partial_file(stop, external, tmp_path):
    def progress(step, done, total):
        if step == "saving" and done > total / 2:
            raise stop

    with pytest.raises((KeyboardInterrupt, OnnxToolsError)):
        edit_model(external, shape=True, output_dir=tmp_path / "a" / "b", progress=progress)
    assert os.listdir(tmp_path) == ["in"]


@pytest.mark.parametrize("replacing", [False, True])
def test_a_stop_between_the_renames_leaves_what_was_there(replacing, external, tmp_path, monkeypatch):
    folder, replace = tmp_path / "out", os.replace
    folder.mkdir()
    if replacing:
        older = everywhere()
        older.graph.initializer.insert(0, weight("older"))
        onnx.save(older, folder / "new.onnx", save_as_external_data=True, location="new.onnx.data")
    existing = {path.name: path.read_bytes() for path in folder.iterdir()}
    assert len(existing) == 2 * replacing

    def interrupted(source, target):
        if target == folder / "new.onnx" and source.parent.name == "new":
            raise KeyboardInterrupt
        replace(source, target)

    monkeypatch.setattr(os, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        edit_model(external, shape=True, output=folder / "new.onnx")
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == existing


def test_memory_does_not_grow_with_the_weights(save, tmp_path):
    model = onnx.load(save("g (float[1,1] x) => (float[1,12000000] y) { y = Add(x, w) }"))
    model.graph.initializer.append(numpy_helper.from_array(np.ones(12_000_000, np.float32), "w"))
    path = save(model)
    tracemalloc.start()
    try:
        edit_model(path, batch=2, shape=True, verify=False, output_dir=tmp_path)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < path.stat().st_size / 2
