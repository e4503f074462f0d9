"""Verifying a piece: the whole model gives the values at both ends, and the piece must turn one into the other."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import onnx

from onnxtools import extras
from onnxtools.arrays import numpy_dtype
from onnxtools.dtypes import from_number
from onnxtools.edit.step import Job
from onnxtools.errors import WeightsError
from onnxtools.graph.index import graph_index
from onnxtools.graph.links import Scope
from onnxtools.model import Model
from onnxtools.rewrite.draft import Draft
from onnxtools.rewrite.exposing import Exposer, can_expose
from onnxtools.runtime.feeds import FeedError, feed_shapes
from onnxtools.runtime.session import Runtime, Session
from onnxtools.verify.differences import compare, iter_tensors
from onnxtools.verify.evidence import RANDOM_OPERATORS
from onnxtools.verify.input_search import first_run
from onnxtools.verify.renaming import rename
from onnxtools.verify.results import Verification
from onnxtools.wording import listing
from onnxtools.worker import WorkerError


class NoRunError(Exception):
    """The whole model gives no values to compare with. The message says why."""


class FailedRunError(NoRunError):
    """onnxruntime refused it."""


@dataclass(frozen=True, slots=True)
class EndValues:
    """The values at the two ends of a piece, under the names that the saved model has for them."""

    inputs: dict[str, Any]
    outputs: dict[str, Any]

    @property
    def shapes(self) -> tuple[dict[str, tuple[int, ...]]]:
        return (feed_shapes(self.inputs),)

    @property
    def is_finite(self) -> bool:
        return all(_finite(tensor).all() for tensor in iter_tensors(list(self.outputs.values())))


@dataclass(slots=True)
class PieceVerifier:
    whole: Draft
    model: Model
    """The records of `whole`."""
    scope: Scope
    inputs: list[onnx.ValueInfoProto]
    outputs: list[onnx.ValueInfoProto]
    renamed: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of_all(cls, draft: Draft) -> Self:
        """For a result that has the model's own ends."""
        model, graph = draft.model(), draft.proto.graph
        fed = {value.name for value in model.graph.inputs}
        inputs = [value for value in graph.input if value.name in fed]
        return cls(draft, model, graph_index(model).main, inputs, list(graph.output))

    def run_whole(self, job: Job) -> EndValues:
        """Raises `NoRunError`."""
        self._refuse_hopeless()
        exposer = Exposer(self.whole, self.model)
        marker = exposer.constant("marker", np.ones(1, np.float32))
        # It comes out empty if the piece's graph did not run.
        ran = exposer.expose_from(self.scope, marker, np.empty(0, np.float32))
        places = {}
        for value in (*self.inputs, *self.outputs):
            dtype = numpy_dtype(from_number(value.type.tensor_type.elem_type or onnx.TensorProto.FLOAT))
            places[value.name] = exposer.expose_from(self.scope, value.name, np.empty(0, dtype))
        job.settings.progress("running the whole model", 0, None)
        try:
            with Runtime() as runtime, Session(runtime, exposer.write(job.scratch / "whole.onnx")) as session:
                _, values = first_run(session, job.settings)
        except WorkerError as error:
            raise FailedRunError(f"the whole model can't run in onnxruntime: {error}") from error
        except (FeedError, WeightsError) as error:
            raise NoRunError(f"the whole model can't run: {str(error).rstrip('.')}") from error
        if not values[ran].size:
            raise NoRunError(f"these inputs don't reach {self.scope.path}; give others with --inputs")
        inputs = {value.name: values[places[value.name]] for value in self.inputs}
        outputs = {value.name: values[places[value.name]] for value in self.outputs}
        return EndValues(rename(inputs, self.renamed), rename(outputs, self.renamed))

    def _refuse_hopeless(self) -> None:
        try:
            extras.require("onnxruntime", "running the models")
        except extras.MissingExtraError as error:
            raise NoRunError(str(error).rstrip(".")) from error
        if not can_expose(self.scope):
            raise NoRunError(f"the values in {self.scope.path} can't be read from outside")
        for value in (*self.inputs, *(self.outputs if self.scope.owner else ())):
            if not value.type.HasField("tensor_type"):
                raise NoRunError(f"{value.name!r} is not a tensor")


def judge(piece: Model, run: EndValues, job: Job) -> Verification:
    job.settings.progress("running the piece", 0, None)
    try:
        with Runtime() as runtime, Session(runtime, piece) as session:
            answers = session.run(run.inputs)
    except WorkerError as error:
        return Verification("mismatch", f"the whole model runs, but the piece fails: {error}", (), run.shapes)
    operators = {node.operator for graph in piece.iter_graphs() for node in graph.nodes}
    if random := sorted(operators & RANDOM_OPERATORS):
        return Verification("not_verified", f"it runs, but is random: it has a {random[0]} node", (), run.shapes)
    tolerance = job.settings.tolerance
    outputs = tuple(compare(name, expected, answers[name], tolerance) for name, expected in run.outputs.items())
    if differing := [output.name for output in outputs if not output.matches]:
        reason = f"the whole model has other values for {listing(differing)}"
        return Verification("mismatch", reason, outputs, run.shapes)
    if not any(_finite(tensor).any() for tensor in iter_tensors(list(run.outputs.values()))):
        reason = "the outputs are empty, NaN or infinite in the whole model too; give other inputs with --inputs"
        return Verification("not_verified", reason, outputs, run.shapes)
    return Verification("passed", None, outputs, run.shapes)


def _finite(tensor: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    return np.asarray(np.isfinite(tensor) if tensor.dtype.kind == "f" else np.ones(tensor.shape, bool))
