"""Calls into onnx's C++ code, which can crash, loop or print when it is given a damaged node.

The work runs in a forked child, so it has the model's records at no cost, where a `Worker` would have to be sent them
and import onnx again. It makes each risky call through a `Guard`, which notes the call's number in shared memory. If
the child dies, the work starts over in a new one, in which that call raises `Crashed` instead.
"""

import faulthandler
import gc
import mmap
import os
import pickle
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn, TypeVar

from onnxtools.errors import OnnxToolsError

R = TypeVar("R")

_MOST_CRASHES = 4
"""After these, no later call is tried."""
_NODE_SECONDS = 3


class Crashed(Exception):
    """The call ended the process, or is not tried because too many before it did."""


class Guard:
    """Numbers the risky calls, so that the one that killed a child is skipped in the next."""

    def __init__(self) -> None:
        self._shared = memoryview(mmap.mmap(-1, 8)).cast("q")
        self._count = 0
        self._fatal: list[int] = []
        self.timed = False

    def call(self, function: Callable[..., R], *arguments: Any, seconds: float = _NODE_SECONDS) -> R:
        """`seconds` limits its processor time."""
        self._count += 1
        if self._count in self._fatal or (len(self._fatal) >= _MOST_CRASHES and self._count > self._fatal[-1]):
            raise Crashed
        self._mark(self._count, seconds)
        try:
            return function(*arguments)
        finally:
            self._mark(0, 0)

    def note_death(self) -> None:
        if not self._shared[0]:
            raise OnnxToolsError("the process that runs onnx's checker was killed. It may have run out of memory.")
        self._fatal.append(self._shared[0])
        self._shared[0] = 0

    def _mark(self, number: int, seconds: float) -> None:
        self._shared[0] = number
        if self.timed:
            signal.setitimer(signal.ITIMER_PROF, seconds)


def isolated(work: Callable[[Guard], R]) -> R:
    """The result of `work`, which must pickle, and must make the same calls in the same order each time."""
    guard = Guard()
    if not hasattr(os, "fork"):
        return work(guard)
    while (answer := _in_child(work, guard)) is None:
        guard.note_death()
    error, result = answer
    if error is not None:
        raise error
    return result


def _in_child(work: Callable[[Guard], R], guard: Guard) -> tuple[Exception | None, R] | None:
    reading, writing = os.pipe()
    with open(reading, "rb") as answers:
        try:
            child = os.fork()
            if child == 0:
                os.close(reading)
                _serve(work, guard, writing)
        finally:
            os.close(writing)
        try:
            answer: tuple[Exception | None, R] = pickle.load(answers)
            return answer
        except (EOFError, pickle.UnpicklingError):
            return None
        finally:
            # A program that ignores SIGCHLD has its children reaped for it.
            with suppress(ProcessLookupError, ChildProcessError):
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)


def _serve(work: Callable[[Guard], object], guard: Guard, pipe: int) -> NoReturn:
    try:
        _quieten()
        guard.timed = True
        answer: tuple[Exception | None, object]
        try:
            answer = None, work(guard)
        except Exception as error:
            answer = error, None
        with open(pipe, "wb") as answers:
            pickle.dump(answer, answers)
    finally:
        # The parent's buffers and exit handlers are not the child's to run.
        os._exit(0)


def _quieten() -> None:
    import resource

    gc.disable()
    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 1)
    os.dup2(nowhere, 2)
