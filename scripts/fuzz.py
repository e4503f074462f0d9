"""Fuzz one of our two parsers: `fuzz.py onnx|ort [libFuzzer flags, such as -max_total_time=300]`. Needs atheris.

The corpus and any finding go to build/fuzz/. A finding is an error that is not an `OnnxToolsError`, a run of more than
10 seconds, or more than 2 GB of memory.
"""

import sys
import tempfile
from contextlib import suppress
from itertools import islice
from pathlib import Path

import atheris
import numpy as np
import onnx
from onnx import TensorProto, helper

with atheris.instrument_imports(include=["onnxtools"]):
    from onnxtools.analysis.summary import describe
    from onnxtools.errors import OnnxToolsError
    from onnxtools.formats import wire
    from onnxtools.render import dump, json_output, ortdump, summary

TOP = Path(__file__).resolve().parents[1]


def read_everything(path: Path) -> None:
    found = describe(path)
    model = found.model
    list(summary.summary_lines(found))
    list(dump.dump_lines(model, found.operators, dump.SECTIONS))
    json_output.dumps([summary.summary_json(found), dump.dump_json(model, found.operators, dump.SECTIONS)])
    if model.format == "ort":
        list(ortdump.ortdump_lines(model, verbose=True))
        json_output.dumps(ortdump.ortdump_json(model))
    for tensor in model.iter_tensors():
        with suppress(OnnxToolsError):
            list(islice(tensor.iter_chunks(1000), 10))


def every_storage() -> bytes:
    """A seed with each element type in its typed field, and a sparse and an external tensor."""
    numbers = [number for number in TensorProto.DataType.values() if number not in (0, TensorProto.STRING)]
    ones = (np.ones(9, helper.tensor_dtype_to_np_dtype(number)) for number in numbers)
    tensors = [helper.make_tensor(f"t{n}", n, [9], values) for n, values in zip(numbers, ones, strict=True)]
    external = TensorProto(name="e", data_type=1, dims=[2], data_location=TensorProto.EXTERNAL)
    external.external_data.add(key="location", value="model")
    external.external_data.add(key="offset", value="4")
    sparse = helper.make_sparse_tensor(tensors[0], onnx.numpy_helper.from_array(np.arange(9)), [3, 4])
    graph = helper.make_graph([], "g", [], [], [*tensors, external], sparse_initializer=[sparse])
    return helper.make_model(graph).SerializeToString()


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1] not in ("onnx", "ort"):
        sys.exit(__doc__)
    kind, corpus = sys.argv[1], TOP / "build" / "fuzz" / sys.argv[1]
    corpus.mkdir(parents=True, exist_ok=True)
    for sample in (TOP / "tests" / "samples").rglob(f"*.{kind}"):
        (corpus / sample.name).write_bytes(sample.read_bytes())
    if kind == "onnx":
        (corpus / "every_storage").write_bytes(every_storage())
    wire.CUT_FROM = 8  # So that small inputs reach the code that cuts payloads out.
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "model")

        def one_input(data: bytes) -> None:
            path.write_bytes(data)
            with suppress(OnnxToolsError):
                read_everything(path)

        flags = [f"-artifact_prefix={corpus}-", "-timeout=10", "-rss_limit_mb=2048", *sys.argv[2:]]
        atheris.Setup([sys.argv[0], str(corpus), *flags], one_input)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
