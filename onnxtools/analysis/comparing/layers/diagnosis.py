"""`compare_layers`: run both models, measure their layers, and say what to do about the worst."""

import math
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onnxtools import extras
from onnxtools.analysis.comparing.headers import renamed_ports
from onnxtools.analysis.comparing.layers import exclusions, float_fallback
from onnxtools.analysis.comparing.layers.causes import Causes
from onnxtools.analysis.comparing.layers.false_pairs import find_false_pairs
from onnxtools.analysis.comparing.layers.mixed_precision import MixedPrecision, find_narrowed
from onnxtools.analysis.comparing.layers.noise import is_broken, sqnr_db
from onnxtools.analysis.comparing.layers.pairing import Layer, build_layers, pair_values
from onnxtools.analysis.comparing.layers.partial_model import StagedModel
from onnxtools.analysis.comparing.layers.repeats import Repeats
from onnxtools.analysis.comparing.layers.sweep import Sweep
from onnxtools.analysis.comparing.layers.value_forms import Values
from onnxtools.analysis.comparing.matching import Matching
from onnxtools.analysis.comparing.modules import Modules
from onnxtools.analysis.comparing.results import Culprit, LayerComparison, NodeComparison, WeightComparison
from onnxtools.errors import OnnxToolsError
from onnxtools.formats.saving import require_weights
from onnxtools.graph.index import GraphIndex
from onnxtools.graph.links import Vertex
from onnxtools.model import Model
from onnxtools.runtime.feeds import FeedError, Feeds, feed_shapes, for_model
from onnxtools.runtime.session import Runtime, Session
from onnxtools.shapes.inference import infer
from onnxtools.verify.differences import compare
from onnxtools.verify.error import iter_tensors
from onnxtools.verify.input_search import first_run
from onnxtools.verify.renaming import rename, reverse
from onnxtools.verify.results import OutputDifference
from onnxtools.verify.settings import Settings
from onnxtools.worker import WorkerError

# float32 itself rounds at about 140 dB, and a long sum in another order at about 110.
_NEGLIGIBLE_DB = 90
_RUINED_DB, _APART_DB, _GOOD_DB = -3, 3, 40
_MOST_SWEEPS = 3
_STILL_APART = (
    "No choice that was tried brings the outputs close, so the list also has the nodes with the worst own errors. "
    "Where a small shift does no harm, as in a waveform, judge B on its task."
)


@dataclass(frozen=True, slots=True)
class Findings:
    """What `diff` knows of the two models before it runs them."""

    models: tuple[Model, Model]
    matching: Matching
    modules: Modules
    """Those of A."""
    nodes: NodeComparison
    weights: WeightComparison | None


def compare_layers(findings: Findings, settings: Settings) -> LayerComparison:
    """Raises `OnnxToolsError` if either model can't be run."""
    extras.require("onnxruntime", "comparing layers")
    models, matching = findings.models, findings.matching
    for model in models:
        require_weights(model)
    settings.progress("preparing the models", 0, None)
    try:
        with tempfile.TemporaryDirectory(prefix="onnxtools-") as folder, Runtime() as runtime:
            a = StagedModel(models[0], matching.a, "A", Path(folder))
            b = StagedModel(models[1], matching.b, "B", Path(folder))
            return _Diagnosis(findings, settings, a, b, runtime).report()
    except OSError as error:
        message = f"can't write a temporary copy of the models: {error.strerror}. Set TMPDIR to another folder."
        raise OnnxToolsError(message) from error


