"""The `onnxtools` command: dispatch and exit codes."""

import argparse
import atexit
import errno
import gc
import importlib
import io
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout, suppress
from itertools import takewhile
from types import ModuleType
from typing import NoReturn, TextIO

from onnxtools import __version__
from onnxtools.errors import OnnxToolsError

COMMANDS = {
    "describe": "summarize models: versions, inputs, outputs and sizes",
    "dump": "list every operator, initializer and node",
    "inspect": "print or draw the graph; look up nodes, values and weights",
    "ortdump": "list an ORT-format model as ONNX Runtime's dumper does",
    "create": "write a small test model for an opset",
    "map-version": "match IR and opset versions with ONNX releases",
    "analyze": "count MACs, parameters and memory, by operator and by module",
    "check": "tell whether a model is valid, and which ONNX Runtime loads it",
    "run": "run a model, and show its outputs",
    "diff": "compare two models: graphs, weights and outputs",
    "convert": "change the opset, format, sizes, precision, inputs or outputs",
    "quantize": "make a model smaller, within an error that you set",
    "merge": "join two models, feeding the outputs of one into the other",
    "extract": "cut a piece out of a model, or anonymize it",
    "profile": "measure where a model's time goes, or why one is faster",
}
_GROUPS = {
    "See what is in a model": ("describe", "inspect", "dump", "ortdump"),
    "Find what it costs": ("analyze", "profile"),
    "Try and compare": ("check", "run", "diff", "map-version"),
    "Change or make one": ("convert", "quantize", "merge", "extract", "create"),
}
_UNUSABLE, _INTERRUPTED, _PIPE_CLOSED, _SIGNALLED = 2, 130, 141, 128


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit code. Without `argv`, this is the process's own command line."""
    arguments = _prepare_process() if argv is None else list(argv)
    try:
        status = _dispatch(arguments)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return _INTERRUPTED
    except Exception as error:
        if _is_closed_pipe(error):
            _discard(sys.stdout)
            return _PIPE_CLOSED
        if "--debug" in arguments:
            raise
        _report(error)
        return _UNUSABLE
    finally:
        try:
            sys.stderr.flush()
        except OSError:
            _discard(sys.stderr)


def _is_closed_pipe(error: Exception) -> bool:
    """Windows reports it as EINVAL. It does the same for a bad file name, but then the error has that name."""
    if isinstance(error, BrokenPipeError):
        return True
    invalid = isinstance(error, OSError) and error.errno == errno.EINVAL and error.filename is None
    return invalid and sys.platform == "win32" and not sys.stdout.isatty()


class _UsageError(Exception):
    pass


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise _UsageError(message)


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
        usage="onnxtools COMMAND [OPTIONS]\n       onnxtools MODEL     (short for: onnxtools describe MODEL)",
        description="\n".join(_iter_overview()),
        epilog="Run `onnxtools COMMAND --help` for a command's options and examples.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    _add_common_options(parser)
    if complete:
        commands = parser.add_subparsers(prog="onnxtools", metavar="COMMAND")
        for name, summary in COMMANDS.items():
            commands.add_parser(name, help=summary, add_help=False, parents=[_command_parser(name)])
    return parser


def _iter_overview() -> Iterator[str]:
    yield "Look into, measure, check and change ONNX and ORT-format models."
    for title, names in _GROUPS.items():
        yield f"\n{title}:"
        for name in names:
            yield f"  {name:13}{COMMANDS[name]}"


def _command_parser(name: str) -> _Parser:
    summary, module = COMMANDS[name], _command(name)
    parser = _Parser(
        f"onnxtools {name}",
        usage=getattr(module, "USAGE", None),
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
    name, rest = _choose_command(arguments)
    args = _parse(name, rest)
    if "prepare" in args:  # A group of options may need all the arguments to make sense of its own.
        args.prepare(args)
    with redirect_stdout(sys.stderr if _sends_a_file_to_stdout(args) else sys.stdout):
        status: int = _command(name).run(args)
    return status


def _choose_command(arguments: list[str]) -> tuple[str, list[str]]:
    """The command, and its arguments."""
    first = next((argument for argument in arguments if argument != "--debug"), "--help")
    if first in COMMANDS:
        rest = arguments.copy()
        rest.remove(first)
        return first, rest
    if _is_option(first):
        with suppress(_UsageError):
            build_parser().parse_args([first])  # --help and --version end here.
    words = [argument for argument in arguments if not _is_option(argument)] or [first]
    if _is_option(first) or _is_a_model(first):
        for word in words:
            if word in COMMANDS and not os.path.exists(word):
                raise OnnxToolsError(f"the command must come first, as in `onnxtools {word} MODEL`.")
    # A folder may happen to be called "test" or "info", and then a model after it shows that a command was meant.
    if _is_a_model(words[0]) and not (words[1:] and words[0].isalpha() and os.path.isdir(words[0])):
        return "describe", arguments
    from onnxtools.commands.guesses import command_advice

    raise OnnxToolsError(f"{words[0]!r} is not a command. {command_advice(words[0], COMMANDS)}")


def _is_option(argument: str) -> bool:
    return argument.startswith("-") and argument.lstrip("-")[:1].isalpha()


def _is_a_model(argument: str) -> bool:
    """No command has a dot or a slash, so such a word is a path even if nothing is there."""
    return argument == "-" or any(mark in argument for mark in "./\\") or os.path.exists(argument)


def _parse(name: str, arguments: list[str]) -> argparse.Namespace:
    parser = _command_parser(name)
    if "--inputs" in parser._option_string_actions:
        from onnxtools.commands.input_options import for_argparse

        arguments = for_argparse(arguments)
    try:
        args, extra = parser.parse_known_intermixed_args(arguments)
        if extra:
            from onnxtools.commands.guesses import extra_advice

            parser.error(f"{extra[0]!r} is one argument too many.{extra_advice(extra[0], arguments)}")
    except _UsageError as error:
        _refuse_unknown_option(name, arguments)
        raise OnnxToolsError(f"{str(error).rstrip('.')}. See `onnxtools {name} --help`.") from None
    return args


def _refuse_unknown_option(name: str, arguments: list[str]) -> None:
    """A misspelt option also causes other complaints, such as that the right one is missing."""
    from onnxtools.commands.guesses import option_advice

    known = _command_parser(name)._option_string_actions
    for argument in takewhile("--".__ne__, arguments):
        flag = argument.partition("=")[0]
        with_value = flag[:2] in known and known[flag[:2]].nargs != 0  # As in -ofile.
        if _is_option(flag) and flag not in known and not with_value:
            flags = {command: _command_parser(command)._option_string_actions for command in COMMANDS}
            raise OnnxToolsError(f"{name} has no option {flag}. {option_advice(flag, name, flags)}") from None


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
