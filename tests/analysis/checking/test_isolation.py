import os
import signal

import pytest

from onnxtools.analysis.checking.isolation import Crashed, isolated

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="without fork, the work runs in this process")


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def spin():
    while True:
        pass


def answers(*functions):
    def work(guard):
        found = []
        for function in functions:
            try:
                found.append(guard.call(function, seconds=0.2))
            except Crashed:
                found.append("crashed")
        return found

    return isolated(work)


def test_a_call_that_dies_or_hangs_costs_only_its_own_answer():
    assert answers(int, die, str, spin, tuple) == [0, "crashed", "", "crashed", ()]


def test_what_a_call_prints_is_dropped(capfd):
    assert answers(lambda: os.write(1, b"noise")) == [5]
    assert capfd.readouterr() == ("", "")


def test_an_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        answers(lambda: 1 / 0)
