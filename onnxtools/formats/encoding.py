"""Bytes to text."""

import json


def decode_text(data: bytes, errors: str = "strict") -> str:
    """Decode UTF-8, UTF-16 or UTF-32, with or without a BOM. Raises `UnicodeDecodeError` unless `errors` forbids it."""
    # JSON's rule suits any text that starts with an ASCII character.
    return data.decode(json.detect_encoding(data), errors)


class Names(dict[str | bytes, str]):
    """One `str` for each name that a model repeats. protobuf hands over bytes where a string is not UTF-8."""

    def __missing__(self, stored: str | bytes) -> str:
        name = self[stored] = text(stored)
        return name


def text(stored: str | bytes) -> str:
    return stored if isinstance(stored, str) else stored.decode("utf-8", "backslashreplace")
