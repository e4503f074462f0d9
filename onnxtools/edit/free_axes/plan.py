"""Deciding which constants follow the freed axes.

A size operand that equals an old size may do so by chance, so to repair it is a guess. The shapes settle each guess:
at other sizes the model has to fit together with it and not without, or the other way round. If both fit, the two
readings are different models and nothing tells which is meant, so the axis stays fixed.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from onnxtools.edit.batch.fixes import NodeInput
from onnxtools.edit.free_axes.applying import apply_fixes
from onnxtools.edit.free_axes.repairs import RepairFinder
from onnxtools.edit.free_axes.visit import ObstacleError
from onnxtools.edit.results import Repair
from onnxtools.model import Model
from onnxtools.rewrite.draft import Draft
from onnxtools.rewrite.editor import Editor
from onnxtools.shapes.inference import infer

Sizes = Mapping[str, int]

# Each costs a few shape passes.
_MOST_GUESSES = 100


@dataclass(frozen=True, slots=True)
class FreedModel:
    """A draft with its axes freed, and the other sizes at which it must run."""

    draft: Draft
    repairs: tuple[Repair, ...]
    trials: Sequence[Sizes]
    """Other sizes of the freed dims that the shapes allow."""
    guesses: Sequence[NodeInput]
    """The operands that could be guessed at, whether they were or not."""


def free_axes(draft: Draft, old: Sizes) -> FreedModel:
    """The draft's inputs have the new names already, and it stays as it is. Raises `ObstacleError`."""
    model = draft.model()

    def attempt(takes_guess: Callable[[NodeInput], bool], trials: Sequence[Sizes] = ()) -> FreedModel:
        finder = RepairFinder(model, old, takes_guess)
        infer(model, input_shapes=_with_names(model), _rewrite=finder)
        if finder.obstacle:
            raise finder.obstacle
        freed = draft.copy()
        repairs = apply_fixes(Editor(freed, model), finder.fixes, finder.sizes)
        return FreedModel(freed, repairs, _fitting_sizes(freed.model(), old, trials), list(finder.guesses))

    try:
        guessed, freed = False, attempt(lambda _: False)
    except ObstacleError:
        guessed, freed = True, attempt(lambda _: True)

    for number, guess in enumerate(freed.guesses):
        if number < _MOST_GUESSES:
            try:
                attempt(lambda each: guessed != (each == guess), freed.trials)  # noqa: B023
            except ObstacleError:
                continue
        raise ObstacleError(guess[0], "it holds an old size, and the model would run whether that follows or not")
    return freed


def _with_names(model: Model) -> dict[str, list[int | str]]:
    """The shapes of the inputs that have nameless dims, with names for those, so that they can be counted with."""
    shapes: dict[str, list[int | str]] = {}
    for number, value in enumerate(model.graph.inputs):
        if value.type and value.type.kind == "tensor" and None in (shape := value.type.shape or ()):
            shapes[value.name] = [f"dim_{number}_{axis}" if dim is None else dim for axis, dim in enumerate(shape)]
    return shapes


def _fitting_sizes(model: Model, old: Sizes, required: Sequence[Sizes]) -> Sequence[Sizes]:
    """The `required` sizes, or else for each dim on its own a larger and a smaller one. Raises if a dim has neither.

    A network that halves its input takes only some sizes, and a table of positions no larger ones.
    """
    if required:
        for sizes in required:
            if conflict := _conflict(model, sizes):
                raise conflict
        return required
    trials = []
    for name, size in old.items():
        found, conflicts = [], []
        for candidates in ((size + 3, size * 3 // 2, size * 2), (size - 1, size * 3 // 4, size // 2)):
            for sizes in ({**old, name: other} for other in candidates if other > 1):
                if conflict := _conflict(model, sizes):
                    conflicts.append(conflict)
                else:
                    found.append(sizes)
                    break
        if not found:
            raise conflicts[0]
        trials += found
    return trials


def _conflict(model: Model, sizes: Sizes) -> ObstacleError | None:
    for conflict in infer(model, dims=sizes).conflicts:
        return ObstacleError(conflict.node, f"at {sizes_text(sizes)}, {conflict.reason}")
    return None


def sizes_text(sizes: Sizes) -> str:
    return ", ".join(f"{name}={size}" for name, size in sizes.items())
