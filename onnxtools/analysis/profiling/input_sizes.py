"""The input shapes to time a model at.

What the user gives holds. An axis that is still free takes the size that the other model has there, so that both do
the same work, or else the sample size at which `analyze` states its shares.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from onnxtools.inputs.sizing import usable_dims
from onnxtools.model import Model
from onnxtools.operators.facts import Extent
from onnxtools.runtime.feeds import FeedError, Feeds, check_sizes
from onnxtools.runtime.session import Session
from onnxtools.shapes.inputs import Inputs, ShapeError
from onnxtools.shapes.sizes import FreeAxis, choose_sizes, ordinary_size
from onnxtools.verify.input_search import first_run
from onnxtools.verify.settings import Settings
from onnxtools.worker import WorkerError

_LISTED_DIMS = 10
_REMEDY = "Give real sizes with --dim, --input-shape or --inputs."


def own_settings(models: Sequence[Model], settings: Settings, source: str | None = None) -> list[Settings]:
    """For each model, the dims, shapes and arrays that it has a use for. One that no model takes is an error."""
    own = []
    for model in models:
        inputs = {value.name for value in model.graph.inputs}
        dims = usable_dims(model, settings.dims)
        shapes = {name: shape for name, shape in settings.input_shapes.items() if name in inputs}
        given = {name: array for name, array in settings.given.items() if name in inputs}
        check_sizes(model, given, {}, source)
        own.append(replace(settings, dims=dims, input_shapes=shapes, given=given))
    stray_dims = {name: size for name, size in settings.dims.items() if all(name not in s.dims for s in own)}
    stray_shapes = {
        name: shape for name, shape in settings.input_shapes.items() if all(name not in s.input_shapes for s in own)
    }
    Inputs(models[0], stray_dims, stray_shapes)
    return own


def stated_shapes(model: Model, settings: Settings) -> dict[str, tuple[Extent, ...]]:
    """Those of the inputs that have a rank, with all that the user gave. Raises `ShapeError` if that disagrees."""
    facts = Inputs(model, settings.dims, _given_shapes(model, settings)).facts
    return {name: fact.shape for name, fact in facts.items() if fact.shape is not None}


def _given_shapes(model: Model, settings: Settings) -> dict[str, tuple[int, ...]]:
    shapes = {name: tuple(shape) for name, shape in settings.input_shapes.items()}
    for name, array in settings.given.items():
        if shapes.setdefault(name, array.shape) != array.shape:
            raise ShapeError(
                f"{model.path}: the array for {name!r} is {list(array.shape)}, but its shape is given as "
                f"{list(shapes[name])}. Leave one of them out."
            )
    return shapes


@dataclass(frozen=True, slots=True)
class Choice:
    """The inputs that were chosen for timing."""

    feeds: Feeds
    warning: str | None
    """Says which sizes were made up."""


def choose_feeds(session: Session, settings: Settings, other: Mapping[str, Sequence[Extent]], theirs: Feeds) -> Choice:
    """Inputs on which the session has run. `other` and `theirs` are the other model's shapes and arrays, if known."""
    borrowed: dict[str, int] = {}

    def preferred(free: FreeAxis) -> int:
        shape = other.get(free.input, ())
        if free.axis < len(shape) and isinstance(size := shape[free.axis], int):
            borrowed[free.dim] = size
        return borrowed.get(free.dim, ordinary_size(free))

    model = session.model
    sizes = choose_sizes(model, dims=settings.dims, input_shapes=_given_shapes(model, settings), preferred=preferred)
    shared = {name: array for name, array in theirs.items() if sizes.shapes.get(name) == array.shape}
    try:
        feeds, _ = first_run(session, replace(settings, input_shapes=sizes.shapes, given=shared | settings.given))
    except (FeedError, WorkerError):
        if not session.alive or not sizes.dims:
            raise
        feeds, _ = first_run(session, settings)
        return Choice(feeds, f"it does not run at the sample sizes of its free dims, so others were found. {_REMEDY}")
    made_up = [f"{dim}={size}" for dim, size in sizes.dims.items() if borrowed.get(dim) != size]
    if not made_up:
        return Choice(feeds, None)
    more = f" and {len(made_up) - _LISTED_DIMS:,} more" if len(made_up) > _LISTED_DIMS else ""
    return Choice(feeds, f"its free dims were taken as {', '.join(made_up[:_LISTED_DIMS])}{more}. {_REMEDY}")
