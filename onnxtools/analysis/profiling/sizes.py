"""The input shapes to time a model at.

What the user gives holds. An axis that is still free takes the size that the other model has there, so that both do
the same work, or else the sample size at which `analyze` states its shares.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from onnxtools.analysis.costs.sampling import Sample
from onnxtools.model import Model
from onnxtools.operators.facts import Extent
from onnxtools.runtime.feeds import Feeds, check_sizes
from onnxtools.runtime.session import Session
from onnxtools.runtime.settings import Settings
from onnxtools.runtime.trying import first_run
from onnxtools.runtime.worker import WorkerError
from onnxtools.shapes.inference import infer
from onnxtools.shapes.inputs import Inputs
from onnxtools.shapes.results import ShapeError
from onnxtools.symbolic.formulas import Formula, names, substitute

_UNNAMED_BATCH, _UNNAMED_LENGTH = 1, 128


def own_settings(models: Sequence[Model], settings: Settings) -> list[Settings]:
    """For each model, the dims, shapes and arrays that it has a use for. One that no model takes is an error."""
    own = []
    for model in models:
        inputs = {value.name for value in model.graph.inputs}
        dims = {}
        for name, size in settings.dims.items():
            with suppress(ShapeError):
                Inputs(model, {name: size}, {})
                dims[name] = size
        shapes = {name: shape for name, shape in settings.input_shapes.items() if name in inputs}
        given = {name: array for name, array in settings.given.items() if name in inputs}
        check_sizes(model, given, {})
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
    feeds: Feeds
    warning: str | None
    """Says which sizes were made up."""


def choose_feeds(session: Session, settings: Settings, other: Mapping[str, Sequence[Extent]], theirs: Feeds) -> Choice:
    """Inputs on which the session has run. `other` and `theirs` are the other model's shapes and arrays, if known."""
    shapes, made_up = _fill_free_axes(session.model, settings, other)
    shared = {name: array for name, array in theirs.items() if shapes.get(name) == array.shape}
    try:
        feeds, _ = first_run(session, replace(settings, input_shapes=shapes, given=shared | settings.given))
    except WorkerError:
        if not session.alive or shapes == stated_shapes(session.model, settings):
            raise
        feeds, _ = first_run(session, settings)
        return Choice(feeds, f"it does not run at the usual sizes for free dims, so small ones were used. {_REMEDY}")
    return Choice(feeds, f"its free dims were taken as {', '.join(made_up)}. {_REMEDY}" if made_up else None)


_REMEDY = "Give real sizes with --dim, --input-shape or --inputs."


def _fill_free_axes(
    model: Model, settings: Settings, other: Mapping[str, Sequence[Extent]]
) -> tuple[dict[str, tuple[int, ...]], list[str]]:
    """A shape for each input that has a rank, and the sample sizes among them, as "batch=1"."""
    stated = stated_shapes(model, settings)
    borrowed: dict[tuple[str, int], int] = {}
    dims: dict[str, int] = {}
    for name, shape in stated.items():
        if len(other.get(name, ())) != len(shape):
            continue
        for axis, (extent, size) in enumerate(zip(shape, other.get(name, ()), strict=True)):
            if isinstance(size, int):
                borrowed[name, axis] = size
                if isinstance(extent, Formula) and names(extent) == {extent.label}:
                    dims.setdefault(extent.label, size)
    made_up = []
    if any(isinstance(extent, Formula) for shape in stated.values() for extent in shape):
        inferred = infer(model, dims=settings.dims, input_shapes=_given_shapes(model, settings))
        sample = Sample(inferred)
        made_up = [f"{name}={sample.dims[name]}" for name in inferred.free_dims if name not in dims]
        dims = sample.dims | dims
    shapes = {}
    for name, shape in stated.items():
        sizes = []
        for axis, extent in enumerate(shape):
            if extent is None and (name, axis) not in borrowed:
                extent = _UNNAMED_LENGTH if axis else _UNNAMED_BATCH
                made_up.append(f"{name}[{axis}]={extent}")
            size = borrowed[name, axis] if extent is None else substitute(extent, dims)
            assert isinstance(size, int)
            sizes.append(max(size, 0))
        shapes[name] = tuple(sizes)
    return shapes, made_up
