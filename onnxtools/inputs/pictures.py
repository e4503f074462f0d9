"""A picture as a model's input: upright, resized, scaled, and in the input's layout."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxtools import extras
from onnxtools.errors import OnnxToolsError
from onnxtools.inputs.array_files import reading
from onnxtools.inputs.model_inputs import ModelInputs
from onnxtools.model import Dim
from onnxtools.shapes.sizes import FreeAxis, choose_sizes, ordinary_size
from onnxtools.sources.source import Source
from onnxtools.wording import listing

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_LAYOUTS = {4: ("NCHW", "NHWC"), 3: ("CHW", "HWC", "NHW")}
_CHOICES = "0..1, -1..1, 0..255, imagenet, or a mean and deviation such as 0.5,0.5,0.5/0.2,0.2,0.2"
_NUMBER = r"[-+]?(?:[0-9]+(?:\.[0-9]+)?|\.[0-9]+)"


@dataclass(frozen=True, slots=True)
class Normalization:
    """`(pixel - mean) / deviation`, for pixels from 0 to 255, and for all channels or each in the model's order."""

    mean: tuple[float, ...]
    deviation: tuple[float, ...]


_UNSCALED = Normalization((0,), (1,))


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
        if is_paired and {len(mean), len(deviation)} <= _MODES.keys() and min(deviation) > 0 and word[:3] != "std":
            return _from_statistics(mean, deviation)
    raise OnnxToolsError(f"--normalize is {text!r}. Give {_CHOICES}.")


def _from_statistics(mean: Sequence[float], deviation: Sequence[float]) -> Normalization:
    """Model cards state them for pixels from 0 to 1, or from 0 to 255. Only the second has numbers above 1."""
    scale = 1 if max(*mean, *deviation) > 1 else 255
    return Normalization(tuple(each * scale for each in mean), tuple(each * scale for each in deviation))


class PictureReader:
    def __init__(self, inputs: ModelInputs, normalize: str | None, *, bgr: bool) -> None:
        self._inputs, self._bgr = inputs, bgr
        self._normalization = None if normalize is None else parse_normalization(normalize, bgr=bgr)
        self._accepted_size = cache(self._nearest_size)

    def only_input(self, label: str, names: Sequence[str]) -> str:
        """The one of `names` that takes a picture."""
        fitting = [name for name in names if self._takes_picture(name)]
        if len(fitting) > 1:
            raise OnnxToolsError(f"{label} fits the inputs {listing(fitting)}. Name one, as in {fitting[0]}={label}.")
        if not fitting and len(names) != 1:
            raise OnnxToolsError(f"{label}: no input has the shape of a picture. Name one, as in NAME={label}.")
        return (fitting or names)[0]

    def _takes_picture(self, name: str) -> bool:
        return self._inputs.kind(name) in ("float", "uint") and _layout(self._inputs.shape(name) or ()) is not None

    def read(self, source: Source, name: str) -> NDArray[Any]:
        shape = self._inputs.shape(name) or ()
        layout = _layout(shape)
        if layout is None:
            stated = ", ".join("?" if dim is None else str(dim) for dim in shape)
            raise OnnxToolsError(
                f"{source.label}: {name!r} is [{stated}], which doesn't show where a picture's channels go. "
                f"If it takes pictures, give its shape, as in --input-shape {name}=1,3,224,224."
            )
        fixed = {axis: dim for axis, dim in zip(layout, shape, strict=True) if isinstance(dim, int)}
        channels = fixed.get("C", 3 if "C" in layout else 1)
        normalization = self._checked_normalization(name, channels)
        image_module = extras.require("PIL.Image", "reading pictures")
        image = _decode(source, _MODES[channels])
        height, width = _wanted_size(image.height, image.width, fixed.get("H"), fixed.get("W"))
        if "H" not in fixed or "W" not in fixed:
            height, width = self._accepted_size(name, layout, height, width)
        pixels = np.asarray(image.resize((width, height), image_module.Resampling.BILINEAR))
        pixels = pixels.reshape(height, width, channels)
        if self._bgr and channels > 1:
            pixels = pixels[..., [2, 1, 0, 3][:channels]]
        if normalization != _UNSCALED:
            pixels = (pixels - np.array(normalization.mean, np.float32)) / np.array(normalization.deviation, np.float32)
        if self._inputs.kind(name) != "float":
            pixels = pixels.round()
        return _in_layout(pixels, layout, fixed.get("N", 1))

    def _checked_normalization(self, name: str, channels: int) -> Normalization:
        normalization, dtype = self._normalization, self._inputs.dtype(name)
        if normalization is None:
            if self._inputs.kind(name) == "float":
                raise OnnxToolsError(
                    f"{name!r} is {dtype}, so the scale of its pixels is unknown. Give --normalize {_CHOICES}."
                )
            return _UNSCALED
        if self._inputs.kind(name) != "float" and set(normalization.deviation) != {1}:
            raise OnnxToolsError(f"{name!r} is {dtype}, which takes whole pixel values. Leave out --normalize.")
        for numbers in (normalization.mean, normalization.deviation):
            if len(numbers) not in (1, channels):
                raise OnnxToolsError(f"--normalize is for {len(numbers)} channels, but {name!r} has {channels}.")
        return normalization

    def _nearest_size(self, name: str, layout: str, height: int, width: int) -> tuple[int, int]:
        """A network with free sizes may still take only some, such as multiples of 32."""
        model = self._inputs.models[0]
        wanted = {"H": height, "W": width, "C": 3, "N": 1}

        def preferred(free: FreeAxis) -> int:
            return wanted[layout[free.axis]] if free.input == name else ordinary_size(free)

        shape = choose_sizes(model, preferred=preferred).shapes.get(name, ())
        if len(shape) != len(layout):
            return height, width
        return shape[layout.index("H")], shape[layout.index("W")]


