"""A child process for onnxruntime and onnxsim.

Their native code can abort on a damaged model, prints on its own, holds memory, and doesn't see Ctrl-C. In a child,
each of those is an error that we can report and clean up after.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import ParamSpec, Self, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

_PR_SET_PDEATHSIG = 1


class WorkerError(Exception):
    """The call raised, or the child died. The message is one line."""


class Worker:
    """Calls module-level functions in one child, which starts on first use and again after a crash."""

    def __init__(self, seconds: float, folder: Path | None = None) -> None:
        """`seconds` limits each call. `folder` becomes the child's current one."""
        self._seconds, self._folder = seconds, folder
        self._child: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop()

    @property
    def alive(self) -> bool:
        """False after a crash, when whatever the child held is gone."""
        return self._child is not None

    def call(self, function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        child = self._child = self._child or _start(self._folder)
        assert child.stdin and child.stdout
        timer = threading.Timer(self._seconds, child.kill)
        timer.daemon = True
        timer.start()
        try:
            pickle.dump((function, args, kwargs), child.stdin)
            child.stdin.flush()
            result: R
            failure, result = pickle.load(child.stdout)
        except (EOFError, OSError, pickle.UnpicklingError) as error:
            status = child.wait()
            self._stop()
            timer.finished.wait(0.1)
            late = timer.finished.is_set()
            raise WorkerError(f"no result after {self._seconds:g} s" if late else _crash_text(status)) from error
        except BaseException:
            # After Ctrl-C the child is still at work, and the next call would wait for this one's answer.
            self._stop()
            raise
        finally:
            timer.cancel()
        if failure is not None:
            raise WorkerError(failure)
        return result

    def _stop(self) -> None:
        child, self._child = self._child, None
        if child:
            child.kill()
            # Leaving the block closes the pipes and waits.
            with suppress(OSError), child:
                pass


def _start(folder: Path | None) -> subprocess.Popen[bytes]:
    # The child imports from where we do, and never from the current folder (-P), which may be a stranger's download.
    search_path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
    return subprocess.Popen(
        [sys.executable, "-P", "-c", f"from {__name__} import serve; serve({os.getpid()})"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        cwd=folder,
        env={**os.environ, "PYTHONPATH": search_path},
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


def serve(parent: int) -> None:
    """The child's side."""
    _end_with(parent)
    answers = os.fdopen(os.dup(1), "wb")
    # What the libraries print must not get into the answers.
    os.dup2(2, 1)
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        function, args, kwargs = pickle.load(sys.stdin.buffer)
        answer: tuple[str | None, object]
        try:
            answer = (None, function(*args, **kwargs))
        except Exception as error:
            answer = (" ".join(str(error).split()) or type(error).__name__, None)
        pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()
