"""The `onnxtools` command: dispatch and exit codes."""

import argparse
import atexit
import gc
import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from types import ModuleType
from typing import NoReturn, TextIO

from onnxtools import __version__
from onnxtools.errors import OnnxToolsError, hide_passwords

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
    "convert": "change a model's opset, format or input sizes, or make a runtime load it",
    "extract": "cut a piece out of a model, or anonymize it",
    "profile": "measure where a model's time goes, or why one is faster than another",
}
_UNUSABLE, _INTERRUPTED, _PIPE_CLOSED, _SIGNALLED = 2, 130, 141, 128


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit code. Without `argv`, this is the process's own command line."""
    arguments = _prepare_process() if argv is None else list(argv)
    try:
        status = _dispatch(arguments)
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        _discard(sys.stdout)
        return _PIPE_CLOSED
    except KeyboardInterrupt:
        return _INTERRUPTED
    except Exception as error:
        if "--debug" in arguments:
            raise
        _report(error)
        return _UNUSABLE
    finally:
        try:
            sys.stderr.flush()
        except OSError:
            _discard(sys.stderr)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(hide_passwords(message))


def _prepare_process() -> list[str]:
    _fill_closed_streams()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    # Unwinding removes temporary files, which the default action would leave behind.
    for ending in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if signal.getsignal(ending) != signal.SIG_IGN:  # As under nohup.
            signal.signal(ending, lambda number, _: sys.exit(_SIGNALLED + number))
    # Records live until the end, so frequent collections only walk a large graph again and again.
    gc.set_threshold(1_000_000, 50, 100)
    atexit.register(gc.freeze)
    return sys.argv[1:]


def _fill_closed_streams() -> None:
    """The next file to be opened would take a closed stream's number, and get what was meant for that stream."""
    for stream in (sys.stdin, sys.stdout, sys.stderr):
        if stream is None:
            os.open(os.devnull, os.O_RDONLY)
    sys.stdout = sys.stdout or open(os.devnull, "w")  # noqa: SIM115
    sys.stderr = sys.stderr or open(os.devnull, "w")  # noqa: SIM115


def build_parser(*, complete: bool = False) -> argparse.ArgumentParser:
    """The parser that lists the commands. It imports them, for their options, only if it is to be `complete`."""
    parser = _Parser(
        "onnxtools",
        description="Tell what is inside an ONNX or ORT-format model.",
        epilog="Run `onnxtools COMMAND --help` for a command's options and examples.",
    )
    _add_common_options(parser)
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary, add_help=False, parents=[_command_parser(name)] if complete else [])
    return parser


def _command_parser(name: str) -> _Parser:
    summary, module = COMMANDS[name], _command(name)
    parser = _Parser(
        f"onnxtools {name}",
        description=f"{summary[0].upper()}{summary[1:]}.",
        epilog="examples:\n" + "\n".join(f"  {example}" for example in module.EXAMPLES),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        # An abbreviation that works today would break when a similar flag is added.
        allow_abbrev=False,
    )
    module.add_arguments(parser)
    _add_common_options(parser)
    return parser


def _add_common_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--debug", action="store_true", help="show a traceback with an error")
    parser.add_argument("--version", action="version", version=f"onnxtools {__version__}")


def _command(name: str) -> ModuleType:
    return importlib.import_module(f"onnxtools.commands.{name.replace('-', '_')}")


def _dispatch(arguments: list[str]) -> int:
    if "_ARGCOMPLETE" in os.environ:
        import argcomplete

        argcomplete.autocomplete(build_parser(complete=True))
    name = next((argument for argument in arguments if argument != "--debug"), None)
    if name not in COMMANDS:
        parser = build_parser()
        parser.parse_args(arguments or ["--help"])
        parser.error("the command must come first")
    rest = arguments.copy()
    rest.remove(name)
    args = _command_parser(name).parse_intermixed_args(rest)
    with redirect_stdout(sys.stderr if _sends_a_file_to_stdout(args) else sys.stdout):
        status: int = _command(name).run(args)
    return status


def _sends_a_file_to_stdout(args: argparse.Namespace) -> bool:
    from onnxtools.commands.console import OutputName

    names = [value for value in vars(args).values() if isinstance(value, OutputName)]
    if not names:
        return False
    from onnxtools.formats.outputs import is_stdout

    return any(map(is_stdout, names))


def _discard(stream: TextIO) -> None:
    """Python flushes the stream as it exits, and would report the same failure again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _report(error: Exception) -> None:
    from onnxtools.commands.console import report_error

    try:
        sys.stdout.flush()
    except OSError:
        _discard(sys.stdout)
    if isinstance(error, OnnxToolsError):
        report_error(error)
    elif isinstance(error, OSError):
        report_error(f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror or error}.")
    elif isinstance(error, MemoryError):
        report_error("out of memory.")
    else:
        report_error(f"internal error ({type(error).__name__}: {error}). Run again with --debug, and report it.")
