"""The latency and the peak memory of the original and the result."""

from onnxtools.analysis.profiling.latency import Budget, Timing, iter_disturbances, spread, time_models
from onnxtools.analysis.summary import total_file_bytes
from onnxtools.edit.quantize.references import References, read_reference
from onnxtools.edit.step import Job
from onnxtools.errors import OnnxToolsError
from onnxtools.model import Model
from onnxtools.runtime.child import Options
from onnxtools.runtime.target import Target

_BUDGET = Budget(runs=100, seconds=1.0, fewest_runs=3)
_OPTIONS = Options(optimization="all", rests=True)
_MOST_BYTES_TOGETHER = 200 << 20
"""Models that take turns are timed more fairly. Larger ones would take too much memory for that."""


def measure_costs(
    job: Job, original: Model, saved: Model, references: References, target: Target
) -> tuple[tuple[float, float] | None, tuple[int, int] | None]:
    """The median milliseconds and the peak bytes, each before and after, on the sample of the median size."""
    by_size = sorted(references.fitting, key=lambda file: file.stat().st_size)
    feeds = read_reference(by_size[len(by_size) // 2]).feeds
    models = [original, saved]
    groups = [models] if total_file_bytes(original) <= _MOST_BYTES_TOGETHER else [[model] for model in models]
    timings: list[Timing] = []
    try:
        for group in groups:
            timings += time_models(group, [feeds] * len(group), target, _OPTIONS, _BUDGET, job.settings.progress)
    except OnnxToolsError as error:
        # The result has run on the target, which may lack a kernel for the float model.
        job.warnings.append(f"latency and memory were not measured: {error}")
        return None, None
    if any(any(iter_disturbances(timing)) for timing in timings):
        job.warnings.append(
            "the machine was busy, so the latencies are rough. `onnxtools profile` times two models again"
        )
    before, after = timings
    latency = spread(before.run_ms).median, spread(after.run_ms).median
    return latency, (before.peak_memory, after.peak_memory) if before.peak_memory and after.peak_memory else None
