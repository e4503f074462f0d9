"""`--run`: the verdict of the installed onnxruntime itself, on one session and one run."""

from __future__ import annotations

import re
from contextlib import ExitStack

from onnxtools import extras
from onnxtools.analysis.checking.findings import Fault, SessionTrial, fault
from onnxtools.graph.names import place
from onnxtools.model import Model
from onnxtools.runtime import child
from onnxtools.runtime.feeds import FeedError
from onnxtools.runtime.session import Runtime, Session
from onnxtools.shapes.inputs import Inputs
from onnxtools.verify.input_search import first_run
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


def try_session(model: Model, settings: Settings) -> tuple[SessionTrial, list[Fault]]:
    """The session has the runtime's default optimizations, as a program's would."""
    extras.require("onnxruntime", "check --run")
    # Raises for a dim or a shape that the model doesn't have.
    Inputs(model, settings.dims, settings.input_shapes)
    with Runtime() as runtime, ExitStack() as stack:
        settings.progress("creating a session", 0, None)
        version, _ = runtime.call(child.installed)
        try:
            session = stack.enter_context(Session(runtime, model, child.Options(optimization="all")))
        except WorkerError as error:
            message = f"onnxruntime {version} can't create a session: {error}"
            found = fault("session-error", message, _location(model, str(error)), "Mend what the runtime names.")
            return SessionTrial(version, False, False, str(error)), [found]
        settings.progress("running the model", 0, None)
        try:
            first_run(session, settings)
        except FeedError as error:
            return _not_run(version, str(error))
        except WorkerError as error:
            if _BINDING.search(str(error)):
                return _not_run(version, "onnxruntime's Python API can't pass one of its input or output types")
            return SessionTrial(version, True, False, str(error)), [_run_fault(model, settings, version, str(error))]
    return SessionTrial(version, True, True, None), []


def _not_run(version: str, reason: str) -> tuple[SessionTrial, list[Fault]]:
    message = f"the session was created, but not run: {reason}"
    found = fault("not-checked", message, "model", "Give --inputs if it takes tensors that numpy has.", "run")
    return SessionTrial(version, True, None, None), [found]


def _run_fault(model: Model, settings: Settings, version: str, error: str) -> Fault:
    if all(value.name in settings.given for value in model.graph.inputs):
        inputs, fix = "the given inputs", "Mend the node, or the inputs."
    else:
        inputs, fix = "generated inputs", "Mend the node. If the model needs particular inputs, give --inputs or --dim."
    return fault("session-error", f"onnxruntime {version} fails on {inputs}: {error}", _location(model, error), fix)


def _location(model: Model, error: str) -> str:
    named = [found for pattern in _NODE_PATTERNS for found in re.finditer(pattern, error)]
    if not named:
        return "model"
    last = max(named, key=re.Match.start)
    nodes = (node for graph in model.iter_graphs() for node in graph.nodes)
    alike = [node for node in nodes if (node.op_type, node.name) == (last["op"], last["name"])]
    if len(alike) == 1:
        return place(alike[0])
    # The runtime may have made the node itself, by fusing others.
    return f"{last['op']} node {last['name']!r}" if last["name"] else f"a nameless {last['op']} node"
