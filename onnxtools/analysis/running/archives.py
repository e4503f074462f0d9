"""`--save`: each sample's outputs as an .npz archive that loads without pickle."""

import os
import re
import zipfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import PurePath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxtools.analysis.running.summaries import as_table
from onnxtools.arrays import standard_array
from onnxtools.errors import OnnxToolsError
from onnxtools.formats.outputs import OutputFiles, is_stream
from onnxtools.inputs.array_files import npz_names
from onnxtools.sources.source import FileSource


class Archives:
    """`place` is the one archive if it ends in .npz, and else a folder with one for each sample."""

    def __init__(self, files: OutputFiles, place: str, samples: int, inputs: Collection[str]) -> None:
        self._files, self._place, self._inputs = files, place, inputs
        self._is_folder = os.path.isdir(place) or not (place.lower().endswith(".npz") or is_stream(place))
        self._stems: dict[str, int] = {}
        if not self._is_folder and samples > 1:
            raise OnnxToolsError(f"{place} can hold one sample, and there are {samples:,}. Give --save a folder.")
        if not place or (self._is_folder and os.path.isfile(place)):
            raise OnnxToolsError(f"can't write {place!r}. Give --save a folder, or a name that ends in .npz.")
        if self._is_folder and samples <= 1 and not os.path.isdir(place) and re.search(r"\.[A-Za-z]+$", place):
            raise OnnxToolsError(f"--save writes .npz archives. Name one, or write {place}/ for a folder.")

    def stage(self, source: str, values: Mapping[str, Any]) -> str:
        """Returns the name that the archive will have."""
        name = os.path.join(self._place, f"{self._stem(source)}.npz") if self._is_folder else self._place
        path = self._files.stage(name, "arrays")
        self._refuse_sample(name, values)
        # `numpy.savez` would take an output called "file" for its own argument.
        with zipfile.ZipFile(path, "w") as archive:
            for key, array in _iter_arrays(values):
                with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, array, allow_pickle=False)
        return name

    def _stem(self, source: str) -> str:
        """After the sample's file: "data/3.npz" gives "3", and "lines.txt:7" gives "lines_7"."""
        name = re.sub(r"\.[A-Za-z]+(?=(:[0-9]+)?$)", "", PurePath(source).name)
        stem = unique = re.sub(r"[^\w.-]+", "_", name).strip("._")[:60] or "sample"
        while unique.lower() in self._stems:
            self._stems[stem.lower()] += 1
            unique = f"{stem}_{self._stems[stem.lower()]}"
        self._stems[unique.lower()] = 1
        return unique

    def _refuse_sample(self, name: str, values: Mapping[str, Any]) -> None:
        """Samples and saved outputs have the same kind of name, so a slip could replace one with the other."""
        held: list[str] = []
        if os.path.isfile(name):
            with suppress(OnnxToolsError):
                held = npz_names(FileSource(name))
        if any(key in self._inputs and key not in values for key in held):
            raise OnnxToolsError(f"{name} holds inputs of the model, and would be replaced. Choose another name.")


def _iter_arrays(values: Mapping[str, Any]) -> Iterator[tuple[str, NDArray[Any]]]:
    for name, value in values.items():
        if isinstance(value, np.ndarray):
            yield name, value.astype(str) if value.dtype == object else standard_array(value)
        elif table := as_table(value):
            yield f"{name}/keys", np.array(table[0])
            yield name, table[1]
        elif value is not None:
            yield from _iter_arrays({f"{name}/{index}": item for index, item in enumerate(value)})
