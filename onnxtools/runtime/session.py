"""A model that is open in onnxruntime, in a `Runtime`'s child process. Every run of a model goes through here."""

import importlib.util
import itertools
import json
import math
import re
import shlex
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np

from onnxtools import extras
from onnxtools.formats.loader import load
from onnxtools.model import Model
from onnxtools.runtime import child, providers
from onnxtools.runtime.feeds import Feeds, for_model
from onnxtools.runtime.interpreters import find_interpreter
from onnxtools.runtime.model_file import model_file
from onnxtools.runtime.packing import pack_feeds, unpack_outputs
from onnxtools.runtime.providers import CPU
from onnxtools.runtime.target import INSTALLED, MissingProviderError, Target
from onnxtools.versions.runtime_releases import runtime_releases
from onnxtools.worker import Worker, WorkerError

R = TypeVar("R")

RUN_SECONDS = 600
"""How long a worker should wait for one run."""

UPGRADE_RUNTIME = "Run `pip install --upgrade onnxruntime`"

_TOO_NEW = re.compile(r"Unsupported model IR version|is under development|ORT format model version .* not supported")
_LACKING = re.compile(r"is not a registered function/op|No Op registered|Could not find an implementation")
_LOGGED_ERROR = re.compile(r"\[E:onnxruntime[^]]*\] ([^\n\x1b]*)")
_ONE_NODE = '<ir_version: 7, opset_import: ["" : 13]> g (float[1,8] x) => (float[1,8] y) { y = Relu(x) }'
_keys = itertools.count()


def require_runtime(target: Target, purpose: str) -> None:
    """Raise `MissingExtraError` if the target is the installed onnxruntime and there is none. It is not imported."""
    if not (target.release or target.python or importlib.util.find_spec("onnxruntime")):
        extras.require("onnxruntime", purpose)


class Runtime(Worker):
    """The onnxruntime of a target, in a child process. Nothing else starts one.

    Entering the block fetches the release if need be. It raises `TargetUnavailableError`, `MissingProviderError`, or
    `OnnxToolsError` for a wrong `--python`. For the default target it costs nothing until the first call.
    """

    def __init__(self, target: Target = INSTALLED, seconds: float = RUN_SECONDS) -> None:
        """`seconds` limits each call."""
        super().__init__(seconds)
        self.target = target
        self._provider = providers.ON_CPU

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            cleanup.push(self)
            self._interpreter = find_interpreter(self.target)
            if self.target.provider:
                self._provider = self._find_provider(self.target.provider)
            if self.provider != CPU:
                self._require_started()
            cleanup.pop_all()
        return self

    @cached_property
    def version(self) -> str:
        """The release's full version, as in "1.16.3"."""
        return self.call(providers.runtime_version)

    @property
    def provider(self) -> str:
        """The execution provider's full name."""
        return self._provider.name

    @property
    def emulated(self) -> bool:
        """The provider has no device here. Its results hold, and its times mean nothing."""
        return self._provider.emulated

    @property
    def label(self) -> str:
        """For messages: "onnxruntime 1.16.3", or "onnxruntime 1.32.0 on QNNExecutionProvider (emulated)"."""
        provider = "" if self.provider == CPU else f" on {self.provider}"
        return f"onnxruntime {self.version}{provider}{' (emulated)' if self.emulated else ''}"

    def _find_provider(self, name: str) -> providers.Provider:
        require_runtime(self.target, "--provider")
        try:
            return self.call(providers.find, name, dict(self.target.provider_options), self._install_command)
        except WorkerError as error:
            raise MissingProviderError(f"{_brief(str(error))}.") from error

    def _require_started(self) -> None:
        """A model of one node tells a provider that lacks its device or libraries from one that refuses a model."""
        import onnx.parser

        failure = None
        with tempfile.TemporaryDirectory(prefix="onnxtools-") as folder:
            log = Path(folder, "log.txt")
            log.touch()
            try:
                with Session(self, load(onnx.parser.parse_model(_ONE_NODE)), child.Options(log_to=log)):
                    pass
            except WorkerError as error:
                failure = str(error)
            errors = _LOGGED_ERROR.findall(log.read_text(encoding="utf-8", errors="replace"))
        # If the provider can't even be asked which nodes it takes, the runtime only logs that.
        if failure or any("GetCapability" in error for error in errors):
            cause = _brief(errors[0]) if errors else failure
            remedy = "Check its drivers and libraries, and any --provider-option"
            raise MissingProviderError(f"{self.provider} is installed, but did not start: {cause}. {remedy}.")

    @property
    def _install_command(self) -> str | None:
        """None for a fetched release, into which nothing is installed."""
        if self.target.python:
            return f"{shlex.quote(self._interpreter[0])} -m pip install"
        return None if self._interpreter else "pip install"


