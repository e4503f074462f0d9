"""The errors that onnxtools raises. A message names the file, the cause and the remedy in a line or two."""

import re

_CREDENTIALS = r"(?<=://)(?:([^\s:/@]*:)\S*|[^\s:/@]+)@"


def hide_passwords(text: str) -> str:
    """Blank the password of each URL in a message, or the token that stands in place of a user."""
    return re.sub(_CREDENTIALS, r"\1***@", text)


class OnnxToolsError(Exception):
    """Bad usage or unusable input: the base of every error here, and exit code 2 on the command line."""

    def __init__(self, message: str = "", *more: object) -> None:
        super().__init__(hide_passwords(message) if isinstance(message, str) else message, *more)


class ArgumentError(OnnxToolsError, TypeError):
    """A public function was given an argument of the wrong type."""


class LoadError(OnnxToolsError):
    """The file can't be read as a model."""


class WeightsError(OnnxToolsError):
    """A tensor's bytes are needed, but they are missing, short or of a type that can't be decoded."""

    def __init__(self, message: str = "", *more: object, remedy: str = "") -> None:
        """With a `remedy`, the message is the cause alone. `cause` and `remedy` keep the two apart."""
        super().__init__(f"{message}. {remedy}" if remedy else message, *more)
        self.cause = hide_passwords(str(message)).removesuffix(".")
        self.remedy = remedy