class _Diagnosis:
    def __init__(
        self, findings: Findings, settings: Settings, a: StagedModel, b: StagedModel, runtime: Runtime
    ) -> None:
        self._findings, self._settings, self._a, self._b, self._runtime = findings, settings, a, b, runtime
        self._renamed = renamed_ports(*findings.models)
        self._notes: list[str] = []
        self._feeds, self._expected = self._run_a()
        self._got = self._run_b()
        self._values = (
            self._read_values(findings.models[0], findings.matching.a, a, self._feeds),
            self._read_values(findings.models[1], findings.matching.b, b, rename(self._feeds, self._renamed)),
        )
        self._layers, self._sweep = self._measure()
        self._readings = self._sweep.readings
        self._repeats = Repeats(self._layers, findings.modules)

    def report(self) -> LayerComparison:
        kept, outputs_if_kept = self._keep_in_float()
        vertices = exclusions.find_nodes(kept, self._values[0])
        other_names = exclusions.find_other_names(kept, self._values[0])
        inner = {vertex.node.name for vertex in self._findings.matching.a.vertices}
        non_finite, sides = self._first_non_finite()
        return LayerComparison(
            compared=sum(reading.own is not None for reading in self._readings.values()),
            values=len(set(self._values[0].forms.values())),
            inputs=feed_shapes(self._feeds),
            outputs=self._differences(self._got),
            first_non_finite=non_finite,
            non_finite_in=sides,
            culprits=self._culprits(),
            keep_in_float=(*(vertex.label for vertex in vertices), *other_names),
            keep_aliases=tuple(name for name in other_names if name not in inner),
            keep_argument=exclusions.argument_for(kept),
            outputs_if_kept=outputs_if_kept,
            notes=(*self._iter_notes(vertices), *self._notes),
        )

    def _run_a(self) -> tuple[Feeds, dict[str, Any]]:
        self._settings.progress("running both models", 0, 2)
        try:
            with Session(self._runtime, self._a.whole) as session:
                feeds, outputs = first_run(session, self._settings, [self._b.whole], self._renamed)
            if self._a.is_random:  # Only a session's first run draws what the pieces draw.
                with Session(self._runtime, self._a.whole) as session:
                    outputs = session.run(feeds)
        except (FeedError, WorkerError) as error:
            raise self._refusal(0, error) from error
        return feeds, outputs

    def _run_b(self) -> dict[str, Any]:
        self._settings.progress("running both models", 1, 2)
        try:
            with Session(self._runtime, self._b.whole) as session:
                return session.run(rename(self._feeds, self._renamed))
        except (FeedError, WorkerError) as error:
            raise self._refusal(1, error) from error

    def _refusal(self, side: int, error: Exception) -> OnnxToolsError:
        path = self._findings.models[side].path
        return OnnxToolsError(
            f"{path}: --layers needs a run, which fails: {error}. If the inputs are at fault, give some with --inputs."
        )

    def _differences(self, outputs_of_b: Mapping[str, Any]) -> tuple[OutputDifference, ...]:
        got, tolerance = rename(outputs_of_b, reverse(self._renamed)), self._settings.tolerance
        shared = [name for name in self._expected if name in got]
        return tuple(compare(name, self._expected[name], got[name], tolerance) for name in shared)

    def _read_values(self, model: Model, index: GraphIndex, staged: StagedModel, feeds: Feeds) -> Values:
        own = for_model(model, feeds)
        staged.inputs = {wire: own[wire.name] for wire in index.main.inputs}
        shapes = infer(model, input_shapes=feed_shapes(own))
        return Values(index, shapes.graph.facts, self._findings.matching.partner.__contains__)

    def _measure(self) -> tuple[list[Layer], Sweep]:
        """A false pair misleads the layers that read it, so they are measured again without it."""
        matching = self._findings.matching
        pairs = pair_values(matching, *self._values)
        for _ in range(_MOST_SWEEPS):
            layers = build_layers(pairs, matching, *self._values)
            sweep = Sweep(layers, self._values[0], self._a, self._b, self._runtime)
            sweep.run(self._settings.progress)
            false = find_false_pairs(layers, sweep.readings)
            if not false:
                break
            pairs = [(layer.a.form, layer.b.form) for layer in layers if layer not in false]
        return layers, sweep

    def _first_non_finite(self) -> tuple[str | None, str | None]:
        for layer, reading in self._readings.items():
            if reading.breaks:
                return layer.node.label, "B"
        for layer, reading in self._readings.items():
            if reading.a_is_broken:
                return layer.node.label, "both" if reading.b_is_broken else "A"
        return None, None

    def _own_errors(self) -> dict[Layer, float]:
        """The ratios of the layers that add more noise than float32 does by itself."""
        ratios = {}
        for layer, reading in self._readings.items():
            if reading.own is not None and reading.own < _NEGLIGIBLE_DB:
                ratios[layer] = reading.own
        return ratios

    def _culprits(self) -> tuple[Culprit, ...]:
        findings, readings = self._findings, self._readings
        causes = Causes(readings, findings.nodes, findings.weights)
        ratios = self._own_errors()
        groups = {layer: number for number, group in enumerate(self._repeats.group(ratios)) for layer in group}
        culprits: dict[object, Culprit] = {}
        for layer in sorted(ratios, key=ratios.__getitem__):
            node, total = layer.node, readings[layer].total
            module, cause = findings.modules.of_node(node), causes.explain(layer)
            culprits.setdefault(
                node, Culprit(node.label, node.operator, module, ratios[layer], total, cause, groups[layer])
            )
        return tuple(culprits.values())

    def _keep_in_float(self) -> tuple[Collection[Layer], tuple[OutputDifference, ...] | None]:
        """The layers, and the outputs with those in float if that could be tried."""
        narrowed = find_narrowed(self._layers, *self._values)
        remedies = float_fallback.find_remedies(self._readings, narrowed, self._repeats)
        if not remedies:
            return (), None
        most = float_fallback.most_layers(self._layers, narrowed)
        worst = float_fallback.choose_untried(remedies, most)
        if not self._noises(self._got):
            self._notes.append("The models share no output of numbers, by which to try nodes in float.")
            return worst, None
        is_sound = not any(reading.breaks for reading in self._readings.values())
        if is_sound and self._noise(self._got) < _share(_GOOD_DB):
            self._notes.append("The outputs are close, so no node needs to be kept in float.")
            return (), None
        mixer = MixedPrecision(self._layers, narrowed, self._a, self._b, self._runtime)
        try:
            kept = float_fallback.choose(
                remedies, most, lambda some: self._noise(mixer.run(some)), self._settings.progress
            )
            if not kept:
                self._notes.append("Trial runs found no short list of nodes that, in float, brings the outputs closer.")
                return worst, None
            outputs = mixer.run(kept)
            if self._noise(outputs) > _share(_APART_DB):
                self._notes.append(_STILL_APART)
                kept |= worst
                outputs = mixer.run(kept)
        except WorkerError as error:
            self._notes.append(f"The worst nodes could not be tried in float: {error}.")
            return worst, None
        return kept, self._differences(outputs)

    def _noise(self, outputs_of_b: Mapping[str, Any]) -> float:
        shares = self._noises(outputs_of_b)
        return sum(shares) / len(shares) if shares else _share(_RUINED_DB)

    def _noises(self, outputs_of_b: Mapping[str, Any]) -> list[float]:
        """That of each output. Past some point, a ruined output is no better or worse than another."""
        shares = []
        for name, output in rename(outputs_of_b, reverse(self._renamed)).items():
            for exact, got in zip(iter_tensors(self._expected.get(name)), iter_tensors(output), strict=False):
                if exact.dtype.kind in "biuf" and got.dtype.kind in "biuf":
                    ratio = sqnr_db(exact, got)
                    shares.append(_share(_RUINED_DB if ratio is None else max(ratio, _RUINED_DB)))
        return shares

    def _iter_notes(self, kept: Sequence[Vertex]) -> Iterator[str]:
        for layer, reading in self._readings.items():
            if reading.shapes:
                one, other = map(list, reading.shapes)
                yield f"The shapes part at {layer.node.label}: {one} in A, {other} in B. No total is known after it."
                break
        overflows = any(reading.breaks and layer.b.form.halves for layer, reading in self._readings.items())
        if overflows and not any(map(is_broken, iter_tensors(list(self._got.values())))):
            yield "The outputs may hide that overflow: the CPU computes float16 nodes in float32, and a GPU does not."
        if not all(vertex.node.name for vertex in kept):
            yield "Some of the nodes to keep have no name in A. Name them first: a quantizer goes by names."
        for layer in self._own_errors():
            if layer.node.subgraphs:
                yield f"A node with subgraphs, such as {layer.node.label}, is measured as a whole."
                break
        if self._a.is_random:
            yield "The models draw random numbers. Both were given the same seed."
        if self._sweep.failure:
            yield f"Some layers can't run by themselves: {self._sweep.failure}."


def _share(decibels: float) -> float:
    return math.pow(10, -decibels / 10)
