"""The two models of a verification: how they relate, and how each is opened."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxtools.arrays import numpy_dtype
from onnxtools.dtypes import DType
from onnxtools.errors import OnnxToolsError
from onnxtools.inputs.generated import FeedMaker, Recipe
from onnxtools.model import Model
from onnxtools.runtime.child import Options
from onnxtools.runtime.feeds import Feeds
from onnxtools.runtime.session import Runtime
from onnxtools.verify.interface import Interface
from onnxtools.verify.random_draws import fixed_copy, random_nodes
from onnxtools.verify.reference import Reference, Runner, Stage
from onnxtools.verify.settings import Settings

AS_WRITTEN = Options(optimization="none")

# Spreads generated floats of about 1 over the range of a pixel.
_GAIN_FOR_INTEGERS = 64


@dataclass(frozen=True, slots=True)
class Rows:
    """How the batches of the two models relate."""

    axes: Mapping[str, int]
    """The batch axis of each input that has one."""
    old: int | None = None
    """The rows that the original takes at a time. None if it takes any number."""
    new: tuple[int, ...] = ()
    """The batches at which to run the result. With none, both run on whatever suits them."""
    suspect: bool = False
    """Whether a node seems to mix the rows."""
    doubtful: bool = False
    """Whether the batch may as well be on another axis. Rows that turn out to be mixed are then likely a sequence."""

    @property
    def could_mix(self) -> bool:
        """Whether the result takes rows together in another way than the original could."""
        return bool(self.old) and max(self.new, default=1) > 1 and self.new != (self.old,)


@dataclass(frozen=True, slots=True)
class ModelPair:
    """The two models are open one after the other, so that only one is in memory."""

    reference: Reference
    result: Model
    interface: Interface
    rows: Rows
    settings: Settings
    runtime: Runtime
    """The installed release, on the CPU."""

    @property
    def original(self) -> Model:
        return self.reference.model

    def maker(self, settings: Settings) -> FeedMaker:
        models = self.original, self.interface.with_original_inputs(self.result)
        maker = _RetypingMaker(models, self.rows.axes, settings.given, settings.dims, settings.input_shapes)
        maker.new_types = {name: end.dtype for name, end in self.interface.inputs.items() if end.dtype}
        maker.from_user = frozenset(settings.given)
        return maker

    def open_original(self, options: Options = AS_WRITTEN) -> AbstractContextManager[Runner]:
        self.settings.progress("running the original", 0, None)
        return self.reference.open(self.runtime, self.interface, options)

    @contextmanager
    def with_same_draws(self) -> Iterator["ModelPair"]:
        """If the models are random, a pair of copies whose random nodes give the same values."""
        stages = self.reference.stages or (Stage(self.original),)
        originals = [stage.model for stage in stages]
        counts = [len(random_nodes(model)) for model in originals]
        if not any(counts):
            yield self
            return
        with tempfile.TemporaryDirectory(prefix="onnxtools-") as folder:
            fixed = []
            for number, stage in enumerate(stages):
                model = fixed_copy(stage.model, Path(folder, f"{number}.onnx"), (), sum(counts[:number]))
                fixed.append(replace(stage, model=model))
            result = fixed_copy(self.result, Path(folder, "result.onnx"), originals, 0)
            yield replace(self, reference=Reference(self.original, tuple(fixed)), result=result)


class _RetypingMaker(FeedMaker):
    """Where the result takes an input in another type, both models get values that this type can hold."""

    new_types: Mapping[str, DType]
    from_user: frozenset[str]

    def make(self, recipe: Recipe, rows: int | None) -> Feeds:
        feeds = super().make(recipe, rows)
        for name, dtype in self.new_types.items():
            array = feeds[name]
            if dtype.kind in ("int", "uint") and name not in self.from_user:
                array = _as_integers(array, np.iinfo(numpy_dtype(dtype)))
            with np.errstate(all="ignore"):
                feeds[name] = array.astype(numpy_dtype(dtype)).astype(feeds[name].dtype)
            if name in self.from_user and dtype.kind != "float" and not np.array_equal(feeds[name], array):
                raise OnnxToolsError(f"the array for {name!r} has values that its new type, {dtype}, can't hold.")
        return feeds


def _as_integers(array: NDArray[Any], limits: "np.iinfo[Any]") -> NDArray[Any]:
    if array.dtype.kind == "f" and (array != array.round()).any():
        array = array * _GAIN_FOR_INTEGERS
    wide = array.astype(np.float64)
    return np.asarray(np.clip(wide if limits.min else np.abs(wide), limits.min, limits.max))
