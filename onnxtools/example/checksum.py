"""How `create` knows its own files: each holds the checksum of its own bytes.

A producer's name would not do, since it survives the edits that make a file the user's work.
"""

import hashlib
import re
from pathlib import Path

_PREFIX, _DIGITS = "onnxtools create ", 16
BLANK = _PREFIX + "0" * _DIGITS
"""Goes into a file once, where text may stand. `seal` fills it in."""
_SEAL = re.compile(f"{_PREFIX}[0-9a-f]{{{_DIGITS}}}".encode())
_LARGEST = 1 << 20


def seal(data: bytes) -> bytes:
    checksum = hashlib.sha256(data).hexdigest()[:_DIGITS]
    return data.replace(BLANK.encode(), (_PREFIX + checksum).encode())


def is_sealed(path: Path) -> bool:
    with path.open("rb") as file:
        data = file.read(_LARGEST + 1)
    blanked, seals = _SEAL.subn(BLANK.encode(), data)
    return seals > 0 and len(data) <= _LARGEST and seal(blanked) == data
