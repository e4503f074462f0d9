"""A child process for onnxruntime and onnxsim.

Their native code can abort on a damaged model, prints on its own, holds memory, and doesn't see Ctrl-C. In a child,
each of those is an error that we can report and clean up after.

The child may be another interpreter, from Python 3.8 on, so this module needs only that standard library.
"""

from __future__ import annotations

import os
import pickle
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence
    from pathlib import Path
    from typing import Any, ParamSpec, Self, TypeVar

    P = ParamSpec("P")
    R = TypeVar("R")

NO_RESULT = "no result after"
"""How the message of a call that ran out of time starts."""

_PR_SET_PDEATHSIG = 1
_PICKLE_PROTOCOL = 5

# The child never imports from the current folder, which may be a stranger's download. It gets this package's modules
# without its __init__, and without the packages that are installed beside it.
_BOOTSTRAP = """
import sys
sys.path[:] = filter(None, sys.path)
package = sys.modules["onnxtools"] = type(sys)("onnxtools")
package.__path__ = [sys.argv[1]]
from onnxtools.worker import serve
serve(int(sys.argv[2]), sys.argv[3:])
"""

_started_early: list[subprocess.Popen[bytes]] = []


class WorkerError(Exception):
    """The call raised, or the child died. The message is one line."""


class Worker:
    """Calls module-level functions in one child, which starts on first use and again after a crash."""

    def __init__(self, seconds: float, folder: Path | None = None, interpreter: Sequence[str] = ()) -> None:
        """`seconds` limits each call. `folder` becomes the child's current one. `interpreter` starts another Python."""
        self._seconds, self._folder = seconds, folder
        self._child: subprocess.Popen[bytes] | None = None
        self._interpreter = interpreter

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop()

    @property
    def alive(self) -> bool:
        """False after a crash, when whatever the child held is gone."""
        return self._child is not None

    def call(self, function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        return self.call_during(lambda: None, function, *args, **kwargs)

    def call_during(self, work: Callable[[], object], function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        """As `call`, and this process does `work` in the meantime."""
        child = self._child = self._child or self._new_child()
        assert child.stdin and child.stdout
        try:
            # If the child has died, reading its answer tells.
            with suppress(OSError):
                pickle.dump((function, args, kwargs), child.stdin, _PICKLE_PROTOCOL)
                child.stdin.flush()
            work()
        except BaseException:
            self._stop()
            raise
        result: R = self._receive(child)
        return result

    def _receive(self, child: subprocess.Popen[bytes]) -> Any:
        assert child.stdout
        timer = threading.Timer(self._seconds, child.kill)
        timer.daemon = True
        timer.start()
        try:
            failure, result = pickle.load(child.stdout)
        except (EOFError, OSError, pickle.UnpicklingError) as error:
            status = child.wait()
            self._stop()
            timer.finished.wait(0.1)
            late = timer.finished.is_set()
            raise WorkerError(f"{NO_RESULT} {self._seconds:g} s" if late else _crash_text(status)) from error
        except BaseException:
            # After Ctrl-C the child is still at work, and the next call would wait for this one's answer.
            self._stop()
            raise
        finally:
            timer.cancel()
        if failure is not None:
            raise WorkerError(failure)
        return result

    def _new_child(self) -> subprocess.Popen[bytes]:
        if _started_early and not (self._interpreter or self._folder):
            return _started_early.pop()
        return _start(self._interpreter, self._folder)

    def _stop(self) -> None:
        child, self._child = self._child, None
        if child:
            _kill(child)


@contextmanager
def head_start() -> Iterator[None]:
    """The block's first worker gets a child that has imported onnxruntime while this process read its files."""
    _started_early.append(_start((), None, ["onnxruntime", "onnxtools.runtime.child"]))
    try:
        yield
    finally:
        while _started_early:
            _kill(_started_early.pop())


def _kill(child: subprocess.Popen[bytes]) -> None:
    child.kill()
    # Leaving the block closes the pipes and waits.
    with suppress(OSError), child:
        pass


def _start(interpreter: Sequence[str], folder: Path | None, imports: Sequence[str] = ()) -> subprocess.Popen[bytes]:
    # onnxruntime's official builds send telemetry by default.
    environment = {**os.environ, "ORT_DISABLE_TELEMETRY": "1"}
    if not interpreter:
        interpreter = [sys.executable]
        environment["PYTHONPATH"] = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
    package = os.path.dirname(os.path.abspath(__file__))
    return subprocess.Popen(
        [*interpreter, "-c", _BOOTSTRAP, package, str(os.getpid()), *imports],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        cwd=folder,
        env=environment,
    )


def _crash_text(status: int) -> str:
    cause = signal.strsignal(-status) if status < 0 else f"exit code {status}"
    return f"the process crashed ({cause})"


def _end_with(parent: int) -> None:
    """Native code can hold the interpreter for an hour, so only the kernel can end it on time.

    On other systems, an orphan ends after its current call, when it finds its input closed.
    """
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent:
            sys.exit()


def serve(parent: int, imports: Sequence[str]) -> None:
    """The child's side."""
    _end_with(parent)
    answers = os.fdopen(os.dup(1), "wb")
    # What the libraries print must not get into the answers.
    os.dup2(2, 1)
    for module in imports:
        # The call that needs it reports the failure.
        with suppress(Exception):
            __import__(module)
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        function, args, kwargs = pickle.load(sys.stdin.buffer)
        answer: tuple[str | None, object]
        try:
            answer = (None, function(*args, **kwargs))
        except Exception as error:
            answer = (" ".join(str(error).split()) or type(error).__name__, None)
        pickle.dump(answer, answers, _PICKLE_PROTOCOL)
        answers.flush()
