"""Refreshing the release map from ONNX's docs/Versioning.md. This is the only code here that uses the network."""

import json
import os
import queue
import threading
from dataclasses import dataclass
from pathlib import Path

from onnxtools.errors import OnnxToolsError
from onnxtools.formats.encoding import decode_text
from onnxtools.formats.outputs import write_text
from onnxtools.versions import onnx_releases
from onnxtools.versions.markdown_table import read_table
from onnxtools.versions.onnx_releases import Release, ReleaseMap, release_key

DEFAULT_SOURCE = "https://raw.githubusercontent.com/onnx/onnx/main/docs/Versioning.md"
TIMEOUT_SECONDS = 30.0
MAX_BYTES = 2 << 20


@dataclass(frozen=True, slots=True)
class VersionMapUpdate:
    path: Path
    releases: tuple[Release, ...]
    """The whole map after the update."""
    added: tuple[str, ...]
    changed: tuple[str, ...]
    warnings: tuple[str, ...]


def update_version_map(*, source: str | os.PathLike[str] = DEFAULT_SOURCE) -> VersionMapUpdate:
    """Store the table of a URL or a file in the user's data folder. On any failure the map stays as it was."""
    page = fetch_releases(os.fspath(source))
    before = onnx_releases.release_map().releases
    rows = [onnx_releases.to_row(release) for release in page.releases]
    path = onnx_releases.stored_path()
    write_text(path, json.dumps({"format": onnx_releases.STORED_FORMAT, "releases": rows}, indent=2) + "\n")
    return _outcome(path, before, onnx_releases.release_map().releases, page)


def update_bundled_map(path: Path, source: str) -> VersionMapUpdate:
    """Merge the table into the list that ships with the package."""
    page = fetch_releases(source)
    before = onnx_releases.from_rows(json.loads(path.read_bytes()))
    after = onnx_releases.merge(before, page.releases)
    write_text(path, json.dumps([onnx_releases.to_row(release) for release in after], indent=2) + "\n")
    return _outcome(path, before, after, page)


def _outcome(path: Path, before: tuple[Release, ...], after: tuple[Release, ...], page: ReleaseMap) -> VersionMapUpdate:
    known = {release_key(each.onnx_version): each for each in before}
    pairs = [(known.get(release_key(each.onnx_version)), each) for each in after]
    added = tuple(new.onnx_version for old, new in pairs if old is None)
    changed = tuple(new.onnx_version for old, new in pairs if old not in (None, new))
    return VersionMapUpdate(path, after, added, changed, page.warnings)


def fetch_releases(source: str) -> ReleaseMap:
    data = _download(source) if source.lower().startswith(("http://", "https://")) else _read_file(source)
    if len(data) > MAX_BYTES:
        raise _failure(source, f"it is over {MAX_BYTES >> 20} MiB, far more than Versioning.md")
    try:
        page = read_table(decode_text(data))
    except UnicodeError as error:
        raise _failure(source, "it is not text") from error
    if page.releases:
        return page
    if page.warnings:
        raise _failure(source, f"no row of its release table can be read ({page.warnings[0].rstrip('.')})")
    raise _failure(source, "it has no Markdown table with ONNX version, IR version and ai.onnx opset columns")


def _failure(source: str, cause: str) -> OnnxToolsError:
    remedy = "The map is unchanged. --source takes the raw Versioning.md, as a URL or a file."
    return OnnxToolsError(f"can't update from {source}: {cause}. {remedy}")


def _read_file(source: str) -> bytes:
    try:
        with open(source, "rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise _failure(source, error.strerror or str(error)) from error


def _download(url: str) -> bytes:
    import requests

    replies: queue.SimpleQueue[bytes | Exception] = queue.SimpleQueue()

    def work() -> None:
        try:
            replies.put(_get(url))
        except Exception as error:
            replies.put(error)

    # requests limits each wait and not their sum, so a server that trickles bytes would hold us for ever.
    threading.Thread(target=work, daemon=True).start()
    try:
        reply = replies.get(timeout=TIMEOUT_SECONDS)
    except queue.Empty:
        reply = requests.Timeout()
    if isinstance(reply, bytes):
        return reply
    cause = None if "@" in url else reply  # A traceback would show the password.
    if isinstance(reply, requests.Timeout):
        raise _failure(url, f"timed out after {TIMEOUT_SECONDS:g} s") from cause
    if isinstance(reply, requests.HTTPError) and reply.response is not None:
        raise _failure(url, f"HTTP {reply.response.status_code} {reply.response.reason}".strip()) from cause
    # The parser's message quotes pieces of the URL, which may be those of a password.
    raise _failure(url, "it is not a valid URL" if isinstance(reply, ValueError) else _first_cause(reply)) from cause


def _get(url: str) -> bytes:
    import requests

    data = bytearray()
    with requests.get(url, stream=True, timeout=2 * TIMEOUT_SECONDS) as response:
        response.raise_for_status()
        for piece in response.iter_content(1 << 16):
            data += piece
            if len(data) > MAX_BYTES:
                break
    return bytes(data)


def _first_cause(error: BaseException) -> str:
    """requests wraps "Connection refused" in three layers that talk about pools and retries."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return (getattr(error, "strerror", None) or str(error) or type(error).__name__).rstrip(".")
