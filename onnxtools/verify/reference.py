"""What a result is held against: one model, or several that run one after another."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

from onnxtools.model import Model
from onnxtools.runtime.child import Options
from onnxtools.runtime.feeds import Feeds
from onnxtools.runtime.session import Runtime, Session
from onnxtools.verify.interface import Interface

Answer = Callable[[Feeds], dict[str, Any]]
"""Runs a model that is open."""


class Runner(Protocol):
    """An open model, such as a `Session`."""

    @property
    def model(self) -> Model: ...

    @property
    def alive(self) -> bool: ...

    def run(self, feeds: Feeds) -> dict[str, Any]: ...


@dataclass(frozen=True, slots=True)
class Stage:
    """One model of a chain. The maps lead from its own names to the chain's, where the two differ."""

    model: Model
    inputs: Mapping[str, str] = field(default_factory=dict)
    outputs: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Reference:
    model: Model
    """Has the reference's inputs and outputs. Generated inputs are fitted to its graph."""
    stages: tuple[Stage, ...] = ()
    """If there are any, they run in place of `model`. Each may read the inputs, and the outputs of earlier ones."""

    @contextmanager
    def open(self, runtime: Runtime, interface: Interface, options: Options | None = None) -> Iterator[Runner]:
        """Its runs give the outputs that a result with this interface should give."""
        stages = self.stages or (Stage(self.model),)
        with ExitStack() as stack:
            sessions = [stack.enter_context(Session(runtime, stage.model, options)) for stage in stages]
            yield _Chain(self.model, stages, sessions, interface)


@dataclass(frozen=True, slots=True)
class _Chain:
    """The sessions of several models, run as one."""

    model: Model
    stages: Sequence[Stage]
    sessions: Sequence[Session]
    interface: Interface

    @property
    def alive(self) -> bool:
        return self.sessions[0].alive

    def run(self, feeds: Feeds) -> dict[str, Any]:
        values: dict[str, Any] = dict(feeds)
        for stage, session in zip(self.stages, self.sessions, strict=True):
            names = [value.name for value in stage.model.graph.inputs]
            outputs = session.run({name: values[stage.inputs.get(name, name)] for name in names})
            values.update((stage.outputs.get(name, name), value) for name, value in outputs.items())
        return self.interface.expected_outputs({value.name: values[value.name] for value in self.model.graph.outputs})
