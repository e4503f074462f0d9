"""`--run`: the verdict of the target's onnxruntime itself, with the session options that an application gets.

If the load or a run fails, the model is tried with less of the optimizer, and on the CPU, to tell whose fault that is.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from onnxtools.analysis.checking.findings import Fault, SessionTrial, fault
from onnxtools.graph.names import place
from onnxtools.model import Model
from onnxtools.runtime.child import CPU, DEFAULT_OPTIONS, Level, Options
from onnxtools.runtime.feeds import FeedError, Feeds, check_sizes
from onnxtools.runtime.session import Runtime, Session
from onnxtools.verify.settings import Settings
from onnxtools.worker import WorkerError

# The ways in which the runtime's errors name a node, which may be nameless. The innermost node comes last.
_NODE_PATTERNS = (
    r"while running (?P<op>\S+) node\. Name:'(?P<name>.*?)'",
    r"Node \((?P<name>.*?)\) Op \((?P<op>.*?)\)",
    r'In Node, \("(?P<name>.*?)", (?P<op>[^,]*),',
    r"implementation for (?P<op>[^(]*)\(-?\d+\) node with name '(?P<name>.*?)'",
    r"Optype \((?P<op>.*?)\) .* in node \((?P<name>.*?)\)",
    r"of operator \((?P<op>.*?)\) in node \((?P<name>.*?)\)",
)
# The Python binding can't pass every type in and out, which is no fault of the model.
_BINDING = re.compile(r"No corresponding Numpy type|Numpy_type \d+ can't be converted", re.IGNORECASE)
_LEVEL_NAMES: dict[Level, str] = {
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
}


@dataclass(slots=True)
class _Attempt:
    """How far one session got."""

    loads: bool = False
    samples: int = 0
    """How many ran."""
    error: str | None = None
    not_run: str | None = None
    """Why no run could be made."""
    feeds: Feeds | None = None
    """Those that failed, or else the last that ran."""
    source: str = "generated inputs"
    fallback_warning: str | None = None


def try_session(
    runtime: Runtime, model: Model, settings: Settings, *, runs: bool, meanwhile: Callable[[], object]
) -> tuple[SessionTrial, list[Fault]]:
    """Without `runs` the model is only loaded. `meanwhile` is called while the child does that."""
    attempt = _attempt(runtime, model, DEFAULT_OPTIONS, settings if runs else None, meanwhile)
    trial = SessionTrial(
        onnxruntime=runtime.version,
        loads=attempt.loads,
        runs=False if attempt.error else (attempt.samples > 0 or None),
        error=attempt.error,
        provider=runtime.provider,
        emulated=runtime.emulated,
        samples=attempt.samples,
    )
    if attempt.error:
        settings.progress("finding the node that fails", 0, None)
        return _diagnose(runtime, model, settings, attempt, trial)
    faults = []
    if attempt.not_run:
        message = f"the session was created, but not run: {attempt.not_run}"
        faults.append(fault("not-checked", message, "model", "Give --inputs if it takes tensors.", "run"))
    # The placement tells more, but only of an ONNX file.
    if attempt.fallback_warning and model.format != "onnx":
        faults.append(fault("cpu-fallback", attempt.fallback_warning, "model", "Check the ONNX file to see why."))
    return trial, faults


def _attempt(
    runtime: Runtime,
    model: Model,
    options: Options,
    settings: Settings | None,
    meanwhile: Callable[[], object] = lambda: None,
) -> _Attempt:
    attempt = _Attempt()
    try:
        with Session(runtime, model, options, meanwhile=meanwhile) as session:
            attempt.loads, attempt.fallback_warning = True, session.fallback_warning
            for source, sample in _iter_samples(model, settings) if settings else ():
                attempt.source = source
                _run(session, sample, attempt)
                attempt.samples += 1
    except FeedError as error:
        attempt.not_run = str(error)
    except WorkerError as error:
        if attempt.loads and _BINDING.search(str(error)):
            attempt.not_run = "onnxruntime's Python API can't pass one of its input or output types"
        else:
            attempt.error = str(error)
    return attempt


def _iter_samples(model: Model, settings: Settings) -> Iterator[tuple[str, Settings]]:
    """The settings of each run, with what messages call its inputs."""
    if not settings.samples:
        settings.progress("running the model", 0, None)
        yield "generated inputs", settings
    for sample in settings.samples.tracked("running the model", settings.progress):
        # Arrays of another size are the user's slip, and no fault of the model.
        check_sizes(model, sample.feeds, {}, sample.source if len(settings.samples) > 1 else None)
        source = sample.source if len(settings.samples) > 1 else "the given inputs"
        if any(value.name not in sample.feeds for value in model.graph.inputs):
            source += " with generated ones"
        yield source, replace(settings, given=sample.feeds)


def _run(session: Session, settings: Settings, attempt: _Attempt) -> None:
    """One run that ends. Generated inputs of several kinds are tried, and the first failure is raised if none does."""
    from onnxtools.inputs.batch_axes import find_batch
    from onnxtools.inputs.generated import FeedMaker, Recipe
    from onnxtools.verify.evidence import weigh
    from onnxtools.verify.input_search import Found, search

    attempt.feeds = None

    def run(recipe: Recipe, feeds: Feeds) -> Found[Feeds]:
        if attempt.feeds is None:
            attempt.feeds = feeds
        session.run(feeds)
        # Any outputs will do, so the search is told of nothing to improve on.
        return Found(feeds, weigh([], []), recipe)

    batch = find_batch(session.model)
    axes = batch.likeliest if batch else {}
    maker = FeedMaker([session.model], axes, settings.given, settings.dims, settings.input_shapes)
    attempt.feeds = search(session, maker, None, run).outcome


def _diagnose(
    runtime: Runtime, model: Model, settings: Settings, attempt: _Attempt, trial: SessionTrial
) -> tuple[SessionTrial, list[Fault]]:
    from onnxtools.runtime import faults

    feeds = attempt.feeds
    if not attempt.loads:
        first_sample = replace(settings, samples=settings.samples[:1])
        feeds = _attempt(runtime, model, Options("none"), first_sample).feeds
    level = faults.highest_level(runtime, model, feeds)
    located = faults.locate(runtime, model, DEFAULT_OPTIONS, attempt.feeds)

    failure = f"fails on {attempt.source}" if attempt.loads else "can't create a session"
    message = f"{runtime.label} {failure}: {attempt.error}"
    if level:
        message = f"the model {'loads' if feeds is None else 'runs'} with the optimizer off. With it on, {message}"
        fix = f"Set the session's graph_optimization_level to {_LEVEL_NAMES[level]}, the highest that works."
    elif runtime.provider != CPU and not faults.failure(runtime, model, replace(DEFAULT_OPTIONS, on_cpu=True), feeds):
        fix = "It works on the CPU. Check any --provider-option, or replace what the provider can't run."
    elif not attempt.loads:
        fix = f"Mend {'the node' if located else 'what the runtime names'}, or use another release."
    elif "generated" in attempt.source:
        fix = "Mend the node. If the model needs particular inputs, give --inputs or --dim."
    else:
        fix = "Mend the node, or the inputs."

    if located:
        function = located.vertex.scope.function
        location = place(located.vertex.node, function.name if function else None)
        fix += f" To cut out the part that fails, run `{located.command}`."
    else:
        location = _named_node(model, attempt.error or "")
    trial = replace(trial, optimizer_fault=level is not None, highest_level=level)
    return trial, [fault("session-error", message, location, fix)]


def _named_node(model: Model, error: str) -> str:
    """For a model that can't be cut, such as one in ORT format. A node that the optimizer made is no location."""
    named = [found for pattern in _NODE_PATTERNS for found in re.finditer(pattern, error)]
    if not named:
        return "model"
    last = max(named, key=re.Match.start)
    nodes = (node for graph in model.iter_graphs() for node in graph.nodes)
    alike = [node for node in nodes if (node.op_type, node.name) == (last["op"], last["name"])]
    return place(alike[0]) if len(alike) == 1 else "model"
