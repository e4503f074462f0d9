"""Running Graphviz."""

import shutil
import subprocess

from onnxtools.errors import OnnxToolsError

_SECONDS = 60
# A larger picture is scaled down to 100 inches, or 12,000 pixels, a side.
_PNG = ("-Gdpi=120", "-Gsize=100,100")


def lay_out(source: str, image_format: str) -> bytes:
    """Turn DOT into an image of one of Graphviz's formats."""
    program = shutil.which("dot")
    if program is None:
        raise OnnxToolsError(
            f"writing .{image_format} needs Graphviz, whose `dot` is not on PATH. Install it, or write .dot or .mmd."
        )
    command = [program, f"-T{image_format}", *(_PNG if image_format == "png" else [])]
    try:
        done = subprocess.run(
            command, input=source.encode("utf-8", "replace"), capture_output=True, timeout=_SECONDS, check=False
        )
    except subprocess.TimeoutExpired as error:
        raise OnnxToolsError(
            f"Graphviz found no layout in {_SECONDS} s. Give a NAME and a small --radius, or write .dot."
        ) from error
    if done.returncode or not done.stdout:
        cause = done.stderr.decode(errors="replace").strip().partition("\n")[0] or f"exit status {done.returncode}"
        raise OnnxToolsError(f"Graphviz failed ({cause}). Write .dot or .mmd instead.")
    return done.stdout
