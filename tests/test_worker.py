import os
import select
import subprocess
import sys
import time

import pytest

from onnxtools.worker import Worker, WorkerError, head_start


def test_noise_errors_and_crashes_stay_in_the_child():
    with Worker(60) as worker:
        assert worker.call(os.write, 1, b"noise") == 5
        with pytest.raises(WorkerError, match="invalid literal"):
            worker.call(int, "x")
        with pytest.raises(WorkerError, match="crashed"):
            worker.call(os._exit, 3)
        assert worker.call(abs, -2) == 2


def test_a_call_that_never_ends_is_stopped():
    with Worker(0.3) as worker, pytest.raises(WorkerError, match="no result after"):
        worker.call(time.sleep, 600)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere an orphan ends after its call")
def test_the_child_ends_when_its_parent_is_killed(tmp_path):
    os.mkfifo(lifeline := tmp_path / "lifeline")
    busy = f"import time; held = open({str(lifeline)!r}, 'w'); time.sleep(600)"
    program = f"from onnxtools.worker import Worker; Worker(600).call(exec, {busy!r}, {{}})"
    with subprocess.Popen([sys.executable, "-c", program]) as parent, open(lifeline) as held:
        parent.kill()
        assert select.select([held], [], [], 60)[0], "the child still holds the pipe"


def test_an_interrupted_call_ends_the_child(monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    with Worker(60) as worker:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr("pickle.load", interrupt)
            worker.call(abs, -1)
        assert worker.call(abs, -2) == 2


def test_the_parent_works_while_the_child_does(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with Worker(60) as worker:
        assert worker.call_during(lambda: pipe.write_text("heard"), type(pipe).read_text, pipe) == "heard"
        with pytest.raises(FileNotFoundError):
            worker.call_during((tmp_path / "absent").read_text, abs, -1)
        assert worker.call(abs, -2) == 2


def test_a_child_with_a_head_start_goes_to_the_first_worker():
    imported = "'onnxruntime' in __import__('sys').modules"
    with head_start(), Worker(60) as first, Worker(60) as second:
        assert (first.call(eval, imported), second.call(eval, imported)) == (True, False)
