"""Running two models whose inputs and outputs have other names. `renamed` maps the first's names to the second's."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

from onnxtools.model import Model
from onnxtools.verify.settings import Settings

T = TypeVar("T")


def rename(values: Mapping[str, T], renamed: Mapping[str, str] | None) -> dict[str, T]:
    """Feeds or outputs under their new names. A renamed one wins over one that has that name already."""
    renamed = renamed or {}
    result: dict[str, T] = {}
    for name, value in values.items():
        if name in renamed:
            result[renamed[name]] = value
        else:
            result.setdefault(name, value)
    return result


def reverse(renamed: Mapping[str, str] | None) -> dict[str, str]:
    return {second: first for first, second in (renamed or {}).items()}


def with_first_names(second: Model, renamed: Mapping[str, str] | None) -> Model:
    """A stand-in for the second model that has only its inputs, named as in the first. It is for making feeds."""
    if not renamed:
        return second
    first_names = reverse(renamed)
    inputs = tuple(replace(value, name=first_names.get(value.name, value.name)) for value in second.graph.inputs)
    return replace(second, graph=replace(second.graph, declared_inputs=inputs, nodes=(), initializers=()))


def settings_by_first_names(settings: Settings, first: Model, renamed: Mapping[str, str] | None) -> Settings:
    """The user may give an array or a shape under either model's name."""
    taken = {value.name for value in first.graph.inputs}
    first_names = {second: name for second, name in reverse(renamed).items() if second not in taken}
    return replace(
        settings, given=rename(settings.given, first_names), input_shapes=rename(settings.input_shapes, first_names)
    )
