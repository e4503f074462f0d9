"""From what the user gave to the parts of samples: which files there are, of which form, and for which inputs."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from onnxtools.errors import OnnxToolsError
from onnxtools.inputs import array_files
from onnxtools.inputs.data_sets import read_values
from onnxtools.inputs.model_inputs import ModelInputs
from onnxtools.inputs.options import PICTURE_SUFFIXES, InputOptions, InputSource
from onnxtools.inputs.parts import Part, Sample
from onnxtools.sources.opening import open_source
from onnxtools.sources.source import Source
from onnxtools.wording import counted, listing

if TYPE_CHECKING:
    from onnxtools.inputs.pictures import PictureReader
    from onnxtools.inputs.text import TextEncoder

_FORMS = {".npz": "npz", ".npy": "npy", ".json": "json", ".pb": "pb", ".txt": "text"}
_FORMS |= dict.fromkeys(PICTURE_SUFFIXES, "picture")
_MAGIC = {
    b"PK\x03\x04": "npz",
    b"PK\x05\x06": "npz",
    b"\x93NUM": "npy",
    b"\x89PNG": "picture",
    b"\xff\xd8\xff": "picture",
}
_TEST_FILE = re.compile(r"(input|output)_([0-9]{1,9})\.pb")
_TEST_FOLDER = re.compile(r"test_data_set_[0-9]+")
_HIDDEN_ON_WINDOWS = ("thumbs.db", "desktop.ini")
_LONGEST_LABEL = 60


@dataclass(frozen=True, slots=True)
class _File:
    source: Source
    form: str
    name: str | None
    """Of the input that the user gave it to."""


class PartFinder:
    """Reads each argument of `--inputs` as a part of the samples."""

    def __init__(self, inputs: ModelInputs, options: InputOptions) -> None:
        self._inputs, self._options = inputs, options
        self.files: list[Source] = []
        self.warnings: list[str] = []
        self._named: set[str] = set()
        """The inputs that are given by name, which a file without a name is then not meant for."""
        self._encoders: dict[str | None, TextEncoder] = {}

    def find(self, given: Sequence[InputSource]) -> list[Part]:
        found: list[Part | _File] = []
        for number, item in enumerate(given):
            found += self._iter_found(item, "inputs" if len(given) == 1 else f"inputs[{number}]")
        forms = {each.form for each in found if isinstance(each, _File)}
        if self._options.get("tokenizer") and "text" not in forms:
            raise OnnxToolsError("--tokenizer is for lines of text, and --inputs has no .txt file.")
        for flag in ("normalize", "bgr"):
            if self._options.get(flag) and "picture" not in forms:
                raise OnnxToolsError(f"--{flag} is for pictures, and --inputs has none.")

        for each in found:
            if isinstance(each, Part):
                self._named |= each.names
            elif each.name is not None:
                self._named.add(each.name)
        parts: list[Part] = []
        for each in found:
            parts += [each] if isinstance(each, Part) else self._parts_of(each)
        return [part for part in parts if part.names or len(parts) == 1]

    def _iter_found(self, item: InputSource, label: str) -> Iterator[Part | _File]:
        if isinstance(item, Mapping):
            if item:
                yield self._part(label, list(item), partial(dict, item), is_whole=True)
            return
        name = None
        if isinstance(item, str) and "=" in item and not os.path.exists(item):
            name, text = self._split(item)
            if not os.path.exists(os.path.expanduser(text)) and text != "-":
                yield self._in_place(name, text)
                return
            item = os.path.expanduser(text)
        if isinstance(item, str | os.PathLike) and os.path.isdir(item):
            yield from self._iter_folder(os.fspath(item), name)
        else:
            yield self._file(open_source(item), name)

    def _split(self, text: str) -> tuple[str, str]:
        """An input's name may itself hold a "="."""
        for equals in re.finditer("=", text):
            name = text[: equals.start()].strip()
            if name in self._inputs.values:
                return name, text[equals.end() :].strip()
        name = text.partition("=")[0]
        cause = f"there is no such file, and the model has no input {name!r}"
        raise OnnxToolsError(f"{_shortened(text)}: {cause}. {self._inputs.advice(name)}")

    def _in_place(self, name: str, text: str) -> Part:
        label = _shortened(f"{name}={text}")
        if _suffix(text) in _FORMS:
            raise OnnxToolsError(f"{text}: No such file or directory. Check the path.")
        if self._inputs.kind(name) == "string" and not text.startswith(("[", '"')):
            values = text
        else:
            try:
                values = array_files.parse_values(text)
            except ValueError:
                raise OnnxToolsError(f"{label}: this is no file, and no values such as 1.5 or [[1, 2]].") from None
        array = array_files.written_array(label, values)
        return self._part(label, [name], lambda: self._inputs.with_implied_axes({name: array}))

    def _iter_folder(self, folder: str, name: str | None) -> Iterator[Part | _File]:
        entries = _visible_entries(folder)
        data_sets = [entry for entry in entries if _TEST_FOLDER.fullmatch(entry)]
        if name is None and data_sets:
            yield from (self._data_set(os.path.join(folder, entry)) for entry in data_sets)
            return
        if name is None and self._is_data_set(folder, entries):
            yield self._data_set(folder)
            return
        forms = set(_FORMS.values()) if self._takes_text else set(_FORMS.values()) - {"text"}
        taken = [entry for entry in entries if _FORMS.get(_suffix(entry)) in forms]
        skipped = [entry for entry in entries if _FORMS.get(_suffix(entry)) not in forms]
        if not taken:
            holds = f", only {listing(skipped)}" if skipped else ""
            raise OnnxToolsError(f"{folder}: the folder has no samples{holds}. Name the folder that holds them.")
        if skipped:
            self.warnings.append(f"{folder}: skipped what is no sample: {listing(skipped)}")
        for entry in taken:
            yield self._file(open_source(os.path.join(folder, entry)), name)

    def _is_data_set(self, folder: str, entries: Sequence[str]) -> bool:
        """input_0.pb, input_1.pb and so on may also be many samples for one input."""
        roles = [found[1] for entry in entries if (found := _TEST_FILE.fullmatch(entry))]
        if "output" in roles or _TEST_FOLDER.fullmatch(PurePath(folder).name):
            return True
        return 0 < len(roles) <= len(self._inputs.values)

    @cached_property
    def _takes_text(self) -> bool:
        return bool(self._options.get("tokenizer")) or "string" in map(self._inputs.kind, self._inputs.values)

    def _data_set(self, folder: str) -> Part:
        files: dict[str, dict[int, Source]] = {"input": {}, "output": {}}
        for entry in _visible_entries(folder):
            if found := _TEST_FILE.fullmatch(entry):
                source = files[found[1]][int(found[2])] = open_source(os.path.join(folder, entry))
                self.files.append(source)
        graph = self._inputs.models[0].graph
        if not files["input"] and graph.inputs:
            raise OnnxToolsError(f"{folder}: the folder has no input_0.pb.")

        def read() -> Sample:
            feeds = self._inputs.feeds(folder, read_values(files["input"], graph.inputs, "input"))
            return Sample(folder, feeds, read_values(files["output"], graph.outputs, "output"))

        sample = read()
        if sample.expected and len(sample.feeds) < len(graph.inputs):
            missing = [value.name for value in graph.inputs if value.name not in sample.feeds]
            self.warnings.append(f"{folder} has no file for {listing(missing)}, so its saved outputs may not apply")
        return Part(folder, frozenset(sample.feeds), read, is_whole=True)

    def _file(self, source: Source, name: str | None) -> _File:
        self.files.append(source)
        with array_files.reading(source, "a sample"):
            head = source.read_start(4)
        form = _FORMS.get(_suffix(source.label))
        if form in (None, "npz", "npy"):
            form = _MAGIC.get(head) or _MAGIC.get(head[:3]) or form
        if form is None and self._options.get("tokenizer"):
            form = "text"
        if form is None:
            raise OnnxToolsError(
                f"{source.label}: not an .npz archive, an .npy, .json, .pb or .txt file, or a picture. "
                "Save arrays with numpy.savez(FILE, NAME=array, ...)."
            )
        return _File(source, form, name)

    def _parts_of(self, file: _File) -> list[Part]:
        source = file.source
        if file.form == "text":
            return self._lines(file)
        if file.form == "picture":
            name = file.name or self._pictures.only_input(source.label, self._unnamed)
            return [self._part(source.label, [name], lambda: {name: self._pictures.read(source, name)})]
        if file.form == "npz":
            return [self._by_name(file, array_files.npz_names(source), partial(array_files.read_npz, source))]
        if file.form == "npy":
            return [self._one_array(file, "", partial(array_files.read_npy, source))]
        if file.form == "pb":
            stored_name, _ = array_files.read_tensor(source)
            return [self._one_array(file, stored_name, lambda: array_files.read_tensor(source)[1])]
        content = array_files.read_json(source)
        read: Callable[[], Any] = partial(array_files.read_json, source)
        return [
            self._by_name(file, list(content), read) if isinstance(content, dict) else self._one_array(file, "", read)
        ]

    def _by_name(self, file: _File, names: Sequence[str], read: Callable[[], Mapping[str, Any]]) -> Part:
        label, name = file.source.label, file.name
        if not names:
            raise OnnxToolsError(f"{label} holds no arrays.")
        if name is None:
            return self._part(label, names, read, is_whole=True, is_written=file.form == "json")
        if name not in names and len(names) > 1:
            raise OnnxToolsError(f"{label} holds {counted(len(names), 'array')}, and none is named {name!r}.")
        key = name if name in names else names[0]
        return self._part(label, [name], lambda: {name: read()[key]}, is_written=file.form == "json")

    def _one_array(self, file: _File, stored_name: str, read: Callable[[], Any]) -> Part:
        label = file.source.label
        hints = [hint for hint in (file.name, stored_name, PurePath(label).stem) if hint in self._inputs.values]
        if hints:
            name = str(hints[0])
        elif len(self._unnamed) == 1:
            name = self._unnamed[0]
        else:
            name = self._inputs.only_fit(label, read(), self._unnamed)
        return self._part(label, [name], lambda: {name: read()}, is_written=file.form == "json")

    def _lines(self, file: _File) -> list[Part]:
        label = file.source.label
        lines = {
            f"{label}:{number}": line for number, line in enumerate(array_files.read_lines(file.source), 1) if line
        }
        if not lines:
            raise OnnxToolsError(f"{label} has no text.")
        if file.name not in self._encoders:
            from onnxtools.inputs.text import encoder_for

            tokenizer = self._options.get("tokenizer")
            source = open_source(_tokenizer_file(tokenizer)) if tokenizer else None
            self.files += [source] if source else []
            self._encoders[file.name] = encoder_for(self._inputs, source, file.name, self._unnamed, self.warnings)
        encoder = self._encoders[file.name]
        return [self._part(place, encoder.names, partial(encoder.encode, place, line)) for place, line in lines.items()]

    @cached_property
    def _pictures(self) -> "PictureReader":
        from onnxtools.inputs.pictures import PictureReader

        return PictureReader(
            self._inputs, self._options.get("normalize"), self.warnings, bgr=self._options.get("bgr", False)
        )

    @cached_property
    def _unnamed(self) -> list[str]:
        """The inputs that a file without a name may be for."""
        return [name for name in self._inputs.values if name not in self._named] or list(self._inputs.values)

    def _part(
        self,
        source: str,
        names: Sequence[str] | frozenset[str],
        read_arrays: Callable[[], Mapping[str, Any]],
        *,
        is_whole: bool = False,
        is_written: bool = False,
    ) -> Part:
        def read() -> Sample:
            arrays = self._inputs.with_implied_axes(read_arrays()) if is_written else read_arrays()
            return Sample(source, self._inputs.feeds(source, arrays))

        self._inputs.check_names(source, names)
        return Part(source, frozenset(names), read, is_whole)


def _tokenizer_file(path: str | os.PathLike[str]) -> str | os.PathLike[str]:
    return os.path.join(path, "tokenizer.json") if os.path.isdir(path) else path


def _visible_entries(folder: str) -> list[str]:
    """In the order that people count in: 2.npz before 10.npz."""
    try:
        entries = os.listdir(folder)
    except OSError as error:
        raise OnnxToolsError(f"{folder}: {error.strerror}.") from error
    visible = [entry for entry in entries if not entry.startswith(".") and entry.lower() not in _HIDDEN_ON_WINDOWS]
    return sorted(visible, key=lambda entry: (re.sub("[0-9]+", lambda digits: digits[0].zfill(20), entry), entry))


def _suffix(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_LABEL else f"{text[: _LONGEST_LABEL - 3]}..."
