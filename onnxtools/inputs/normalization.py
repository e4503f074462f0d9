"""`--normalize`: how a picture's pixels are scaled."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from onnxtools.errors import OnnxToolsError

CHOICES = "0..1, -1..1, 0..255, imagenet, or a mean and deviation such as 0.5,0.5,0.5/0.2,0.2,0.2"
_NUMBER = r"[-+]?(?:[0-9]+(?:\.[0-9]+)?|\.[0-9]+)"


@dataclass(frozen=True, slots=True)
class Normalization:
    """`(pixel - mean) / deviation`, for pixels from 0 to 255, and for all channels or each in the model's order."""

    mean: tuple[float, ...]
    deviation: tuple[float, ...]


UNSCALED = Normalization((0,), (1,))


def parse_normalization(text: str, *, bgr: bool) -> Normalization:
    word = text.strip().lower()
    if word == "imagenet":
        order = -1 if bgr else 1
        return _from_statistics([0.485, 0.456, 0.406][::order], [0.229, 0.224, 0.225][::order])
    if found := re.fullmatch(rf"({_NUMBER}) *\.\. *({_NUMBER})", word):
        low, high = float(found[1]), float(found[2])
        if low != high:
            step = 255 / (high - low)
            return Normalization((-low * step,), (step,))
    elif not re.sub(rf"{_NUMBER}(?![-.])|mean|std|[\s,/:;=()\[\]]", "", word):
        numbers = [float(number) for number in re.findall(_NUMBER, word)]
        means = len(re.findall(_NUMBER, word.partition("/")[0])) if "/" in word else len(numbers) // 2
        mean, deviation = numbers[:means], numbers[means:]
        is_paired = len(mean) == len(deviation) or "/" in word
        # Two bare numbers may be a range as well as a mean and a deviation.
        is_paired = is_paired and (len(numbers) > 2 or "/" in word or "mean" in word)
        if is_paired and {len(mean), len(deviation)} <= {1, 3, 4} and min(deviation) > 0 and word[:3] != "std":
            return _from_statistics(mean, deviation)
    raise OnnxToolsError(f"--normalize is {text!r}. Give {CHOICES}.")


def _from_statistics(mean: Sequence[float], deviation: Sequence[float]) -> Normalization:
    """Model cards state them for pixels from 0 to 1, or from 0 to 255. Only the second has numbers above 1."""
    scale = 1 if max(*mean, *deviation) > 1 else 255
    return Normalization(tuple(each * scale for each in mean), tuple(each * scale for each in deviation))
