"""`--python`, `--provider` and `--provider-option`, for every command that runs a model on a target."""

import argparse

from onnxtools.errors import OnnxToolsError
from onnxtools.runtime.target import TargetOptions


def add_arguments(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    """Returns the group, to which a command may add its `--runtime`."""
    group = parser.add_argument_group("where it runs")
    group.add_argument("--python", metavar="PATH", help="use the onnxruntime of this interpreter or environment")
    group.add_argument("--provider", metavar="NAME", help="an execution provider, such as cuda or qnn (default: cpu)")
    group.add_argument(
        "--provider-option",
        dest="provider_options",
        metavar="KEY=VALUE",
        type=_setting,
        action="append",
        default=[],
        help="a setting of that provider; may be repeated",
    )
    return group


def keywords(args: argparse.Namespace) -> TargetOptions:
    settings: dict[str, str] = {}
    for key, value in args.provider_options:
        if settings.setdefault(key, value) != value:
            raise OnnxToolsError(f"--provider-option: {key!r} is given twice, with different values.")
    return TargetOptions(python=args.python, provider=args.provider, provider_options=settings)


def _setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise argparse.ArgumentTypeError(f"{text!r} needs a key and a value, as in device_id=0")
    return key.strip(), value.strip()
