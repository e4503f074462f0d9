"""Finding inputs on which a model runs and gives outputs that tell something.

Sizes are tried from small to large, each with ever tamer values, until the model runs. If the outputs then have NaN, or
don't follow the inputs, other kinds of values are tried, and the best outcome is kept. A verification then widens
it with other sizes, and with more samples where one run shows little.
"""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from onnxtools.inputs.batch_axes import find_batch
from onnxtools.inputs.generated import FeedMaker, Recipe
from onnxtools.inputs.sizing import FIRST_SIZES, PreferredSizes
from onnxtools.inputs.values import ValueStyle
from onnxtools.model import Model
from onnxtools.runtime.feeds import FeedError, Feeds, check_sizes, feed_shapes
from onnxtools.verify.cases import Run
from onnxtools.verify.evidence import Evidence, is_coarse, live_conditions, live_outputs, weigh
from onnxtools.verify.interface import Interface
from onnxtools.verify.reference import Runner
from onnxtools.verify.settings import Settings
from onnxtools.worker import WorkerError

T = TypeVar("T")

# The shape pass doesn't see all that a model asks of its free dims: some want just one size.
_FREE_SIZES = (8, 32, 64, 224, 256, 512)
_PAGE_SIZE = 96
# Networks that halve their input take sizes in steps of 32.
_SIZE_STEP = 32
MANY_SAMPLES = 24


@dataclass(frozen=True, slots=True)
class Found(Generic[T]):
    """The outcome of the most telling inputs, and the recipe that made them."""

    outcome: T
    evidence: Evidence
    recipe: Recipe


Attempt = Callable[[Recipe, Feeds], Found[T]]
"""Runs the model on the feeds that the recipe gave. It raises `WorkerError` if the model doesn't take them."""


def first_run(
    session: Runner, settings: Settings, others: Sequence[Model] = (), renamed: Mapping[str, str] | None = None
) -> tuple[Feeds, dict[str, Any]]:
    """The user's inputs, completed with generated ones that suit `others` too, and the outputs for them.

    `renamed` maps this model's names to those of `others`, which then run on `Interface.result_feeds`.
    Raises the first `FeedError` or `WorkerError` if none run.
    """
    interface = Interface.of_names(renamed)
    given = interface.by_original_names(settings.given, session.model)
    shapes = interface.by_original_names(settings.input_shapes, session.model)
    models = [session.model, *map(interface.with_original_inputs, others)]
    check_sizes(session.model, given, {})
    batch = find_batch(session.model)
    maker = FeedMaker(models, batch.likeliest if batch else {}, given, settings.dims, shapes)
    run = search_whole(session, maker).outcome[0]
    return run.feeds, run.outputs


def search_whole(session: Runner, maker: FeedMaker, rows: int | None = None) -> Found[list[Run]]:
    """One run, and unless the user gave every input a second one on other values of the same shapes."""

    def attempt(recipe: Recipe, feeds: Feeds) -> Found[list[Run]]:
        runs = [Run(feeds, session.run(feeds))]
        other = maker.make(replace(recipe, seed=1), rows) if maker.generates else feeds
        changing = [name for name in feeds if _digest({name: feeds[name]}) != _digest({name: other[name]})]
        if changing:
            try:
                runs.append(Run(other, session.run(other)))
            except WorkerError:
                if not session.alive:
                    raise
        live = live_outputs(session.model, changing if len(runs) > 1 else list(feeds))
        return Found(runs, weigh([run.outputs for run in runs], live), recipe)

    return search(session, maker, rows, attempt)


def widen(session: Runner, maker: FeedMaker, found: Found[list[Run]]) -> Found[list[Run]]:
    """Adds a run at other sizes of the free dims, and many on other values if the model makes few decisions in one."""
    runs, recipe = list(found.outcome), found.recipe
    inputs = list(runs[0].feeds)
    live = live_outputs(session.model, inputs)
    recipes = [replace(recipe, preferred=replace(recipe.preferred, size=recipe.preferred.size + _SIZE_STEP, batch=1))]
    if is_coarse(runs[0].outputs, live) or live_conditions(session.model, inputs):
        recipes += (replace(recipe, seed=recipe.seed + seed) for seed in range(2, MANY_SAMPLES))

    tried = {_digest(run.feeds) for run in runs}
    for other in recipes:
        # The model owes us no answer to these.
        with suppress(FeedError, WorkerError):
            feeds = maker.make(other, None)
            digest = _digest(feeds)
            if digest not in tried and session.alive:
                tried.add(digest)
                runs.append(Run(feeds, session.run(feeds)))

    alike = [run.outputs for run in runs if feed_shapes(run.feeds) == feed_shapes(runs[0].feeds)]
    if len(alike) > len(found.outcome):
        return Found(runs, weigh(alike, live), recipe)
    return replace(found, outcome=runs)


def search(session: Runner, maker: FeedMaker, rows: int | None, attempt: Attempt[T]) -> Found[T]:
    """Raises the first `FeedError` or `WorkerError` if no inputs run."""
    failures: list[Exception] = []
    tried: set[bytes] = set()

    def try_out(recipe: Recipe) -> Found[T] | None:
        if failures and not session.alive:
            return None
        try:
            feeds = maker.make(recipe, rows)
            digest = _digest(feeds)
            if digest in tried:
                return None
            tried.add(digest)
            return attempt(recipe, feeds)
        except (FeedError, WorkerError) as error:
            failures.append(error)
            return None

    for recipe in _iter_first_recipes(free_batch=rows is None):
        if best := try_out(recipe):
            break
    else:
        raise failures[0]
    for other in _iter_better_recipes(recipe, best.evidence):
        if best.evidence.complete:
            break
        found = try_out(other)
        if found and found.evidence.merit > best.evidence.merit:
            best = found
    if not session.alive:
        raise failures[-1]
    return best


def _iter_first_recipes(*, free_batch: bool) -> Iterator[Recipe]:
    for preferred in (FIRST_SIZES, *map(PreferredSizes, _FREE_SIZES)):
        one_token = replace(preferred, one_token=True)
        yield Recipe(preferred)
        yield Recipe(preferred, ValueStyle.TAME)
        yield Recipe(one_token)
        yield Recipe(preferred, ValueStyle.FLIPPED)
        yield Recipe(preferred, ValueStyle.PLAIN)
        yield Recipe(one_token, ValueStyle.PLAIN)
        if free_batch:
            # A batch that is declared free may take one row only, or be no batch at all.
            yield Recipe(replace(preferred, batch=1), ValueStyle.TAME)
            yield Recipe(replace(preferred, batch=preferred.size), ValueStyle.TAME)


def _iter_better_recipes(first: Recipe, evidence: Evidence) -> Iterator[Recipe]:
    preferred = first.preferred
    yield Recipe(preferred, ValueStyle.TAME)
    if evidence.finite < 1:
        yield Recipe(preferred, ValueStyle.FLIPPED)
        yield Recipe(preferred, ValueStyle.PLAIN)
    if evidence.constant or evidence.faint:
        yield Recipe(replace(preferred, size=max(preferred.size, _PAGE_SIZE), spread=False), ValueStyle.DRAWN)
        yield Recipe(preferred, ValueStyle.LOUD)
        yield replace(first, seed=2)


def _digest(feeds: Feeds) -> bytes:
    digest = hashlib.blake2b()
    for array in feeds.values():
        digest.update(repr(array.shape).encode())
        digest.update(repr(array.tolist()).encode() if array.dtype == object else array.tobytes())
    return digest.digest()
