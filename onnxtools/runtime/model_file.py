"""The file that a session opens. For most models that is their own, and then onnx, which is slow to import, is not."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from onnxtools.formats.loader import is_text
from onnxtools.formats.onnx_records import Origin
from onnxtools.model import Model


@contextmanager
def model_file(model: Model, extra_outputs: Sequence[str] = ()) -> Iterator[Path]:
    """The model's own file, or a copy if it is piped in, in memory or text.

    With `extra_outputs`, it is a copy in ONNX format.
    Raises `WeightsError` if the file or its weight files are no longer those that were loaded.
    """
    source = model._source
    _require_unchanged(model)
    if source.place and not is_text(source) and not extra_outputs:
        yield source.place
        _require_unchanged(model)
        return
    with tempfile.TemporaryDirectory(prefix="onnxtools-") as folder:
        path = Path(folder, f"model.{'onnx' if extra_outputs else model.format}")
        if model.format == "ort" and not extra_outputs:
            with source.open() as original, open(path, "wb") as copy:
                shutil.copyfileobj(original, copy)
        else:
            _write_onnx(model, extra_outputs, path)
        yield path


def _write_onnx(model: Model, extra_outputs: Sequence[str], path: Path) -> None:
    from onnxtools.formats.saving import write_model
    from onnxtools.formats.skeleton import Skeleton
    from onnxtools.rewrite.draft import Draft
    from onnxtools.rewrite.exposing import Exposer

    if extra_outputs:
        exposer = Exposer(Draft.of(model), model)
        for name in extra_outputs:
            exposer.expose(name)
        exposer.write(path)
    else:
        skeleton = Skeleton(model)
        write_model(skeleton.proto(), skeleton, path, external=bool(model.external_files))


def _require_unchanged(model: Model) -> None:
    weights = model._origin.tensors.weight_files.sources() if isinstance(model._origin, Origin) else []
    for source in (model._source, *weights):
        next(source.read_at(0, 1), None)
