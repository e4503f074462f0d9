"""Verifying a change of batch: each row of the result has to be what the original gives for that row."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from onnxtools.runtime.feeds import FeedError, Feeds
from onnxtools.verify.differences import worst
from onnxtools.verify.input_search import Run, search_whole
from onnxtools.verify.model_pair import OTHER_INPUTS, ModelPair, SecondFailsError, outputs_text, run_shapes
from onnxtools.verify.reference import Runner
from onnxtools.verify.results import Verification
from onnxtools.verify.row_cases import RowCase, alike_inputs, search_rows, take_rows
from onnxtools.verify.rows import RowMatch
from onnxtools.verify.settings import Settings
from onnxtools.worker import WorkerError

MIXED = "the rows are mixed, in the original too"

_MOST_ROWS_ALONE = 4
_QUANTIZED = "Dynamic quantization takes one scale for the whole batch: if that is acceptable, raise --atol"


def interleaving_warning(output: str) -> str:
    return f"the rows are interleaved in output {output!r}: reshaping it to [batch, ...] would mix them up"


def by_rows(pair: ModelPair, old: int, sizes: Sequence[int]) -> Verification:
    """For an original that takes `old` rows at a time, and a result that is run at these `sizes`."""
    with pair.first() as session:
        searches = [search_rows(session, pair.maker(), pair.axes, old, sizes, pair.settings)]
        if varied := _with_rows_that_differ(pair, max(sizes)):
            with suppress(WorkerError, FeedError):
                searches.append(search_rows(session, pair.maker(varied), pair.axes, old, sizes, varied))
    cases = [case for found in searches for case in found.outcome.cases]
    shapes = run_shapes([case.feeds for case in cases])
    try:
        with pair.second() as answer:
            judged = [case.judge(answer, pair.settings.tolerance, suspect=pair.suspect) for case in cases]
    except SecondFailsError as error:
        return pair.failure(error, shapes)

    outputs = [worst(name, [matches[name].difference for matches in judged]) for name in judged[0]]
    evidence = max((found.evidence for found in searches), key=lambda evidence: evidence.merit)
    tried = [feeds for found in searches for feeds in found.outcome.tried]
    verdict = pair.verdict(outputs, evidence, tried, "for every row")
    verdict = replace(verdict, runs=shapes)
    if verdict.status == "mismatch" and any(name.startswith("DynamicQuantize") for name in pair.operators()):
        return replace(verdict, reason=f"{verdict.reason}. {_QUANTIZED}")
    if verdict.status != "passed" or max(sizes) == 1 or tuple(sizes) == (old,):
        return verdict

    verdict = replace(verdict, warnings=_interleaving(judged))
    if evidence.constant and not evidence.changed:
        blind = "the original gives the same outputs for every row"
    elif alike := frozenset.intersection(*(found.outcome.alike for found in searches)):
        blind = f"the original ran only with the same {min(alike)!r} in every row"
    else:
        return verdict
    return replace(
        verdict, status="not_verified", reason=f"{blind}, so a mix-up of rows would not show; {OTHER_INPUTS}"
    )


def at_any_batch(pair: ModelPair, sizes: Sequence[int]) -> Verification:
    """For an original whose batch is dynamic. The result has to equal it, and the user is told if both mix the rows."""
    largest = max(sizes)
    try:
        with pair.first() as session:
            found = search_whole(session, pair.maker(), largest)
            feeds = found.outcome[0].feeds
            smaller = [take_rows(feeds, pair.axes, range(size)) for size in sizes if size != largest]
            runs = [Run(fewer, session.run(fewer)) for fewer in smaller] + found.outcome
            judged = _against_rows_alone(pair, session, feeds, min(largest, _MOST_ROWS_ALONE))
    except WorkerError:
        if largest == 1:
            raise
        # Its batch is declared free, but it may still run on one row only.
        return by_rows(pair, 1, sizes)
    verdict = pair.judge_runs(runs, found.evidence)
    if verdict.status != "passed":
        return verdict

    warnings = _interleaving(judged)
    mixed = [name for name in runs[0].outputs if any(matches[name].is_mixed for matches in judged)]
    if not mixed:
        return replace(verdict, warnings=warnings)
    warning = f"{MIXED}: in {outputs_text(mixed)}, a row differs from its result alone"
    reason = "; ".join(filter(None, ("on whole batches, since the original mixes its rows", verdict.reason)))
    return replace(verdict, reason=reason, warnings=(warning, *warnings))


def _against_rows_alone(pair: ModelPair, session: Runner, feeds: Feeds, size: int) -> list[dict[str, RowMatch]]:
    """The original on so many rows together, compared with itself on each. Empty if it doesn't take a single row."""
    judged: list[dict[str, RowMatch]] = []
    if size == 1:
        return judged
    pools = [take_rows(feeds, pair.axes, range(size))]
    with suppress(WorkerError, FeedError):
        if varied := _with_rows_that_differ(pair, size):
            pools.append(search_whole(session, pair.maker(varied), size).outcome[0].feeds)
    with suppress(WorkerError):
        for pool in pools:
            parts = [session.run(take_rows(pool, pair.axes, [row])) for row in range(size)]
            case = RowCase(pool, pair.axes, 1, size, parts)
            judged.append(case.judge(session.run, pair.settings.tolerance, suspect=pair.suspect))
    return judged


def _with_rows_that_differ(pair: ModelPair, rows: int) -> Settings | None:
    """The settings without the user's arrays that are the same in every row, if there are any. Their shapes stay."""
    given = pair.settings.given
    alike = alike_inputs(given, pair.axes, rows)
    if not alike:
        return None
    shapes = {**pair.settings.input_shapes, **{name: given[name].shape for name in alike}}
    kept = {name: array for name, array in given.items() if name not in alike}
    return replace(pair.settings, given=kept, input_shapes=shapes)


def _interleaving(judged: Sequence[dict[str, RowMatch]]) -> tuple[str, ...]:
    names = [name for matches in judged for name, match in matches.items() if match.layout and match.layout.outer > 1]
    return tuple(map(interleaving_warning, dict.fromkeys(names)))
