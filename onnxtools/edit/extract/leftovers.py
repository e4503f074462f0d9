"""An anonymized model must not lie beside the real weights or test data of the model that it replaces."""

from collections.abc import Iterator
from pathlib import Path

from onnxtools.edit.extract.test_data import iter_real_data
from onnxtools.errors import OnnxToolsError
from onnxtools.formats.outputs import OutputFiles, data_path, is_stream
from onnxtools.formats.overwriting import existing_model


def refuse_leftovers(target: str, outputs: OutputFiles) -> None:
    """Call it once all the files are staged."""
    changed = outputs.changed_files()
    for path in () if is_stream(target) else _iter_companions(target):
        if path.is_file() and path.resolve() not in changed:
            raise OnnxToolsError(
                f"{path} is left from an earlier {target}, and is not anonymized. Remove it, or use another folder."
            )


def _iter_companions(target: str) -> Iterator[Path]:
    yield data_path(target)
    if earlier := existing_model(target):
        yield from (file.path for file in earlier.external_files if file.path)
        ends = {value.name for value in (*earlier.graph.inputs, *earlier.graph.outputs)}
        yield from iter_real_data(Path(target).parent, ends)
