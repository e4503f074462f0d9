"""Compare the shape pass with the recorded outputs of ONNX's test models, with sizes given and with every axis free.

It installs the test models in a scratch folder. Exits 1 if a shape is wrong.
"""

import argparse
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import onnx
import runtime_wheels
from check_agreement import install_test_models

from onnxtools.operators.facts import Extent, Fact
from onnxtools.shapes.inference import infer
from onnxtools.symbolic.formulas import substitute

VERDICTS = RIGHT, UNKNOWN, WRONG = "right", "unknown", "wrong"
INDEX_TYPES = (onnx.TensorProto.INT32, onnx.TensorProto.INT64, onnx.TensorProto.BOOL)
SMALL = 16


def recorded_tensors(value: onnx.ValueInfoProto, path: Path) -> list[onnx.TensorProto] | None:
    """A tensor, or the tensors of a sequence. None for any other value."""
    if value.type.HasField("tensor_type"):
        return [onnx.load_tensor(path)]
    if value.type.sequence_type.elem_type.HasField("tensor_type"):
        return list(onnx.SequenceProto.FromString(path.read_bytes()).tensor_values)
    return None


def steers_shapes(tensor: onnx.TensorProto) -> bool:
    """Indices, scalars and short vectors such as scales, which a real model would hold as constants."""
    return (tensor.data_type in INDEX_TYPES or len(tensor.dims) < 2) and onnx.numpy_helper.to_array(
        tensor
    ).size <= SMALL


def set_inputs(graph: onnx.GraphProto, data: Path, *, free: bool) -> dict[str, int]:
    """Give the inputs their recorded sizes, or a dim for each axis that isn't empty. Returns the dims' sizes."""
    dims: dict[str, int] = {}
    weights = {tensor.name for tensor in graph.initializer}
    for index, value in enumerate([each for each in graph.input if each.name not in weights]):
        if not value.type.HasField("tensor_type"):
            # These models use one name for lengths that differ from item to item.
            for dim in value.type.sequence_type.elem_type.tensor_type.shape.dim:
                dim.ClearField("dim_param")
            continue
        tensor = onnx.load_tensor(data / f"input_{index}.pb")
        if steers_shapes(tensor):
            tensor.name = value.name
            graph.initializer.append(tensor)
            graph.input.remove(value)
            continue
        shape = [f"d{index}_{axis}" if free and length else length for axis, length in enumerate(tensor.dims)]
        dims.update((dim, length) for dim, length in zip(shape, tensor.dims, strict=True) if isinstance(dim, str))
        value.type.CopyFrom(onnx.helper.make_tensor_type_proto(tensor.data_type, shape))
    return dims


def _verdict(extent: Extent, length: int, dims: Mapping[str, int]) -> str:
    return UNKNOWN if extent is None else RIGHT if substitute(extent, dims) == length else WRONG


def iter_verdicts(fact: Fact, tensors: Sequence[onnx.TensorProto], dims: Mapping[str, int]) -> Iterator[str]:
    if fact.kind == "unknown":
        yield UNKNOWN
        return
    items = fact.items if fact.kind == "sequence" else (fact,)
    if items is None:
        yield _verdict(fact.length, len(tensors), dims)
        items = (fact.element or Fact(),) * len(tensors)
    yield RIGHT if len(items) == len(tensors) else WRONG
    for item, tensor in zip(items, tensors, strict=False):
        yield UNKNOWN if item.shape is None else RIGHT if len(item.shape) == len(tensor.dims) else WRONG
        for extent, length in zip(item.shape or (), tensor.dims, strict=False):
            yield _verdict(extent, length, dims)


def judge(path: Path, scratch: Path, *, free: bool) -> str:
    """The worst verdict on any output. One that is no tensor or sequence of tensors counts as unknown."""
    model, data = onnx.load(path), path.with_name("test_data_set_0")
    dims = set_inputs(model.graph, data, free=free)
    outputs = [recorded_tensors(value, data / f"output_{index}.pb") for index, value in enumerate(model.graph.output)]
    del model.graph.value_info[:]
    for value in model.graph.output:
        value.ClearField("type")
    onnx.save(model, scratch)
    shapes = infer(scratch)
    verdicts = {WRONG if shapes.conflicts else RIGHT}
    for fact, tensors in zip(shapes.graph.outputs, outputs, strict=True):
        verdicts.update([UNKNOWN] if tensors is None else iter_verdicts(fact, tensors, dims))
    return max(verdicts, key=VERDICTS.index)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--unknown", action="store_true", help="also name the models with an unknown shape")
    parser.add_argument("--wheels", type=Path, default=runtime_wheels.DEFAULT_FOLDER, help="a scratch folder")
    args = parser.parse_args()
    models = sorted(install_test_models(args.wheels).glob("*/*/model.onnx"))
    failed = not models
    for label, free in (("sizes given", False), ("every axis a free dim", True)):
        with tempfile.TemporaryDirectory() as folder:
            verdicts = {path: judge(path, Path(folder) / "model.onnx", free=free) for path in models}
        counts = Counter(verdicts.values())
        print(f"{label}: {len(models)} models, " + ", ".join(f"{counts[each]} {each}" for each in VERDICTS))
        for path, verdict in verdicts.items():
            if verdict == WRONG or (verdict == UNKNOWN and args.unknown):
                print(f"  {verdict}: {path.parent.name}")
        failed |= WRONG in counts
    return int(failed)


if __name__ == "__main__":
    raise SystemExit(main())