def _layout(shape: Sequence[Dim]) -> str | None:
    """The first in which the channels have a picture's size or name."""
    layouts = _LAYOUTS.get(len(shape), ())
    for layout in layouts:
        if "C" in layout and shape[layout.index("C")] in _MODES:
            return layout
    for layout in layouts:
        if "C" in layout and re.search("chan|^c$", str(shape[layout.index("C")]), re.IGNORECASE):
            return layout
    has_fixed_sides = len(shape) == 3 and all(isinstance(dim, int) for dim in shape[1:])
    return "NHW" if has_fixed_sides else None


def _wanted_size(height: int, width: int, fixed_height: int | None, fixed_width: int | None) -> tuple[int, int]:
    """A free side keeps the picture's proportions."""
    if fixed_height and fixed_width:
        return fixed_height, fixed_width
    if fixed_height:
        return fixed_height, max(round(width * fixed_height / height), 1)
    if fixed_width:
        return max(round(height * fixed_width / width), 1), fixed_width
    return height, width


def _decode(source: Source, mode: str) -> Any:
    from PIL import Image, ImageOps, UnidentifiedImageError

    with reading(source, "a picture"), source.open() as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            # Of pillow's many formats, some start other programs.
            opened = Image.open(file, formats=("PNG", "JPEG", "BMP", "GIF", "WEBP", "TIFF", "PPM"))
        except UnidentifiedImageError:
            raise ValueError("it is damaged, or in an unknown format") from None
        image = ImageOps.exif_transpose(opened)
        if image.mode == "F":
            raise ValueError("its pixels are floats, which have no known range. Save them as .npy")
        if image.mode.startswith("I"):
            # `convert` would clip 16-bit pixels at 255.
            image = Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
        if image.has_transparency_data and mode != "RGBA":
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image.convert(mode)


def _in_layout(pixels: NDArray[Any], layout: str, rows: int) -> NDArray[Any]:
    """From HWC. A fixed batch gets the picture in every row."""
    if "C" not in layout:
        pixels = pixels[..., 0]
    elif layout.endswith("CHW"):
        pixels = pixels.transpose(2, 0, 1)
    return np.stack([pixels] * rows) if "N" in layout else pixels
