"""`profile`: each model is traced with the profiler on, and then all are timed with it off."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Unpack

from onnxtools.analysis.costs.results import Analysis
from onnxtools.analysis.profiling.advice import iter_notes
from onnxtools.analysis.profiling.breakdown import Breakdown, OwnedKernel, total_share
from onnxtools.analysis.profiling.comparison import compare
from onnxtools.analysis.profiling.input_sizes import choose_feeds, own_settings, stated_shapes
from onnxtools.analysis.profiling.kernel_origins import find_owners
from onnxtools.analysis.profiling.latency import Budget, Timing, iter_disturbances, spread, time_models
from onnxtools.analysis.profiling.measured_costs import real_costs
from onnxtools.analysis.profiling.results import ModelProfile, Profile, SampleTime
from onnxtools.analysis.profiling.sample_times import time_samples
from onnxtools.analysis.profiling.tracing import open_tracer, profiler_overhead
from onnxtools.arguments import checked
from onnxtools.errors import OnnxToolsError
from onnxtools.formats.loader import ModelSource, as_model
from onnxtools.formats.saving import require_weights
from onnxtools.model import Model
from onnxtools.operators.facts import Extent
from onnxtools.progress import Progress
from onnxtools.runtime.child import CPU, Options
from onnxtools.runtime.feeds import Feeds, feed_shapes
from onnxtools.runtime.session import Runtime, require_runtime
from onnxtools.verify.settings import RunOptions, Settings, read_settings

_MOST_RUNS, _MOST_THREADS = 10_000_000, 1024
_ENOUGH_ATTRIBUTED = 0.95


@dataclass(frozen=True, slots=True)
class _Traced:
    """What the runs with the profiler on showed of one model."""

    feeds: Feeds
    analysis: Analysis
    entries: list[OwnedKernel]
    threads: int | None
    warnings: list[str]
    runtime: Runtime
    """Its child has ended."""
    version: str


@checked
def profile(
    model: ModelSource,
    other: ModelSource | None = None,
    *,
    dims: Mapping[str, int] | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    runs: int | None = None,
    seconds: float | None = None,
    threads: int | None = None,
    runtime: str | None = None,
    progress: Progress | None = None,
    **options: Unpack[RunOptions],
) -> Profile:
    """Measure a model's latency in onnxruntime and where the time goes. With `other`, also compare the two.

    Each model is timed for `runs` runs or `seconds` seconds, whichever ends first; by default for 3 seconds. Of several
    samples, each is timed briefly and the slowest in full. Raises `OnnxToolsError` if a model doesn't load or run, and
    if the release or the provider can't be had.
    """
    models = [as_model(source) for source in (model, other) if source is not None]
    settings = read_settings(
        models, options=options, runtime=runtime, dims=dims, input_shapes=input_shapes, progress=progress
    )
    return profile_models(models, settings, runs, seconds, threads)


def profile_models(
    models: Sequence[Model], settings: Settings, runs: int | None, seconds: float | None, threads: int | None
) -> Profile:
    """`profile`, for a caller that has read the models and the samples."""
    _check_limits(runs, seconds, threads)
    for model in models:
        require_weights(model)
    require_runtime(settings.target, "running a model")
    options = Options("all", threads=threads, rests=len(models) > 1)
    budget = Budget.of(runs, seconds)

    sample_times: list[list[SampleTime]] = [[] for _ in models]
    slowest = None
    if len(settings.samples) > 1:
        sample_times = time_samples(models, settings, options)
        totals = [sum(time.ms for time in of_sample) for of_sample in zip(*sample_times, strict=True)]
        slowest = settings.samples[totals.index(max(totals))]
        settings = replace(settings, given=slowest.feeds)
    traced = _trace_all(models, settings, options, budget)
    timings = time_models(models, [side.feeds for side in traced], settings.target, options, budget, settings.progress)

    runtime = traced[0].runtime
    profiles, warnings = [], list(settings.samples.warnings)
    if runtime.emulated:
        warnings.append(
            f"{runtime.provider} has no device here. The times are an emulator's, and say nothing about one."
        )
    for side, timing, of_samples in zip(traced, timings, sample_times, strict=True):
        measured = replace(_model_profile(side, timing), samples=tuple(of_samples))
        profiles.append(measured)
        own_warnings = [*side.analysis.model.warnings, *side.warnings, *_iter_doubts(measured, runtime)]
        if not runtime.emulated:
            own_warnings += iter_disturbances(timing)
        warnings += [f"{measured.path}: {warning}" for warning in own_warnings]
    result = Profile(
        models=tuple(profiles),
        speedup=None,
        comparison=None,
        onnxruntime=traced[0].version,
        provider=runtime.provider,
        warnings=tuple(dict.fromkeys(warnings)),
        emulated=runtime.emulated,
        slowest_sample=slowest.source if slowest else None,
    )
    if len(models) == 1:
        return result
    a, b = profiles
    result = replace(result, warnings=(*result.warnings, *_iter_unlike_work(a, b)))
    return replace(result, speedup=a.latency_ms.median / b.latency_ms.median, comparison=compare(a, b, *timings))


def _check_limits(runs: int | None, seconds: float | None, threads: int | None) -> None:
    for name, count, most in (("runs", runs, _MOST_RUNS), ("threads", threads, _MOST_THREADS)):
        if count is not None and not 1 <= count <= most:
            raise OnnxToolsError(f"{name} is {count}. Give a whole number from 1 to {most:,}.")
    if seconds is not None and not 0 < seconds < math.inf:
        raise OnnxToolsError(f"seconds is {seconds:g}. Give a finite number above 0.")


def _trace_all(models: Sequence[Model], settings: Settings, options: Options, budget: Budget) -> list[_Traced]:
    """Two models run on the same inputs, as far as both take them."""
    own = own_settings(models, settings)
    stated = [stated_shapes(*pair) for pair in zip(models, own, strict=True)]
    if len(models) == 1:
        return [_trace(models[0], own[0], {}, {}, options, budget)]
    first = _trace(models[0], own[0], stated[1], {}, options, budget)
    return [first, _trace(models[1], own[1], feed_shapes(first.feeds), first.feeds, options, budget)]


def _trace(
    model: Model,
    settings: Settings,
    other_shapes: Mapping[str, Sequence[Extent]],
    other_feeds: Feeds,
    options: Options,
    budget: Budget,
) -> _Traced:
    settings.progress(f"Tracing {model.path}", 0, None)
    with open_tracer(model, settings.target, options) as tracer:
        version = tracer.session.runtime.version
        choice = choose_feeds(tracer.session, settings, other_shapes, other_feeds)
        trace = tracer.trace(choice.feeds, budget.part(0.3))
    shapes, analysis = real_costs(model, choice.feeds, trace, settings.target)

    overhead = profiler_overhead(settings.target.release, settings.target.python, options.threads)
    # The profiler counts whole microseconds, and may give 0 for every kernel of a tiny model.
    micros = {kernel: trace.micros(kernel, overhead) or 0.01 for kernel in trace.kernels}
    whole = sum(micros.values())
    owners = find_owners(trace.root, shapes.graph)
    entries = [
        OwnedKernel(kernel, owners[kernel], micros[kernel] / whole, trace.calls(kernel).total())
        for kernel in trace.kernels
    ]

    warnings = [choice.warning] if choice.warning else []
    if tracer.unsaved:
        warnings.append(f"kernels are matched by name alone, since the runtime can't save its graph: {tracer.unsaved}.")
    if not trace.runs:
        warnings.append("one run makes more events than the runtime's profiler holds, so only the latency is known.")
    if analysis.value_dims and len(settings.given) < len(choice.feeds):
        warnings.append(
            "its work depends on the values of its inputs, which were made up. Give real ones with --inputs."
        )
    if trace.varies:
        warnings.append("its shapes or branches change from run to run on the same inputs. The MACs are of one run.")
    threads = options.threads or trace.threads
    return _Traced(
        choice.feeds, analysis, entries if trace.runs else [], threads, warnings, tracer.session.runtime, version
    )


def _model_profile(traced: _Traced, timing: Timing) -> ModelProfile:
    analysis, entries = traced.analysis, traced.entries
    latency = spread(timing.run_ms)
    breakdown = Breakdown(entries, analysis, latency.median)
    return ModelProfile(
        path=analysis.model.path,
        input_shapes=feed_shapes(traced.feeds),
        latency_ms=latency,
        runs=len(timing.run_ms),
        first_run_ms=1000 * timing.warm_up[0],
        session_ms=1000 * timing.session_seconds,
        peak_memory_bytes=timing.peak_memory,
        threads=traced.threads,
        macs=analysis.totals.macs,
        attributed=1 - total_share(entry for entry in entries if entry.kind == "unattributed"),
        modules=breakdown.modules(),
        operators=breakdown.operators(),
        nodes=breakdown.nodes(),
        providers=breakdown.providers(traced.runtime.provider),
        notes=tuple(iter_notes(entries, breakdown, analysis.totals.macs)),
        analysis=analysis,
        node_ms=breakdown.node_ms(),
        _node_operator_ms=breakdown.node_operator_ms(),
    )


def _iter_unlike_work(a: ModelProfile, b: ModelProfile) -> Iterator[str]:
    if sorted(a.input_shapes.values()) != sorted(b.input_shapes.values()):
        yield "the two models ran on inputs of different shapes."
    for dim in a.analysis.value_dims:
        ours, theirs = a.analysis.dims.get(dim.name), b.analysis.dims.get(dim.name)
        if ours is not None and theirs is not None and ours != theirs:
            yield f"the two models did different work: the values made {dim.name} {ours:,} in A and {theirs:,} in B."
            return


def _iter_doubts(measured: ModelProfile, runtime: Runtime) -> Iterator[str]:
    provider, asked = runtime.provider, measured.providers[0]
    if provider != CPU and measured.nodes and not asked.time_share:
        yield f"{provider} took none of its nodes, so all of it ran on the CPU."
    elif provider != CPU and not runtime.emulated:
        yield f"a kernel of {provider} may return before its device is done, so trust the latency more than the shares."
    if measured.attributed < _ENOUGH_ATTRIBUTED:
        yield f"only {measured.attributed:.0%} of the time could be traced to its nodes."
    if measured.macs is None:
        reasons = "".join(f" {entry.reason}." for entry in measured.analysis.uncounted[:1])
        yield f"some MACs could not be counted.{reasons}"
