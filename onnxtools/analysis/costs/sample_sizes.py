"""Numbers for formulas. Shares, ranks and charts need them, so each free dim is given a stated size that fits."""

from __future__ import annotations

from onnxtools.shapes.decoders import Decoder, find_decoder
from onnxtools.shapes.results import ModelShapes
from onnxtools.shapes.sizes import solve_sizes
from onnxtools.symbolic.formulas import Formula, Size, evaluate, names


class SampleSizes:
    """The size of each free dim, and the values of formulas at those sizes."""

    def __init__(self, shapes: ModelShapes, decoder: Decoder | None = None) -> None:
        """A caller that has found the model to be a decoder saves the search by passing it."""
        sizes = solve_sizes(shapes, decoder or find_decoder(shapes))
        self.dims = dict(sizes.dims)
        self.stated = self.dims
        """Those that figures are given for: none, if the graph fails at these sizes but not at all sizes."""
        self.warnings = list(sizes.warnings)
        self.fits = sizes.conflict is None
        if sizes.conflict and not shapes.conflicts:
            self.stated = {}
            self.warnings.append(
                f"no sizes that the graph takes were found for {', '.join(map(repr, sizes.dims))}, so shares and "
                f"memory need them from --dim. At ordinary sizes, {sizes.conflict}."
            )
        self._numbers: dict[Formula, int | None] = {}

    def number(self, size: Size) -> int | None:
        """None if a dim of the formula has no sample size."""
        if isinstance(size, int):
            return size
        if size not in self._numbers:
            sampled = names(size) <= self.stated.keys()
            # A graph that can't run may get axes of negative length.
            self._numbers[size] = max(evaluate(size, self.dims) or 0, 0) if sampled else None
        return self._numbers[size]
