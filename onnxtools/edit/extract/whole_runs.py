"""Running the whole model, for the values at the two ends of a piece."""

import pickle
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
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
from onnxtools.inputs.samples import Sample, Samples
from onnxtools.model import Model
from onnxtools.rewrite.draft import Draft
from onnxtools.rewrite.exposing import Exposer, can_expose
from onnxtools.runtime.feeds import FeedError
from onnxtools.runtime.session import Runtime, Session, require_runtime
from onnxtools.runtime.target import INSTALLED
from onnxtools.verify.input_search import first_run
from onnxtools.verify.model_pair import AS_WRITTEN
from onnxtools.verify.random_draws import fixed_copy
from onnxtools.worker import WorkerError


class NoRunError(Exception):
    """The whole model gives no values to compare with. The message says why."""


class FailedRunError(NoRunError):
    """onnxruntime refused it."""


@dataclass(slots=True)
class EndValues:
    """For each run, the piece's feeds and expected outputs, under its own names. They wait on disk."""

    files: dict[int, Path] = field(default_factory=dict)
    """By the number of the user's sample."""
    warnings: list[str] = field(default_factory=list)

    def __iter__(self) -> Iterator[Sample]:
        return map(self.read, self.files)

    def read(self, number: int) -> Sample:
        sample: Sample = pickle.loads(self.files[number].read_bytes())
        return sample


@dataclass(slots=True)
class WholeModel:
    """The model that a piece is cut from, with the piece's place in it."""

    draft: Draft
    model: Model
    """The records of `draft`."""
    scope: Scope
    inputs: list[onnx.ValueInfoProto]
    outputs: list[onnx.ValueInfoProto]
    renamed: Mapping[str, str] = field(default_factory=dict)
    """The piece's names for values, where they differ."""

    @classmethod
    def uncut(cls, draft: Draft) -> Self:
        """For a result that has the model's own ends."""
        model, graph = draft.model(), draft.proto.graph
        fed = {value.name for value in model.graph.inputs}
        inputs = [value for value in graph.input if value.name in fed]
        return cls(draft, model, graph_index(model).main, inputs, list(graph.output))

    def with_weights_of(self, other: Draft) -> Self:
        """`other` has the same graphs."""
        model = other.model()
        scopes = zip(graph_index(self.model).scopes.values(), graph_index(model).scopes.values(), strict=False)
        scope = next(theirs for ours, theirs in scopes if ours is self.scope)
        return replace(self, draft=other, model=model, scope=scope)

    def run(self, job: Job, samples: Samples, *, fix_draws: bool = False) -> EndValues:
        """Without samples, it runs on generated inputs. Raises `NoRunError` if no run reaches the piece."""
        self._refuse_hopeless()
        folder = Path(tempfile.mkdtemp(dir=job.scratch))
        job.settings.progress("running the whole model", 0, None)
        try:
            exposed, marker, places = self._write_exposed(folder / "whole.onnx")
            if fix_draws:
                exposed = fixed_copy(exposed, folder / "fixed.onnx")
            with Runtime() as runtime, Session(runtime, exposed, AS_WRITTEN) as session:
                return self._run_samples(session, job, samples, marker, places, folder)
        except (WorkerError, FeedError, WeightsError) as error:
            raise _no_run(error) from error

    def _write_exposed(self, path: Path) -> tuple[Model, str, dict[str, str]]:
        """The copy, its output that is empty if the piece's graph did not run, and its output for each end."""
        exposer = Exposer(self.draft, self.model)
        one = exposer.constant("marker", np.ones(1, np.float32))
        marker = exposer.expose_from(self.scope, one, np.empty(0, np.float32))
        places = {}
        for value in (*self.inputs, *self.outputs):
            dtype = numpy_dtype(from_number(value.type.tensor_type.elem_type or onnx.TensorProto.FLOAT))
            places[value.name] = exposer.expose_from(self.scope, value.name, np.empty(0, dtype))
        return exposer.write(path), marker, places

    def _run_samples(
        self, session: Session, job: Job, samples: Samples, marker: str, places: Mapping[str, str], folder: Path
    ) -> EndValues:
        def ends(declared: Sequence[onnx.ValueInfoProto], values: Mapping[str, Any]) -> dict[str, Any]:
            return {self.renamed.get(each.name, each.name): values[places[each.name]] for each in declared}

        found = EndValues()
        failures: list[tuple[str, NoRunError]] = []
        given = samples.tracked("running the whole model", job.settings.progress) if samples else [Sample("", {})]
        for number, sample in enumerate(given):
            try:
                _, values = first_run(session, replace(job.settings, given=sample.feeds))
            except (WorkerError, FeedError) as error:
                failures.append((sample.source, _no_run(error)))
                continue
            if not values[marker].size:
                reason = f"these inputs don't reach {self.scope.path}; give others with --inputs"
                failures.append((sample.source, NoRunError(reason)))
                continue
            run = Sample(sample.source, ends(self.inputs, values), ends(self.outputs, values))
            found.files[number] = folder / f"{number}.pickle"
            found.files[number].write_bytes(pickle.dumps(run))
        if not found.files:
            raise failures[0][1]
        if failures:
            others = f" and {len(failures) - 1:,} more" if failures[1:] else ""
            found.warnings.append(f"left out {failures[0][0]}{others}: {failures[0][1]}")
        return found

    def _refuse_hopeless(self) -> None:
        try:
            require_runtime(INSTALLED, "running the models")
        except extras.MissingExtraError as error:
            raise NoRunError(str(error).rstrip(".")) from error
        if not can_expose(self.scope):
            raise NoRunError(f"the values in {self.scope.path} can't be read from outside")
        for value in (*self.inputs, *(self.outputs if self.scope.owner else ())):
            if not value.type.HasField("tensor_type"):
                raise NoRunError(f"{value.name!r} is not a tensor")


def _no_run(error: Exception) -> NoRunError:
    if isinstance(error, WorkerError):
        return FailedRunError(f"the whole model can't run in onnxruntime: {error}")
    return NoRunError(f"the whole model can't run: {str(error).rstrip('.')}")
