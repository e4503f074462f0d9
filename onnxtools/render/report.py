"""An analysis as one HTML page that loads nothing."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

from onnxtools import __version__
from onnxtools.analysis.costs.results import Analysis
from onnxtools.analysis.inspecting.pictures import scene_of
from onnxtools.render.graphviz import HOW_TO_INSTALL
from onnxtools.render.report_data import MOST_BOXES, ReportData
from onnxtools.render.report_text import ReportText
from onnxtools.render.sampled import Sampled
from onnxtools.render.text import escape

if TYPE_CHECKING:
    from onnxtools.analysis.profiling.results import ModelProfile, Profile

_LONGEST_WORD = 24


def report_html(analysis: Analysis) -> str:
    return _page(analysis, analysis.warnings, None, "")


def profile_html(profile: Profile) -> str:
    """The report of the first model, with a time for each module and node, and the text of `profile` as a section."""
    from onnxtools.render.profile import profile_lines
    from onnxtools.render.tables import Style

    model = profile.models[0]
    return _page(model.analysis, profile.warnings, model, "\n".join(profile_lines(profile, Style(), 10, 2)))


def _page(analysis: Analysis, warnings: Sequence[str], profile: ModelProfile | None, timing: str) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("onnxtools.render"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters.update(name=escape, words=_words, code_pieces=_code_pieces)
    numbers = Sampled(analysis.sample_dims)
    data: dict[str, Any] = ReportData(scene_of(analysis), numbers, profile).build()
    return environment.get_template("report.html").render(
        title=escape(Path(analysis.model.path).name),
        version=__version__,
        text=ReportText(analysis, numbers, profile),
        warnings=warnings,
        timing=timing,
        how_to_install=HOW_TO_INSTALL,
        most_boxes=MOST_BOXES,
        data=data,
    )


def _words(name: str) -> list[str]:
    """The pieces between which a line may break, as in elements.js."""
    words = []
    for piece in re.split(r"(?<=[/*])|(?<=\.)(?!\d)", name):
        words += re.split(r"(?<=_)|(?<=[a-z])(?=[A-Z])", piece) if len(piece) > _LONGEST_WORD else [piece]
    return words


def _code_pieces(sentence: str) -> list[str]:
    """Every second piece is code: what was in backticks, or a flag."""
    pieces = re.split(r"(?<![^\s(])(`[^`]+`|--[a-z][a-z-]+)", sentence)
    pieces[1::2] = [piece.strip("`") for piece in pieces[1::2]]
    return pieces
