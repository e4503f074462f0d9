"""A picture as a model's input: upright, resized, scaled, and in the input's layout."""

import re
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any
from warnings import catch_warnings

import numpy as np
from numpy.typing import NDArray

from onnxtools import extras
from onnxtools.errors import OnnxToolsError
from onnxtools.inputs.array_files import reading
from onnxtools.inputs.model_inputs import ModelInputs
from onnxtools.inputs.normalization import CHOICES, UNSCALED, Normalization, parse_normalization
from onnxtools.inputs.sizing import bound_inputs
from onnxtools.model import Dim
from onnxtools.shapes.inference import infer_from
from onnxtools.shapes.results import ModelShapes
from onnxtools.shapes.sizes import FreeAxis, ordinary_size, solve_sizes
from onnxtools.sources.source import Source
from onnxtools.wording import listing

_Size = tuple[int, int]
"""Height and width."""

_SIZE_STEP = 32
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_LAYOUTS = {4: ("NCHW", "NHWC"), 3: ("CHW", "HWC", "NHW")}


class PictureReader:
    def __init__(self, inputs: ModelInputs, normalize: str | None, warnings: list[str], *, bgr: bool) -> None:
        self._inputs, self._warnings, self._bgr = inputs, warnings, bgr
        self._has_warned = False
        self._normalization = None if normalize is None else parse_normalization(normalize, bgr=bgr)
        self._solve = lru_cache(maxsize=64)(self._solve_size)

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
        height, width = wanted = _proportional(image.height, image.width, fixed.get("H"), fixed.get("W"))
        if "H" not in fixed or "W" not in fixed:
            height, width = self._accepted_size(name, layout, wanted)
        if (height, width) != wanted and not self._has_warned:
            self._has_warned = True
            self._warnings.append(
                f"{source.label} is resized to a height of {height} and a width of {width}, since the model can't take "
                f"{wanted[0]} by {wanted[1]}. Set the size that it was trained for with --input-shape"
            )
        pixels = np.asarray(image.resize((width, height), image_module.Resampling.BILINEAR))
        pixels = pixels.reshape(height, width, channels)
        if self._bgr and channels > 1:
            pixels = pixels[..., [2, 1, 0, 3][:channels]]
        if normalization != UNSCALED:
            pixels = (pixels - np.array(normalization.mean, np.float32)) / np.array(normalization.deviation, np.float32)
        if self._inputs.kind(name) != "float":
            pixels = pixels.round()
        return _in_layout(pixels, layout, fixed.get("N", 1))

    def _checked_normalization(self, name: str, channels: int) -> Normalization:
        normalization, dtype = self._normalization, self._inputs.dtype(name)
        if normalization is None:
            if self._inputs.kind(name) == "float":
                raise OnnxToolsError(
                    f"{name!r} is {dtype}, so the scale of its pixels is unknown. Give --normalize {CHOICES}."
                )
            return UNSCALED
        if self._inputs.kind(name) != "float" and set(normalization.deviation) != {1}:
            raise OnnxToolsError(f"{name!r} is {dtype}, which takes whole pixel values. Leave out --normalize.")
        for numbers in (normalization.mean, normalization.deviation):
            if len(numbers) not in (1, channels):
                raise OnnxToolsError(f"--normalize is for {len(numbers)} channels, but {name!r} has {channels}.")
        return normalization

    def _accepted_size(self, name: str, layout: str, wanted: _Size) -> _Size:
        """A network with free sizes may still take only some, such as multiples of 32, or one height."""
        solved = self._solve(name, layout, wanted)
        if solved == wanted:
            return wanted
        shape = self._inputs.shape(name) or ()
        rounded = [max(round(side / _SIZE_STEP), 1) * _SIZE_STEP for side in wanted]
        height, width = (
            side if isinstance(shape[layout.index(axis)], int) else near
            for axis, side, near in zip("HW", wanted, rounded, strict=True)
        )
        if self._solve(name, layout, (height, width)) == (height, width):
            return height, width
        moved = [new if new != old else None for new, old in zip(solved, wanted, strict=True)]
        return self._solve(name, layout, _proportional(*wanted, *moved))

    def _solve_size(self, name: str, layout: str, wanted: _Size) -> _Size:
        sizes = dict(zip("NCHW", (1, 3, *wanted), strict=True))

        def preferred(free: FreeAxis) -> int:
            return sizes[layout[free.axis]] if free.input == name else ordinary_size(free)

        solved = solve_sizes(self._shapes, None, preferred).shapes.get(name, ())
        stated = self._inputs.shape(name) or ()
        if len(solved) != len(layout):
            return wanted
        height, width = (
            side if isinstance(stated[layout.index(axis)], int) else solved[layout.index(axis)]
            for axis, side in zip("HW", wanted, strict=True)
        )
        return height, width

    @cached_property
    def _shapes(self) -> ModelShapes:
        inputs = self._inputs
        model = inputs.models[0]
        return infer_from(model, bound_inputs(model, inputs.dims, inputs.input_shapes).with_named_axes())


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


def _proportional(height: int, width: int, fixed_height: int | None, fixed_width: int | None) -> _Size:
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

    with reading(source, "a picture"), source.open() as file, catch_warnings(action="ignore"):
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
