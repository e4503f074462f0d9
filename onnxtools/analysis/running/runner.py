"""`run`: one session, through which each sample goes in turn."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Unpack

from onnxtools.analysis.running.completion import Completer
from onnxtools.analysis.running.results import RunResult, SampleRun
from onnxtools.analysis.running.summaries import count_classes, summarize
from onnxtools.arguments import checked
from onnxtools.errors import OnnxToolsError
from onnxtools.formats.loader import ModelSource, as_model
from onnxtools.inputs.array_files import read_lines
from onnxtools.inputs.samples import Sample
from onnxtools.model import Model
from onnxtools.progress import Progress
from onnxtools.runtime import child
from onnxtools.runtime.feeds import FeedError, check_sizes, feed_shapes
from onnxtools.runtime.session import Runtime, Session, require_runtime
from onnxtools.sources.opening import open_source
from onnxtools.sources.source import Source
from onnxtools.verify.differences import Tolerance, compare
from onnxtools.verify.results import OutputDifference
from onnxtools.verify.settings import RunOptions, Settings, read_settings
from onnxtools.wording import counted, listing
from onnxtools.worker import WorkerError

if TYPE_CHECKING:
    from onnxtools.analysis.running.archives import Archives

_GENERATED = Sample("generated", {})
# Spinning threads would take the cores while the next sample is read.
_OPTIONS = replace(child.DEFAULT_OPTIONS, rests=True)


@checked
def run(
    model: ModelSource,
    *,
    show: Iterable[str] = (),
    labels: str | os.PathLike[str] | Sequence[str] | None = None,
    save: str | os.PathLike[str] | None = None,
    keep_values: bool = True,
    runtime: str | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    dims: Mapping[str, int] | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    progress: Progress | None = None,
    **options: Unpack[RunOptions],
) -> RunResult:
    """Run a model on each sample of `inputs`, or on generated inputs, and sum up each output.

    `show` adds inner values by name or glob. `labels` names the classes: a list, or a file with one a line.
    `save` is an .npz archive, or a folder for one archive each. Without `keep_values` the result holds no arrays,
    so memory doesn't grow with the samples. Test data are held against their saved outputs, within `atol` and `rtol`.
    """
    model = as_model(model)
    settings = read_settings(
        [model],
        options=options,
        runtime=runtime,
        atol=atol,
        rtol=rtol,
        dims=dims,
        input_shapes=input_shapes,
        progress=progress,
    )
    require_runtime(settings.target, "run")
    _check_options(model, settings)
    shown = _find_values(model, tuple(show))
    read: list[Model | Source] = [model, *settings.files]
    names: Sequence[str] = ()
    if isinstance(labels, str | os.PathLike):
        read.append(file := open_source(labels))
        names = [line for line in read_lines(file) if line]
    elif labels is not None:
        names = labels

    with ExitStack() as stack:
        archives = None
        if save is not None:
            from onnxtools.analysis.running.archives import Archives
            from onnxtools.formats.outputs import OutputFiles

            files = stack.enter_context(OutputFiles(read))
            inputs = [value.name for value in model.graph.inputs]
            archives = Archives(files, os.fspath(save), len(settings.samples), inputs)
        settings.progress("creating a session", 0, None)
        started = stack.enter_context(Runtime(settings.target))
        completer = Completer(model, settings)
        try:
            session = Session(started, model, _OPTIONS, shown, meanwhile=completer.prepare)
            stack.enter_context(session)
        except WorkerError as error:
            advice = f"`onnxtools check {' '.join([model.path, '--run', *settings.target.flags])}` tells more"
            raise OnnxToolsError(f"{model.path}: onnxruntime can't load it: {error}. {advice}.") from error
        runner = _Runner(
            session, completer, settings.tolerance, None if labels is None else names, archives, keep_values=keep_values
        )
        samples = settings.samples.tracked("running", settings.progress) if settings.samples else [_GENERATED]
        runs = tuple(map(runner.run, samples))
        if archives:
            files.publish()
        warnings = (*model.warnings, *settings.samples.warnings, session.fallback_warning)
        return RunResult(model.path, started.version, started.provider, runs, tuple(filter(None, warnings)))


def _check_options(model: Model, settings: Settings) -> None:
    if settings.tolerance.is_given and not (settings.samples and settings.samples[0].expected):
        raise OnnxToolsError("--atol and --rtol are for test data with saved outputs, and --inputs has none.")
    if settings.dims or settings.input_shapes:
        from onnxtools.operators.facts import shape_text
        from onnxtools.shapes.inputs import Inputs

        # Raises for a dim or a shape that the model doesn't have.
        asked = Inputs(model, settings.dims, settings.input_shapes).facts
        for name, shape in feed_shapes(settings.given).items():
            sizes = zip(asked[name].shape or (), shape, strict=False)
            if any(isinstance(size, int) and size != found for size, found in sizes):
                raise OnnxToolsError(
                    f"the array for {name!r} is {list(shape)}, and the sizes that are set make it "
                    f"{shape_text(asked[name].shape or ())}. Leave out --dim and --input-shape."
                )


def _find_values(model: Model, patterns: Sequence[str]) -> list[str]:
    """The names of the main graph's values, in the graph's order for each pattern. A node stands for its outputs."""
    if not patterns:
        return []

    from onnxtools.analysis.inspecting.lookup import NameFinder
    from onnxtools.graph.index import graph_index
    from onnxtools.graph.links import Vertex

    index = graph_index(model)
    finder = NameFinder(index)
    names: list[str] = []
    for pattern in patterns:
        found, nearest = finder.find_all([pattern])
        if not found:
            advice = f" Did you mean {listing(nearest[pattern])}?" if nearest[pattern] else ""
            raise OnnxToolsError(f"--show: {model.path} has no value or node {pattern!r}.{advice}")
        wires = [wire for each in found for wire in (each.outputs if isinstance(each, Vertex) else [each]) if wire]
        wires = [wire for wire in wires if wire.scope is index.main]
        if not wires:
            raise OnnxToolsError(f"--show: {pattern!r} is within a subgraph or a function, where a run can't see it.")
        # A glob is meant for what the run computes, and not for the weights whose names are alike.
        computed = [wire for wire in wires if wire.producer and not wire.constant]
        names += (wire.name for wire in computed or wires)
    return list(dict.fromkeys(names))


class _Runner:
    """Runs one sample at a time, and keeps of it only what is reported."""

    def __init__(
        self,
        session: Session,
        completer: Completer,
        tolerance: Tolerance,
        labels: Sequence[str] | None,
        archives: "Archives | None",
        *,
        keep_values: bool,
    ) -> None:
        self._session, self._completer, self._tolerance = session, completer, tolerance
        self._labels, self._archives, self._keep_values = labels, archives, keep_values
        self._declared = {value.name: value.type for value in session.model.graph.outputs}
        self._inputs = [value.name for value in session.model.graph.inputs]

    def run(self, sample: Sample) -> SampleRun:
        generated = tuple(name for name in self._inputs if name not in sample.feeds)
        try:
            check_sizes(self._session.model, sample.feeds, {}, sample.source)
            feeds, values = self._completer.run(self._session, sample.feeds)
        except FeedError as error:
            raise OnnxToolsError(f"{self._session.model.path} can't be run: {error}.") from error
        except WorkerError as error:
            inputs = "generated inputs" if sample is _GENERATED else sample.source
            advice = f" Give {listing(generated)} with --inputs." if generated else ""
            raise OnnxToolsError(f"{self._session.model.path} fails on {inputs}: {error}.{advice}") from error
        labels = self._labels or ()
        outputs = tuple(summarize(name, value, self._declared.get(name), labels) for name, value in values.items())
        if self._labels is not None:
            _check_labels(self._labels, values)
        return SampleRun(
            source=sample.source,
            input_shapes={name: feeds[name].shape for name in self._inputs},
            generated=generated,
            outputs=outputs,
            values=values if self._keep_values else {},
            differences=_differences(sample.expected, values, self._tolerance),
            saved=self._archives.stage(sample.source, values) if self._archives else None,
        )


def _check_labels(labels: Sequence[str], values: Mapping[str, Any]) -> None:
    """A list with one class too many would name every class wrongly."""
    counts = {name: count_classes(value) for name, value in values.items()}
    if len(labels) in counts.values():
        return
    found = [f" {name!r} has {count:,}." for name, count in counts.items() if count]
    cause = f"--labels has {counted(len(labels), 'name')}, and no output has that many classes."
    raise OnnxToolsError(cause + "".join(found[:3]))


def _differences(
    expected: Mapping[str, Any], values: Mapping[str, Any], tolerance: Tolerance
) -> tuple[OutputDifference, ...]:
    differences = []
    for name, saved in expected.items():
        if name in values:
            differences.append(compare(name, saved, values[name], tolerance))
        else:
            differences.append(OutputDifference(name, False, None, "the model has no such output"))
    return tuple(differences)
