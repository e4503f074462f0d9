"""`compare_layers`: run both models, measure their layers, and say what to do about the worst."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from onnxtools.analysis.comparing.accuracy import Side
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
from onnxtools.analysis.comparing.results import Culprit, LayerComparison
from onnxtools.analysis.comparing.structure import Structure
from onnxtools.dtypes import BY_NAME
from onnxtools.errors import OnnxToolsError
from onnxtools.graph.index import GraphIndex
from onnxtools.graph.links import Vertex
from onnxtools.model import Model
from onnxtools.operators.facts import UNKNOWN, Fact
from onnxtools.runtime.feeds import FeedError, Feeds, feed_shapes, for_model
from onnxtools.shapes.inference import infer
from onnxtools.verify.differences import compare
from onnxtools.verify.error import iter_tensors
from onnxtools.verify.input_search import first_run
from onnxtools.verify.interface import Interface
from onnxtools.verify.random_draws import random_nodes
from onnxtools.verify.results import OutputDifference
from onnxtools.verify.settings import Settings
from onnxtools.worker import WorkerError

# float32 itself rounds at about 140 dB, and a long sum in another order at about 110.
_NEGLIGIBLE_DB = 90
_RUINED_DB, _APART_DB, _GOOD_DB = -3, 3, 40
_MOST_SWEEPS = 3
_RUNTIME_TYPES = {"float": "float32", "double": "float64"}
_USE_QUANTIZE = "To stay within an error budget instead, run `onnxtools quantize A --inputs SAMPLES --max-error 2%`."
_STILL_APART = (
    "No choice that was tried brings the outputs close, so the list also has the nodes with the worst own errors. "
    "Where a small shift does no harm, as in a waveform, judge B on its task."
)


class RunError(OnnxToolsError):
    """One of the two models does not run."""


def compare_layers(
    a: Side, b: Side, structure: Structure, settings: Settings, folder: Path, *, advises: bool = True
) -> LayerComparison:
    """Both run with the optimizer off. `advises` adds the nodes to keep in float.

    Raises `RunError` if either model can't be run.
    """
    settings.progress("preparing the models", 0, None)
    return _Diagnosis(a, b, structure, settings, folder).report(advises)


class _Diagnosis:
    def __init__(self, a: Side, b: Side, structure: Structure, settings: Settings, folder: Path) -> None:
        assert structure.matching
        self._structure, self._matching, self._settings = structure, structure.matching, settings
        self._models = a.model, b.model
        self._a = StagedModel(a.model, self._matching.a, "A", folder, a.runtime)
        self._b = StagedModel(b.model, self._matching.b, "B", folder, b.runtime)
        self._renamed = renamed_ports(*self._models)
        self._interface = Interface.of_names(self._renamed)
        self._notes: list[str] = []
        self._feeds, self._expected = self._run_a()
        self._got = self._run_b()
        self._values = (
            self._read_values(a.model, self._matching.a, self._a, self._feeds),
            self._read_values(b.model, self._matching.b, self._b, self._interface.result_feeds(self._feeds)),
        )
        self._layers, self._sweep = self._measure()
        self._readings = self._sweep.readings
        self._repeats = Repeats(self._layers, structure.modules)

    def report(self, advises: bool) -> LayerComparison:
        kept, outputs_if_kept = self._keep_in_float() if advises else ((), None)
        vertices = exclusions.find_nodes(kept, self._values[0])
        other_names = exclusions.find_other_names(kept, self._values[0])
        inner = {vertex.node.name for vertex in self._matching.a.vertices}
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
            with self._a.session(self._a.whole) as session:
                feeds, outputs = first_run(session, self._settings, [self._b.whole], self._renamed)
        except (FeedError, WorkerError) as error:
            raise self._refusal(0, error) from error
        return feeds, outputs

    def _run_b(self) -> dict[str, Any]:
        self._settings.progress("running both models", 1, 2)
        try:
            with self._b.session(self._b.whole) as session:
                if session.fallback_warning:
                    raise RunError(f"{self._models[1].path}: {session.fallback_warning}. `check --provider` says why.")
                return session.run(self._interface.result_feeds(self._feeds))
        except (FeedError, WorkerError) as error:
            raise self._refusal(1, error) from error

    def _refusal(self, side: int, error: Exception) -> RunError:
        path = self._models[side].path
        return RunError(
            f"{path}: --layers needs a run, which fails: {error}. If the inputs are at fault, give some with --inputs."
        )

    def _differences(self, outputs_of_b: Mapping[str, Any]) -> tuple[OutputDifference, ...]:
        got, tolerance = self._interface.original_outputs(outputs_of_b), self._settings.tolerance
        shared = [name for name in self._expected if name in got]
        return tuple(compare(name, self._expected[name], got[name], tolerance) for name in shared)

    def _read_values(self, model: Model, index: GraphIndex, staged: StagedModel, feeds: Feeds) -> Values:
        own = for_model(model, feeds)
        staged.inputs = {wire: own[wire.name] for wire in index.main.inputs}
        shapes = infer(model, input_shapes=feed_shapes(own))
        facts = _with_runtime_types(shapes.graph.facts, index, staged)
        return Values(index, facts, self._matching.partner.__contains__)

    def _measure(self) -> tuple[list[Layer], Sweep]:
        """A false pair misleads the layers that read it, so they are measured again without it."""
        matching = self._matching
        pairs = pair_values(matching, *self._values)
        for _ in range(_MOST_SWEEPS):
            layers = build_layers(pairs, matching, *self._values)
            sweep = Sweep(layers, self._values[0], self._a, self._b)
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
        result, readings = self._structure.result, self._readings
        causes = Causes(readings, result.nodes, result.weights)
        ratios = self._own_errors()
        groups = {layer: number for number, group in enumerate(self._repeats.group(ratios)) for layer in group}
        culprits: dict[object, Culprit] = {}
        for layer in sorted(ratios, key=ratios.__getitem__):
            node, total = layer.node, readings[layer].total
            module, cause = self._structure.modules.of_node(node), causes.explain(layer)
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
        if not any(layer.b.form.halves for layer in narrowed):
            self._notes.append(_USE_QUANTIZE)
        mixer = MixedPrecision(self._layers, narrowed, self._a, self._b)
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
        for name, output in self._interface.original_outputs(outputs_of_b).items():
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
        if random_nodes(self._models[0]):
            yield "The models draw random numbers. Each random node was given one fixed value in both."
        if self._sweep.failure:
            yield f"Some layers can't run by themselves: {self._sweep.failure}."


def _with_runtime_types(facts: Mapping[str, Fact], index: GraphIndex, staged: StagedModel) -> Mapping[str, Fact]:
    """Behind an operator that the shape pass doesn't know, only the runtime can tell a value's element type."""
    results = {wire.name: facts.get(wire.name, UNKNOWN) for wire in index.main.wires if wire.producer}
    untyped = [name for name, fact in results.items() if not fact.dtype and not fact.element]
    if not untyped:
        return facts
    try:
        with staged.session(staged.whole, untyped) as session:
            types = session.output_types
    except WorkerError:
        return facts
    known = dict(facts)
    for name in untyped:
        element = types[name].removeprefix("tensor(").removesuffix(")")
        if dtype := BY_NAME.get(_RUNTIME_TYPES.get(element, element)):
            known[name] = Fact(dtype, results[name].shape)
    return known


def _share(decibels: float) -> float:
    return math.pow(10, -decibels / 10)
