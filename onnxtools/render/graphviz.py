"""Running Graphviz: the one in pygraphviz's wheels, or `dot`. Either runs in a child process, which can be stopped."""

import importlib.util
import json
import shutil
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from onnxtools.errors import OnnxToolsError

HOW_TO_INSTALL = "Run `pip install pygraphviz`, which is onnxtools' extra `graph`, or put Graphviz's `dot` on PATH"

_SECONDS, _SECONDS_FOR_LAYOUTS = 60, 30
# A larger picture is scaled down to 100 inches, or 12,000 pixels, a side.
_PNG = ("-Gdpi=120", "-Gsize=100,100")
# It takes dot's arguments and input. Each of our graphs ends with the only "}" that starts a line.
_PYGRAPHVIZ = r"""
import re, sys, pygraphviz
for source in re.split(r"(?m)(?<=^}\n)", sys.stdin.buffer.read().decode())[:-1]:
    graph = pygraphviz.AGraph(string=source)
    sys.stdout.buffer.write(graph.draw(format=sys.argv[1][2:], prog="dot", args=" ".join(sys.argv[2:])))
    sys.stdout.buffer.flush()
"""


def _programs() -> list[list[str]]:
    programs = []
    if importlib.util.find_spec("pygraphviz"):
        programs.append([sys.executable, "-P", "-c", _PYGRAPHVIZ])
    if dot := shutil.which("dot"):
        programs.append([dot])
    return programs


def is_installed() -> bool:
    return bool(_programs())


def _run(command: Sequence[str], source: str, seconds: int) -> subprocess.CompletedProcess[bytes]:
    text = source.encode("utf-8", "replace")
    return subprocess.run(command, input=text, capture_output=True, timeout=seconds, check=False)


def lay_out(source: str, image_format: str) -> bytes:
    """Turn DOT into an image of one of Graphviz's formats."""
    problem = f"writing .{image_format} needs Graphviz. {HOW_TO_INSTALL}. Or write .dot or .mmd."
    for program in _programs():
        try:
            done = _run([*program, f"-T{image_format}", *(_PNG if image_format == "png" else [])], source, _SECONDS)
        except subprocess.TimeoutExpired as error:
            raise OnnxToolsError(
                f"Graphviz found no layout in {_SECONDS} s. Give --module, or a NAME and a small --radius, "
                "or write .dot."
            ) from error
        if done.stdout and not done.returncode:
            return done.stdout
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2] or f"exit status {done.returncode}"
        problem = f"Graphviz failed ({cause}). Write .dot or .mmd instead."
    raise OnnxToolsError(problem)


def layouts(sources: Sequence[str]) -> list[dict[str, Any] | None]:
    """Graphviz's JSON for each graph, which must be ASCII. None for one that it fails on or has no time for."""
    found: list[dict[str, Any] | None] = []
    programs = _programs()
    failures = 0
    while programs and len(found) < len(sources) and failures < 10:
        command = [*programs[0], "-Tjson0"]
        try:
            output = _run(command, "".join(sources[len(found) :]), _SECONDS_FOR_LAYOUTS).stdout
        except subprocess.TimeoutExpired as error:
            found += _documents(error.stdout or b"")
            break
        documents = _documents(output)
        found += documents
        if not documents and len(programs) > 1:
            del programs[0]
        elif len(found) < len(sources):
            found.append(None)
            failures += 1
    return found + [None] * (len(sources) - len(found))


def _documents(output: bytes) -> list[dict[str, Any]]:
    """The complete ones."""
    documents = []
    with suppress(ValueError):
        for text in output.replace(b"\r", b"").split(b"\n}\n")[:-1]:
            documents.append(json.loads(text + b"}"))
    return documents