class Session:
    """Entering the block loads the model. Loading and running raise `WorkerError`, with the runtime's own message.

    Sessions may share a runtime. `extra_outputs` names inner values of the main graph that runs give too.
    `meanwhile` is called once, while the child loads the model.
    """

    def __init__(
        self,
        runtime: Runtime,
        model: Model,
        options: child.Options | None = None,
        extra_outputs: Sequence[str] = (),
        *,
        meanwhile: Callable[[], object] = lambda: None,
    ) -> None:
        self.model = model
        self.load_seconds = 0.0
        """How long the runtime took to create the session."""
        self.output_types: dict[str, str] = {}
        """In onnxruntime's words, such as "tensor(float)"."""
        self.partitions: list[child.Partition] = []
        """Those that the runtime tells of, which may not be all. `placement.place` gives the whole picture."""
        self.runtime, self._key = runtime, next(_keys)
        self._options, self._extra_outputs = options or child.Options(), extra_outputs
        self._meanwhile = meanwhile
        self._cleanup = ExitStack()
        self._kept: set[str] = set()

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            file_format = "onnx" if self._extra_outputs else self.model.format
            path = cleanup.enter_context(model_file(self.model, self._extra_outputs))
            self.load_seconds, self.output_types, self.partitions = self._open(path, file_format)
            self._cleanup = cleanup.pop_all()
        return self

    def _open(self, path: Path, file_format: str) -> child.Opened:
        # The pickle of a Path differs between versions of Python.
        fields: dict[str, Any] = {
            name: str(value) for name, value in vars(self._options).items() if isinstance(value, Path)
        }
        options = replace(self._options, **fields)
        provider = providers.ON_CPU if options.on_cpu else self.runtime._provider
        return self._call(child.open_session, str(path), file_format, options, provider, work=self._meanwhile)

    def __exit__(self, *exception: Any) -> None:
        # The child lets go first, since Windows removes no file that is open.
        with self._cleanup, suppress(WorkerError):
            if self.runtime.alive:
                self._call(child.close_session)

    @property
    def alive(self) -> bool:
        """False once the child has crashed."""
        return self.runtime.alive

    @cached_property
    def fallback_warning(self) -> str | None:
        """Says so if the target's provider took no node. Whoever reports on that provider must show it."""
        provider = CPU if self._options.on_cpu else self.runtime.provider
        if provider == CPU or any(partition.provider == provider for partition in self.partitions):
            return None
        # Only the log is complete for a provider that compiles nothing.
        with tempfile.TemporaryDirectory(prefix="onnxtools-") as folder:
            log = Path(folder, "log.txt")
            with Session(self.runtime, self.model, child.Options(self._options.optimization, log_to=log)):
                if f"All nodes placed on [{CPU}]".encode() not in log.read_bytes():
                    return None
        return f"{provider} took none of its nodes, so all of it ran on the CPU"

    def run(self, feeds: Feeds) -> dict[str, Any]:
        """Every output, by name. Feeds are cast to the model's types, and those that it lacks are left out."""
        return unpack_outputs(self._call(child.run, self._packed(feeds)))

    def keep(self, files: Mapping[str, Path]) -> None:
        """Later runs take these inputs from .npy files, which the child reads now. That spares sending large ones."""
        self._call(child.keep_feeds, {name: str(path) for name, path in files.items()})
        self._kept.update(files)

    def hold(self, feeds: Feeds) -> None:
        """Leave feeds in the child, for `time_runs`."""
        self._call(child.hold_feeds, self._packed(feeds))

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

    def _packed(self, feeds: Feeds) -> dict[str, Any]:
        cast = for_model(self.model, feeds | dict.fromkeys(self._kept, np.empty(0)))
        return pack_feeds({name: value for name, value in cast.items() if name not in self._kept})

    def _call(self, function: Callable[..., R], *args: Any, work: Callable[[], object] = lambda: None) -> R:
        try:
            return self.runtime.call_during(work, function, self._key, *args)
        except WorkerError as error:
            message = _brief(str(error))
            if _TOO_NEW.search(message) and self._is_upgradable:
                message += f". {UPGRADE_RUNTIME}"
            elif _LACKING.search(message):
                message += self._if_outdated()
            raise WorkerError(message) from error

    @property
    def _is_upgradable(self) -> bool:
        """A release that the user named is not the one to change."""
        return not (self.runtime.target.release or self.runtime.target.python)

    def _if_outdated(self) -> str:
        """Advice to append to a failure that a later release may not have."""
        version = self.runtime.version
        older = runtime_releases()[:-1]
        if self._is_upgradable and any(version.startswith(f"{release.release}.") for release in older):
            return f". It may need a newer onnxruntime than {version}. {UPGRADE_RUNTIME}"
        return ""


def _brief(message: str) -> str:
    """onnxruntime's message without its status code, file names and C++ signatures."""
    text = re.sub(r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed:", "", message)
    text = re.sub(r"::<lambda\(.*?\)>", "", text)
    text = re.sub(r"\S+\.(cc|cpp|h):\d+ .*?\) (const )?(\[with .*?\] )?(.*? was false\. )?", "", text)
    return text.strip(" .")[:400]
