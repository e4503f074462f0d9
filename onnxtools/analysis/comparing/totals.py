"""The costs of two models at the same sizes, although their dims and inputs may have different names."""

from collections.abc import Mapping, Sequence

from onnxtools.analysis.comparing.modules import Modules
from onnxtools.analysis.costs.analysis import Measurement, infer_or_refuse
from onnxtools.analysis.costs.results import Totals
from onnxtools.errors import OnnxToolsError
from onnxtools.model import Model
from onnxtools.shapes.inputs import Inputs

Dims = Mapping[str, int]
InputShapes = Mapping[str, Sequence[int]]


def both_totals(
    models: tuple[Model, Model], dims: Dims, shapes: InputShapes
) -> tuple[tuple[Totals, Totals], tuple[Modules, Modules], list[str]]:
    """With modules and warnings. Raises `OnnxToolsError` only for a name or a size that neither model can take."""
    warnings: list[str] = []
    own_dims: tuple[dict[str, int], ...] = {}, {}
    own_shapes: tuple[dict[str, Sequence[int]], ...] = {}, {}
    for name, size in dims.items():
        for side in _takers(models, {name: size}, {}, warnings):
            own_dims[side][name] = size
    for name, shape in shapes.items():
        for side in _takers(models, {}, {name: shape}, warnings):
            own_shapes[side][name] = shape

    totals: list[Totals] = []
    modules: list[Modules] = []
    refused = False
    for model, its_dims, its_shapes in zip(models, own_dims, own_shapes, strict=True):
        try:
            inferred = infer_or_refuse(model, its_dims, its_shapes)
        except OnnxToolsError as error:
            if refused or models[0] is models[1]:
                raise
            refused = True
            warnings.append(f"{model.path} is counted at its declared sizes. {error}")
            inferred = infer_or_refuse(model, {}, {})
        costs = Measurement(inferred)
        totals.append(costs.totals())
        modules.append(Modules(inferred.graph))
        warnings += [f"{model.path}: {warning}" for warning in costs.warnings()]
        if models[0] is models[1]:
            break
    return (totals[0], totals[-1]), (modules[0], modules[-1]), warnings


def _takers(models: tuple[Model, Model], dims: Dims, shapes: InputShapes, warnings: list[str]) -> list[int]:
    sides, errors = [], []
    for side, model in enumerate(models):
        try:
            Inputs(model, dims, shapes)
            sides.append(side)
        except OnnxToolsError as error:
            errors.append(error)
    if not sides:
        raise errors[0]
    warnings += [f"{next(iter(dims or shapes))!r} applies only to {models[sides[0]].path}. {error}" for error in errors]
    return sides
