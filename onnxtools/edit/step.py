"""One change to a draft. The pipeline applies steps in turn, then saves and verifies the result once."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from onnxtools.edit.results import EditResult
from onnxtools.formats.outputs import OutputFiles
from onnxtools.model import Model, Node
from onnxtools.rewrite.draft import Draft
from onnxtools.verify.differences import Tolerance
from onnxtools.verify.interface import Interface
from onnxtools.verify.model_pair import Rows
from onnxtools.verify.reference import Reference
from onnxtools.verify.results import TargetVerdict, Verification
from onnxtools.verify.settings import Settings


@dataclass(slots=True)
class Job:
    """What the steps of one edit share."""

    original: Model
    draft: Draft
    """A step changes it in place, or puts another here."""
    settings: Settings
    outputs: OutputFiles
    """A step may stage files of its own, which are published with the model."""
    scratch: Path
    """An empty folder on the target's disk, which lasts until the edit ends."""
    warnings: list[str] = field(default_factory=list)
    untouched: bool = True
    """Whether the draft is still the original, node for node."""

    def model(self) -> Model:
        """The records of the draft. Call it ahead of a step's own changes; after them, call `draft.model()`."""
        return self.original if self.untouched else self.draft.model()


@dataclass(frozen=True, slots=True)
class TargetFailure:
    """A result that fails or gives other values on a target."""

    target: TargetVerdict
    """Its `reason` has the runtime's message, or says which outputs differ."""
    result: Model
    node: Node | None
    """The node of the result at which it goes wrong, if one was found."""


class Step(ABC):
    """An object serves one edit, and may keep what `apply` found for the methods that are called after it."""

    name: str
    """In the report, and in the result's default file name."""
    changes_nodes = True
    """If no step does, the edit is verified only on request."""
    needs_weights = True
    """If a step doesn't, the original may lack its weight files."""
    needs_proof = False
    """If a step does, the result is not saved after runs that were inconclusive."""
    reads: Sequence[Model] = ()
    """Other models that it reads, which no output may replace."""

    @property
    def tag(self) -> str:
        """Its part of the default file name. It may be empty."""
        return self.name

    @abstractmethod
    def apply(self, job: Job) -> str:
        """Make the change, and say in one line what it did."""

    def confirm(self, job: Job, saved: Model) -> None:  # noqa: B027
        """Raise if the written file is not what this step promised. It is called ahead of verification."""

    def tolerance(self, given: Tolerance) -> Tolerance:
        """A step that rounds allows more. The user's own `atol` and `rtol` are in `given`."""
        return given

    def interface(self) -> Interface:
        """What it did to the names, types and layouts of the inputs and outputs, by the names that it found."""
        return Interface()

    def reference(self, job: Job, saved: Model) -> Reference | None:
        """What the result has to equal, if that is not the original."""
        return None

    def rows(self, job: Job, saved: Model) -> Rows | None:
        """How the rows of the two relate, if this step changed that. `saved` has the original's input names."""
        return None

    def mend(self, job: Job, failure: TargetFailure) -> bool:
        """Return True if another `apply` would avoid this failure. All the steps then start again on a new draft."""
        return False

    def verify(self, job: Job, saved: Model) -> Verification | None:
        """A verdict of its own, for a result that is not meant to give the original's outputs."""
        return None

    def verify_further(self, job: Job, saved: Model, interface: Interface) -> Iterable[Verification]:
        """More verdicts, on runs that the original doesn't take. Called once the result has agreed with it."""
        return ()

    def report(self, result: EditResult, job: Job, saved: Model) -> EditResult:
        """The result with this step's details."""
        return result
