"""The user's samples, which are read one at a time. numpy is imported only if there are some.

Each file, line or value is a *part*, which gives some of the inputs. Parts that give the same inputs form a *series*,
with one part for each sample. Series that give different inputs are combined: a series of one part goes into every
sample, and longer ones pair up in order.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, cast, overload

from onnxtools.errors import OnnxToolsError
from onnxtools.inputs.options import InputOptions, InputSource
from onnxtools.inputs.parts import Part, Sample
from onnxtools.model import Model
from onnxtools.progress import Progress
from onnxtools.sources.source import Source
from onnxtools.wording import counted, listing

if TYPE_CHECKING:
    from onnxtools.runtime.feeds import Feeds

__all__ = ["NO_SAMPLES", "InputOptions", "InputSource", "Sample", "Samples", "read_samples"]

_LONGEST_SOURCE = 200


class Samples(Sequence[Sample]):
    """Indexing reads a sample from its files, and raises `OnnxToolsError` with its name if it is damaged."""

    def __init__(
        self, series: Sequence[Sequence[Part]] = (), files: Sequence[Source] = (), warnings: Sequence[str] = ()
    ) -> None:
        self._series, self._warnings = series, warnings
        self.files = tuple(files)
        """All that is read, which no output may replace."""

    def __len__(self) -> int:
        return max(map(len, self._series), default=0)

    @overload
    def __getitem__(self, index: int) -> Sample: ...

    @overload
    def __getitem__(self, index: slice) -> "Samples": ...

    def __getitem__(self, index: int | slice) -> "Sample | Samples":
        if isinstance(index, slice):
            chosen = range(len(self))[index]
            series = [parts if len(parts) == 1 else parts[index] for parts in self._series]
            return Samples(series if chosen else (), self.files, self._warnings)
        position = range(len(self))[index]
        return self._first if position == 0 else self._read(position)

    def __iter__(self) -> Iterator[Sample]:
        return (self[index] for index in range(len(self)))

    @property
    def first(self) -> "Feeds":
        """The feeds of the first sample, or none."""
        return self._first.feeds if self else {}

    @property
    def warnings(self) -> list[str]:
        """What was skipped or cut in the samples that were read so far."""
        return list(self._warnings)

    def tracked(self, step: str, progress: Progress) -> Iterator[Sample]:
        """Each sample in turn, with `progress` told how many are done."""
        for done, sample in enumerate(self):
            progress(step, done, len(self) if len(self) > 1 else None)
            yield sample

    @cached_property
    def _first(self) -> Sample:
        return self._read(0)

    def _read(self, index: int) -> Sample:
        pieces = [parts[index if len(parts) > 1 else 0].read() for parts in self._series]
        feeds = {name: array for piece in pieces for name, array in piece.feeds.items()}
        expected = {name: value for piece in pieces for name, value in piece.expected.items()}
        # A sample is named by what sets it apart from the others.
        own = [piece.source for piece, parts in zip(pieces, self._series, strict=True) if len(parts) == len(self)]
        source = ", ".join(own)
        if len(own) > 1 and len(source) > _LONGEST_SOURCE:
            source = f"{own[0]} and {len(own) - 1} more"
        return Sample(source, feeds, expected)


NO_SAMPLES = Samples()


def read_samples(
    models: Sequence[Model],
    options: InputOptions,
    dims: Mapping[str, int] | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
) -> Samples:
    """Samples that suit all of `models`. `dims` and `input_shapes` set the free sizes of pictures and text."""
    inputs = _as_list(options.get("inputs"))
    if not inputs:
        for flag in ("tokenizer", "normalize", "bgr"):
            if options.get(flag):
                raise OnnxToolsError(f"--{flag} needs --inputs.")
        return NO_SAMPLES

    from onnxtools.inputs.finding import PartFinder
    from onnxtools.inputs.model_inputs import ModelInputs

    finder = PartFinder(ModelInputs(models, dims or {}, input_shapes or {}), options)
    series = _in_series(finder.find(inputs))
    samples = Samples(series, finder.files, finder.warnings)
    for parts in series:
        if len(parts) not in (1, len(samples)):
            longest = max(series, key=len)
            raise OnnxToolsError(
                f"--inputs has {counted(len(parts), 'sample')} for {listing(sorted(parts[0].names))}, "
                f"and {len(longest):,} for {listing(sorted(longest[0].names))}. Give as many of each, or one for all."
            )
    if samples:
        samples[0]  # A sample that doesn't suit the model is refused before any work.
    return samples


def _as_list(inputs: InputSource | Sequence[InputSource] | None) -> list[InputSource]:
    if inputs is None:
        return []
    if isinstance(inputs, str | bytes | bytearray | memoryview) or not isinstance(inputs, Sequence):
        return [inputs]
    if not inputs:
        raise OnnxToolsError("inputs is an empty list. Give samples, or None for generated ones.")
    return list(cast(Sequence[InputSource], inputs))


def _in_series(parts: Sequence[Part]) -> list[list[Part]]:
    series: list[list[Part]] = []
    by_input: dict[str, int] = {}
    for part in parts:
        numbers = sorted({by_input[name] for name in part.names if name in by_input})
        if not numbers:
            numbers.append(len(series))
            series.append([])
        for number in numbers:
            other = series[number][0] if series[number] else part
            # Among whole samples, one may leave out an input that another has.
            are_samples = len(numbers) == 1 and part.is_whole and other.is_whole
            if other.names != part.names and not are_samples:
                twice = listing(sorted(name for name in part.names if by_input.get(name) == number))
                raise OnnxToolsError(f"{twice} is given by both {other.source} and {part.source}. Give it once.")
        series[numbers[0]].append(part)
        by_input.update(dict.fromkeys(part.names, numbers[0]))
    return series
