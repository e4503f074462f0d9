"""The options that say on what an edit is verified, and how closely."""

import argparse

from onnxtools.commands import input_options, target_options
from onnxtools.errors import OnnxToolsError
from onnxtools.runtime.target import TargetOptions
from onnxtools.verify.settings import RunOptions

_NEED_A_RUN = ("inputs", "atol", "rtol", "python", "provider")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("verification")
    input_options.add_arguments(group)
    add_tolerance_arguments(group)
    group.add_argument("--no-verify", action="store_true", help="save without running anything in onnxruntime")


def add_tolerance_arguments(group: argparse._ActionsContainer) -> None:
    group.add_argument("--atol", type=float, help="absolute tolerance (default: by each output's type and magnitude)")
    group.add_argument("--rtol", type=float, help="relative tolerance (default: 1e-3; 1e-2 for float16)")


def given_flags(args: argparse.Namespace) -> list[str]:
    """Those of the given options that matter only if the model is run."""
    return [f"--{name}" for name in _NEED_A_RUN if getattr(args, name, None) is not None]


def keywords(args: argparse.Namespace) -> RunOptions:
    """With the target's, if the command has them. Raises for an option that --no-verify leaves without effect."""
    if args.no_verify and (idle := given_flags(args)):
        raise OnnxToolsError(f"{idle[0]} has no effect with --no-verify. Leave one of them out.")
    target = target_options.keywords(args) if "provider" in args else TargetOptions()
    return RunOptions(**input_options.keywords(args), **target)
