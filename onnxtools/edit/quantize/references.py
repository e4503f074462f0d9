"""The samples with the original's outputs, split into those that a result is fitted to and those that judge it.

They wait in files, so memory does not grow with their number.
"""

import hashlib
import pickle
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from onnxtools.edit.quantize.batch_split import split_batch
from onnxtools.edit.step import Job
from onnxtools.errors import OnnxToolsError
from onnxtools.formats.loader import load
from onnxtools.formats.saving import write_model
from onnxtools.inputs.samples import Sample
from onnxtools.model import Model
from onnxtools.rewrite.draft import Draft
from onnxtools.runtime.child import Options
from onnxtools.runtime.feeds import Feeds
from onnxtools.runtime.session import Runtime, Session
from onnxtools.verify.error import ErrorTally, iter_tensors
from onnxtools.verify.random_draws import fix_draws, fixed_copy, random_nodes
from onnxtools.wording import listing
from onnxtools.worker import WorkerError

MOST_FITTING = 64
"""Every trial of the search runs them all. Further samples are held out."""

_HOLD_OUT_EVERY = 3
_TRIALS = Options(rests=True)


@dataclass(frozen=True, slots=True)
class Reference:
    """A sample, and what the original gives for it."""

    source: str
    feeds: Feeds
    outputs: dict[str, Any]


def read_reference(path: Path) -> Reference:
    reference: Reference = pickle.loads(path.read_bytes())
    return reference


def _float_tensors(outputs: dict[str, Any]) -> list[NDArray[Any]]:
    return [tensor for tensor in iter_tensors(list(outputs.values())) if tensor.dtype.kind == "f"]


class References:
    def __init__(self, job: Job) -> None:
        """Runs the original on every sample."""
        self._job = job
        self._label = job.original.path
        self.is_random = bool(random_nodes(job.original))
        files = self._record()
        self.count = len(files)
        """How many different samples there are."""
        fitting = [file for number, file in enumerate(files, 1) if number % _HOLD_OUT_EVERY]
        if len(files) == 2:
            fitting.pop()
        count = min(len(fitting), MOST_FITTING)
        self.fitting = [fitting[number * len(fitting) // count] for number in range(count)]
        self.held_out = [file for file in files if file not in self.fitting]

    def _record(self) -> list[Path]:
        """A sample that comes twice is kept once: its copy would pass for an unseen one."""
        job, files, has_signal = self._job, {}, False
        with Runtime() as runtime, self._session(runtime, self.runnable(job.original)) as session:
            for sample in self._iter_samples(session):
                digest = hashlib.sha256(pickle.dumps(sorted(sample.feeds.items()))).hexdigest()
                if digest not in files:
                    files[digest] = job.scratch / f"{digest}.sample"
                    reference = Reference(sample.source, sample.feeds, self._run(session, sample))
                    files[digest].write_bytes(pickle.dumps(reference))
                    has_signal = has_signal or any(tensor.any() for tensor in _float_tensors(reference.outputs))
        if not has_signal:
            raise OnnxToolsError(
                f"{self._label}: its float outputs are empty or 0 on every sample, so no error would show. "
                "Give samples in which it finds something."
            )
        return list(files.values())

    def _iter_samples(self, session: Session) -> Iterator[Sample]:
        samples, progress = self._job.settings.samples, self._job.settings.progress
        for sample in samples.tracked("running the original", progress):
            self._require_all_inputs(sample)
            if len(samples) == 1:
                yield from split_batch(sample, self._job.original, session)
            else:
                yield sample

    def _require_all_inputs(self, sample: Sample) -> None:
        missing = [value.name for value in self._job.original.graph.inputs if value.name not in sample.feeds]
        if missing:
            raise OnnxToolsError(
                f"{sample.source}: the sample lacks {listing(missing)}, and quantize makes up no input. "
                "Add it to each sample, or give one value for all with --inputs NAME=VALUE."
            )

    def _run(self, session: Session, sample: Sample) -> dict[str, Any]:
        try:
            outputs = session.run(sample.feeds)
        except WorkerError as error:
            raise OnnxToolsError(f"{self._label}: onnxruntime can't run it on {sample.source}: {error}.") from error
        if not _float_tensors(outputs):
            raise OnnxToolsError(
                f"{self._label}: it has no float output, so its error can't be measured. "
                "Cut it at its scores with `onnxtools extract --to`, or export it with them."
            )
        return outputs

    def have_rows(self) -> bool:
        """Whether an output has scores for which a top-1 agreement can be counted."""
        outputs, tally = read_reference(self.fitting[0]).outputs, ErrorTally()
        tally.add(outputs, outputs)
        return tally.top1 is not None

    def tracked(self, step: str, files: Sequence[Path]) -> Iterator[Reference]:
        for done, file in enumerate(files):
            self._job.settings.progress(step, done, len(files))
            yield read_reference(file)

    def write(self, draft: Draft, name: str) -> Model:
        """Save a draft in the scratch folder, in place of the last one of that name."""
        path = self._job.scratch / f"{name}.onnx"
        write_model(draft.proto, draft.skeleton, path, external=bool(self._job.original.external_files))
        return load(path)

    def runnable(self, model: Model) -> Model:
        """The model, or if it draws random numbers, a copy that draws the same ones as the original's copy."""
        if not self.is_random:
            return model
        return fixed_copy(model, self._job.scratch / "fixed-draws.onnx", like=[self._job.original])

    @contextmanager
    def open(self, draft: Draft) -> Iterator[Session]:
        """A session for trials, on the installed onnxruntime and the CPU. The draft is changed if it is random."""
        if self.is_random:
            fix_draws(draft, like=[self._job.original])
        with Runtime() as runtime, self._session(runtime, self.write(draft, "trials")) as session:
            yield session

    @contextmanager
    def _session(self, runtime: Runtime, model: Model) -> Iterator[Session]:
        try:
            with Session(runtime, model, _TRIALS) as session:
                yield session
        except WorkerError as error:
            raise OnnxToolsError(f"{self._label}: onnxruntime can't run it: {error}.") from error
