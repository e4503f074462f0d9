"""What is released stays. public_api.txt may gain lines, and a function may gain keyword arguments with defaults."""

import configparser
import dataclasses
import inspect
import typing
from pathlib import Path

import onnxtools
from onnxtools import cli

TOP = Path(__file__).parents[1]


def records_in(hint):
    if dataclasses.is_dataclass(hint):
        yield hint
    for argument in typing.get_args(hint):
        yield from records_in(argument)


def parameters(function):
    signature = inspect.signature(function)
    plain = [each.replace(annotation=each.empty) for each in signature.parameters.values() if each.name != "options"]
    if "options" in signature.parameters:
        (options,) = typing.get_args(typing.get_type_hints(function)["options"])
        for name, hint in typing.get_type_hints(options).items():
            plain.append(
                inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=False if hint is bool else None)
            )
    return signature.replace(parameters=plain, return_annotation=signature.empty)


def surface():
    records = []
    for name in onnxtools.__all__:
        found = getattr(onnxtools, name)
        if inspect.isfunction(found):
            yield f"{name}{parameters(found)}"
        elif issubclass(found, Exception):
            yield f"{name}({found.__base__.__name__})"
        else:
            records.append(found)
    for record in records:  # It grows by the records that these hold.
        for name, hint in typing.get_type_hints(record).items():
            if not name.startswith("_"):
                records += [each for each in dict.fromkeys(records_in(hint)) if each not in records]
        members = dict.fromkeys(field.name for field in dataclasses.fields(record)) | dict(inspect.getmembers(record))
        for name, member in members.items():
            if not name.startswith("_"):
                yield f"{record.__name__}.{name}{parameters(member) if inspect.isfunction(member) else ''}"
    for command in cli.COMMANDS:
        for action in cli._command_parser(command)._actions:
            yield from (f"onnxtools {command} {flag}" for flag in action.option_strings)


def in_any_order(line):
    """The order of keyword-only arguments means nothing to a caller."""
    start, _, keywords = line.partition("*, ")
    return start, sorted(keywords.removesuffix(")").split(", "))


def test_the_public_surface_is_pinned():
    pinned = (TOP / "tests" / "public_api.txt").read_text().splitlines()
    assert sorted(map(in_any_order, surface())) == sorted(map(in_any_order, pinned))


def test_every_package_ships():
    config = configparser.ConfigParser()
    config.read(TOP / "setup.cfg")
    found = {".".join(path.parent.relative_to(TOP).parts) for path in (TOP / "onnxtools").rglob("*.py")}
    assert set(config["options"]["packages"].split()) == found | {"onnxtools.data"}
