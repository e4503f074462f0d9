import os
import time

import pytest

from onnxtools.runtime.worker import Worker, WorkerError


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
