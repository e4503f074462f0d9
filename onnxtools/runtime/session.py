"""A model that is open in onnxruntime, in a `Runtime`'s child process. Every run of a model goes through here."""

import itertools
import json
import math
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Self, TypeVar

from onnxtools.formats.saving import binary_file, write_model
from onnxtools.formats.skeleton import Skeleton
from onnxtools.model import Model
from onnxtools.runtime import child
from onnxtools.runtime.feeds import Feeds, for_model
from onnxtools.runtime.target import INSTALLED, Target
from onnxtools.versions.runtime_releases import runtime_releases
from onnxtools.worker import Worker, WorkerError

R = TypeVar("R")

RUN_SECONDS = 600
"""How long a worker should wait for one run."""

UPGRADE_RUNTIME = "Run `pip install --upgrade onnxruntime`"

_TOO_NEW = re.compile(r"Unsupported model IR version|is under development|ORT format model version .* not supported")
_LACKING = re.compile(r"is not a registered function/op|No Op registered|Could not find an implementation")
_keys = itertools.count()


class Runtime(Worker):
    """The onnxruntime of a target, in a child process. Nothing else starts one."""

    def __init__(self, target: Target = INSTALLED, seconds: float = RUN_SECONDS) -> None:
        """`seconds` limits each call."""
        super().__init__(seconds)
        self.target = target

    @property
    def version(self) -> str:
        """The release's full version, as in "1.16.3"."""
        return self.call(child.installed)[0]

    @property
    def provider(self) -> str:
        """The execution provider's full name."""
        return child.CPU


class Session:
    """Entering the block loads the model. Loading and running raise `WorkerError`, with the runtime's own message.

    Sessions may share a runtime. `extra_outputs` names inner values of the main graph that runs give too.
    """

    def __init__(
        self, runtime: Runtime, model: Model, options: child.Options | None = None, extra_outputs: Sequence[str] = ()
    ) -> None:
        self.model = model
        self.load_seconds = 0.0
        """How long the runtime took to create the session."""
        self._runtime, self._key = runtime, next(_keys)
        self._options, self._extra_outputs = options or child.Options(), extra_outputs
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            file = _exposing(self.model, self._extra_outputs) if self._extra_outputs else binary_file(self.model)
            file_format = "onnx" if self._extra_outputs else self.model.format
            path = cleanup.enter_context(file)
            self.load_seconds = self._call(child.open_session, str(path), file_format, self._options)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception: Any) -> None:
        # The child lets go first, since Windows removes no file that is open.
        with self._cleanup, suppress(WorkerError):
            if self._runtime.alive:
                self._call(child.close_session)

    @property
    def alive(self) -> bool:
        """False once the child has crashed."""
        return self._runtime.alive

    def run(self, feeds: Feeds) -> dict[str, Any]:
        """Every output, by name. Feeds are cast to the model's types, and those that it lacks are left out."""
        return self._call(child.run, for_model(self.model, feeds))

    def hold(self, feeds: Feeds) -> None:
        """Leave feeds in the child, for `time_runs`."""
        self._call(child.hold_feeds, for_model(self.model, feeds))

    def time_runs(self, runs: int, seconds: float = math.inf) -> list[float]:
        """The seconds of each of so many runs on the held feeds. No further run starts once `seconds` have passed."""
        return self._call(child.time_runs, runs, seconds)

    def iter_profile(self) -> Iterator[dict[str, Any]]:
        """Ends the profiling that `Options.profile_in` began, and gives its events one by one.

        A loop can make a million. The runtime writes one on each line.
        """
        with open(self._call(child.end_profiling), encoding="utf-8", errors="replace", newline="\n") as file:
            for line in file:
                if not line.startswith("{"):
                    continue
                try:
                    yield json.loads(line.rstrip().removesuffix(","), strict=False)
                except ValueError as error:
                    cause = f"its profile is not valid JSON, as when the disk is full{self._if_outdated()}"
                    raise WorkerError(cause) from error

    def _call(self, function: Callable[..., R], *args: Any) -> R:
        try:
            return self._runtime.call(function, self._key, *args)
        except WorkerError as error:
            message = _brief(str(error))
            if _TOO_NEW.search(message):
                message += f". {UPGRADE_RUNTIME}"
            elif _LACKING.search(message):
                message += self._if_outdated()
            raise WorkerError(message) from error

    def _if_outdated(self) -> str:
        """Advice to append to a failure that a later release may not have."""
        version, _ = self._runtime.call(child.installed)
        older = runtime_releases()[:-1]
        if any(version.startswith(f"{release.release}.") for release in older):
            return f". It may need a newer onnxruntime than {version}. {UPGRADE_RUNTIME}"
        return ""


@contextmanager
def _exposing(model: Model, names: Sequence[str]) -> Iterator[Path]:
    skeleton = Skeleton(model)
    proto = skeleton.proto()
    declared = {value.name for value in model.graph.outputs}
    for name in dict.fromkeys(names):
        if name not in declared:
            proto.graph.output.add(name=name)
    with tempfile.TemporaryDirectory(prefix="onnxtools-") as folder:
        path = Path(folder, "model.onnx")
        write_model(proto, skeleton, path, external=bool(model.external_files))
        yield path


def _brief(message: str) -> str:
    """onnxruntime's message without its status code, file names and C++ signatures."""
    text = re.sub(r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed:", "", message)
    text = re.sub(r"\S+\.(cc|cpp|h):\d+ .*?\) (const )?(\[with .*?\] )?(.*? was false\. )?", "", text)
    return text.strip(" .")[:400]
