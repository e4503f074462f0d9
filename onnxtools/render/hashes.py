"""The hashes of `dump --hash`, which show a change in whatever the listing leaves out or rounds."""

import hashlib

from onnxtools.analysis.comparing.contents import content_hash
from onnxtools.errors import WeightsError
from onnxtools.model import Attribute, Tensor
from onnxtools.render.values import SHOWN_ELEMENTS

_SHOWN_DIGITS = 16


class Hashes:
    """A hash is None where the bytes can't be read."""

    def __init__(self) -> None:
        self._problems: list[str] = []

    @property
    def warnings(self) -> list[str]:
        if not self._problems:
            return []
        return [f"{len(self._problems):,} of the tensors have no hash. The first: {self._problems[0]}"]

    def of_tensor(self, tensor: Tensor) -> str | None:
        try:
            return content_hash(tensor)
        except WeightsError as error:
            self._problems.append(str(error))
            return None

    def of_attribute(self, attribute: Attribute) -> list[str | None]:
        """One for each tensor, or one for a list or a string that may be abbreviated. Others have none."""
        if attribute.tensors:
            return list(map(self.of_tensor, attribute.tensors))
        value = attribute.value
        if attribute.kind not in ("floats", "ints", "string", "strings") or not value:
            return []
        length = sum(map(len, value)) + len(value) if attribute.kind == "strings" else len(value)
        return [hashlib.sha256(repr(value).encode()).hexdigest()] if length > SHOWN_ELEMENTS else []

    def suffix(self, holder: Tensor | Attribute) -> str:
        """What follows it in the listing."""
        hashes = [self.of_tensor(holder)] if isinstance(holder, Tensor) else self.of_attribute(holder)
        return "".join(f" sha256:{digest[:_SHOWN_DIGITS] if digest else 'unreadable'}" for digest in hashes)
