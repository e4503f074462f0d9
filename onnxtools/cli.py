"""The `onnxtools` command: dispatch and exit codes."""

import argparse
import gc
import importlib
import io
import os
import sys
from collections.abc import Sequence
from types import ModuleType

from onnxtools import __version__
from onnxtools.errors import OnnxToolsError

COMMANDS = {
    "describe": "summarize models: versions, inputs, outputs and sizes",
    "dump": "list every operator, initializer and node",
    "inspect": "print the graph with inferred shapes, or look up nodes, values and weights",
    "ortdump": "list an ORT-format model as ONNX Runtime's dumper does",
    "create": "write a small test model for an opset",
    "map-version": "match IR and opset versions with ONNX releases",
    "analyze": "count MACs, parameters and memory; save shapes, change the batch, simplify",
    "check": "tell whether a model is valid and which ONNX Runtime release loads it",
    "diff": "compare two models",
}
_UNUSABLE, _INTERRUPTED, _PIPE_CLOSED = 2, 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    thresholds = gc.get_threshold()
    # Records live until the end, so frequent collections only walk a large graph again and again.
    gc.set_threshold(200_000, 50, 100)
    try:
        status = _dispatch(arguments)
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        _discard_stdout()
        return _PIPE_CLOSED
    except KeyboardInterrupt:
        return _INTERRUPTED
    except Exception as error:
        if "--debug" in arguments:
            raise
        _report(error)
        return _UNUSABLE
    finally:
        gc.set_threshold(*thresholds)


def build_parser(name: str | None = None) -> argparse.ArgumentParser:
    """The parser of one command, or the one that lists them all. Only the named command's module is imported."""
    if name is None:
        parser = argparse.ArgumentParser(
            "onnxtools",
            description="Tell what is inside an ONNX or ORT-format model.",
            epilog="Run `onnxtools COMMAND --help` for a command's options and examples.",
        )
        commands = parser.add_subparsers(metavar="COMMAND", required=True)
        for command, summary in COMMANDS.items():
            commands.add_parser(command, help=summary)
    else:
        summary, module = COMMANDS[name], _command(name)
        parser = argparse.ArgumentParser(
            f"onnxtools {name}",
            description=f"{summary[0].upper()}{summary[1:]}.",
            epilog="examples:\n" + "\n".join(f"  {example}" for example in module.EXAMPLES),
            formatter_class=argparse.RawDescriptionHelpFormatter,
            # An abbreviation that works today would break when a similar flag is added.
            allow_abbrev=False,
        )
        module.add_arguments(parser)
    parser.add_argument("--debug", action="store_true", help="show a traceback with an error")
    parser.add_argument("--version", action="version", version=f"onnxtools {__version__}")
    return parser


def _command(name: str) -> ModuleType:
    return importlib.import_module(f"onnxtools.commands.{name.replace('-', '_')}")


def _dispatch(arguments: list[str]) -> int:
    name = next((argument for argument in arguments if argument != "--debug"), None)
    if name not in COMMANDS:
        parser = build_parser()
        parser.parse_args(arguments or ["--help"])
        parser.error("the command must come first")
    rest = arguments.copy()
    rest.remove(name)
    status: int = _command(name).run(build_parser(name).parse_intermixed_args(rest))
    return status


def _discard_stdout() -> None:
    """Python flushes stdout as it exits, and would report the same failure again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _report(error: Exception) -> None:
    from onnxtools.commands.console import report_error

    try:
        sys.stdout.flush()
    except OSError:
        _discard_stdout()
    if isinstance(error, OnnxToolsError):
        report_error(error)
    elif isinstance(error, OSError):
        report_error(f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror or error}.")
    elif isinstance(error, MemoryError):
        report_error("out of memory.")
    else:
        report_error(f"internal error ({type(error).__name__}: {error}). Run again with --debug, and report it.")
