"""The methods `weights` and `dynamic`, which choose a form for each weight.

A weight's own error in a form is measured with all other weights as they were. Its forms are then steps from coarse to
fine, and the steps of all weights are ranked by the squared error that they remove for each byte that they add.
"""

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import helper

from onnxtools.arrays import numpy_dtype
from onnxtools.edit.quantize import ort_quantizer
from onnxtools.edit.quantize.hessians import measure_hessians
from onnxtools.edit.quantize.method import Method, error_text, probes
from onnxtools.edit.quantize.references import References
from onnxtools.edit.quantize.results import Precise, WeightFormat
from onnxtools.edit.quantize.rounding import Form, Rounded, possible_forms, round_weight, stored_bytes
from onnxtools.edit.quantize.storage import store_weight
from onnxtools.edit.quantize.weights import Weight, find_weights, length_sources, reading_scopes
from onnxtools.edit.step import Job
from onnxtools.graph.links import Scope, Vertex
from onnxtools.rewrite.draft import Draft
from onnxtools.rewrite.editor import Before, Editor
from onnxtools.rewrite.exposing import Exposer
from onnxtools.runtime.session import RUN_SECONDS
from onnxtools.wording import counted
from onnxtools.worker import Worker

Array = NDArray[Any]

_HALF_ERROR = 1 / 16
"""The error of float16 as a share of that of int8. It spares a trial for each weight."""
# With a smaller weight, quantizing the input takes longer than integers save.
_FEWEST_INTEGER_ELEMENTS, _SHORTEST_INTEGER_SIDE = 96 * 96, 32


@dataclass(frozen=True, slots=True)
class AtLeast:
    """A weight has this form or a finer one."""

    weight: Weight
    form: Form


class WeightMethod(Method[AtLeast]):
    def __init__(self, job: Job, references: References, *, dynamic: bool) -> None:
        super().__init__(job, references)
        self._forms: dict[Weight, list[Form]] = {}
        """Those that each weight may get, the coarsest first."""
        self._own_errors: dict[Weight, dict[Form, float]] = {}
        self._spared: dict[Weight, str] = {}
        """Those whose harm the samples can't be trusted to show, each with the reason."""
        self._files: dict[tuple[Weight, Form], Path] = {}
        self._weights = find_weights(self.editor)
        decide_lengths = length_sources(self.editor.index)
        for weight in self._tracked("reading the weights", self._weights):
            if weight.wire in decide_lengths:
                self._spared[weight] = "an output's length may depend on it"
                continue
            forms = possible_forms(weight)
            if dynamic and Form.CHANNELS in forms and _suits_integers(weight):
                forms.insert(0, Form.DYNAMIC)
            if len(forms) > 1:
                self._forms[weight] = forms
        self._dynamic = dynamic
        self._round_with_onnxruntime([weight for weight, forms in self._forms.items() if Form.DYNAMIC in forms])
        rounded = [weight for weight, forms in self._forms.items() if Form.CHANNELS in forms]
        # Rounding that is fitted to the only sample would look better than it is.
        fitted = rounded if references.held_out else []
        self._hessians = measure_hessians(Exposer(job.draft, self.editor.model), fitted, references)
        self._inputs: dict[Weight, str] = {}
        self._switches: dict[Weight, list[str]] = defaultdict(list)
        self._prepare_simulation()
        self._spare_unreached()

    def _tracked(self, step: str, weights: Sequence[Weight]) -> Iterator[Weight]:
        for done, weight in enumerate(weights):
            self.job.settings.progress(step, done, len(weights))
            yield weight

    # Rounding

    def _round_with_onnxruntime(self, weights: Sequence[Weight]) -> None:
        source = self.job.scratch / "matrix.npy"
        with Worker(RUN_SECONDS) as worker:
            for weight in self._tracked("quantizing the products", weights):
                matrix = weight.tensor.numpy()
                np.save(source, matrix.T if _is_transposed(weight) else matrix)
                worker.call(ort_quantizer.quantize_matrix, source, self._new_file(weight, Form.DYNAMIC))

    def _new_file(self, weight: Weight, form: Form) -> Path:
        self._files[weight, form] = self.job.scratch / f"rounded{len(self._files)}.npz"
        return self._files[weight, form]

    def _rounded(self, weight: Weight, form: Form) -> Rounded:
        """Each is worked out once, and then read from a file."""
        if (weight, form) not in self._files:
            rounded = round_weight(weight, form, self._hessians.get(weight))
            np.savez(self._new_file(weight, form), codes=rounded.codes, scales=rounded.scales)
            return rounded
        with np.load(self._files[weight, form]) as arrays:
            return Rounded(**arrays)

    def _values(self, weight: Weight, form: Form) -> Array:
        if form is Form.ORIGINAL:
            return weight.tensor.numpy()
        values = weight.tensor.numpy().astype(np.float16) if form is Form.HALF else self._rounded(weight, form).values()
        if form is Form.DYNAMIC and _is_transposed(weight):
            values = values.T
        return np.ascontiguousarray(values, numpy_dtype(weight.tensor.dtype)).reshape(weight.tensor.shape)

    # Simulating

    def _prepare_simulation(self) -> None:
        editor = self.simulation.editor
        for weight in self._forms:
            self._inputs[weight] = self.simulation.add_input(weight.tensor)
            editor.redirect(weight.wire, self._inputs[weight])
        for weight, forms in self._forms.items():
            if Form.DYNAMIC in forms:
                self._switches[weight] = [self._add_switch(product) for product in weight.wire.readers]
        self.simulation.finish()

    def _add_switch(self, product: Vertex) -> str:
        editor = self.simulation.editor
        source = editor.node(product).input[0]
        *parts, rounded, result = (editor.names.fresh("rounded") for _ in range(5))
        quantize = helper.make_node("DynamicQuantizeLinear", [source], parts)
        dequantize = helper.make_node("DequantizeLinear", parts, [rounded])
        editor.set_input(product, 0, result)
        return self.simulation.add_switch(Before(product), source, [quantize, dequantize], result)

    def _set(self, weight: Weight, form: Form) -> None:
        self.simulation.set_input(self._inputs[weight], form, functools.partial(self._values, weight, form))
        for switch in self._switches[weight]:
            self.simulation.set_switch(switch, on=form is Form.DYNAMIC)

    def _spare_unreached(self) -> None:
        """A weight in a branch that no sample takes would seem to bear any form. It gets float16 at most."""
        by_scopes: dict[frozenset[Scope], list[Weight]] = defaultdict(list)
        for weight in self._forms:
            self._set(weight, Form.ORIGINAL)
            by_scopes[reading_scopes(weight.wire)].append(weight)
        groups = [group for scopes, group in by_scopes.items() if scopes and self.editor.index.main not in scopes]
        if not groups:
            return
        before, _ = self.simulation.run(self.references.fitting)
        for done, group in enumerate(groups):
            self.job.settings.progress("finding the branches that run", done, len(groups))
            for weight in group:
                zeros = functools.partial(np.zeros, weight.tensor.shape, numpy_dtype(weight.tensor.dtype))
                self.simulation.set_input(self._inputs[weight], "zeros", zeros)
            after, _ = self.simulation.run(self.references.fitting, max(before.values()))
            for weight in group:
                self._set(weight, Form.ORIGINAL)
                if after == before:
                    self._spared[weight] = "no sample runs its branch"
                    self._forms[weight] = [form for form in self._forms[weight] if form in (Form.HALF, Form.ORIGINAL)]

    def _chosen(self, precise: frozenset[AtLeast]) -> dict[Weight, Form]:
        chosen = {weight: forms[0] for weight, forms in self._forms.items()}
        for each in precise:
            chosen[each.weight] = max(chosen[each.weight], each.form, key=list(Form).index)
        return chosen

    def simulate(self, precise: frozenset[AtLeast]) -> None:
        chosen = self._chosen(precise)
        unrounded = [
            weight for weight, form in chosen.items() if form is Form.CHANNELS and (weight, form) not in self._files
        ]
        for weight in self._tracked("rounding the weights", unrounded):
            self._rounded(weight, Form.CHANNELS)
        for weight, form in chosen.items():
            self._set(weight, form)

    # Ranking

    def rank(self, samples: Sequence[Path]) -> list[AtLeast]:
        for weight in self._forms:
            self._set(weight, Form.ORIGINAL)
        samples = probes(samples, sum(max(len(forms) - 2, 1) for forms in self._forms.values()))
        integers = [weight.tensor.size for weight, forms in self._forms.items() if Form.DYNAMIC in forms]
        # Every product counts the same, so that the fewest stay in float: the memory that the average one saves.
        integer_gain = 3 * sum(integers) // max(len(integers), 1)
        gains: dict[AtLeast, float] = {}
        for weight in self._tracked("measuring each weight's error", list(self._forms)):
            errors = self._own_errors[weight] = self._measure(weight, samples)
            costs = {form: stored_bytes(weight, form) for form in errors}
            if Form.DYNAMIC in costs:
                costs[Form.DYNAMIC] -= integer_gain
            gains.update((AtLeast(weight, form), gain) for form, gain in _iter_steps(errors, costs))
        return sorted(gains, key=lambda step: (gains[step], -list(Form).index(step.form)))

    def _measure(self, weight: Weight, samples: Sequence[Path]) -> dict[Form, float]:
        errors: dict[Form, float] = {}
        for form in self._forms[weight][:-1]:
            if form is Form.HALF and errors:
                errors[form] = _HALF_ERROR * min(errors.values())
            else:
                self._set(weight, form)
                errors[form] = self.typical_error(samples)
        self._set(weight, Form.ORIGINAL)
        return errors | {Form.ORIGINAL: 0.0}

    def alternatives(self) -> dict[str, frozenset[AtLeast]]:
        finest = frozenset(AtLeast(weight, forms[-2]) for weight, forms in self._forms.items() if len(forms) > 1)
        halves = {"every weight in float16": finest} if set(self._chosen(finest).values()) == {Form.HALF} else {}
        return super().alternatives() | halves

    # The result

    def build(self, precise: frozenset[AtLeast]) -> Draft:
        editor = Editor(self.editor.draft.copy(), self.editor.model)
        for weight, form in self._chosen(precise).items():
            store_weight(editor, weight, form, functools.partial(self._rounded, weight, form))
        editor.commit()
        return editor.draft

    def quantizes_anything(self, precise: frozenset[AtLeast]) -> bool:
        return any(form is not Form.ORIGINAL for form in self._chosen(precise).values())

    def summary(self, precise: frozenset[AtLeast]) -> str:
        chosen = self._chosen(precise)
        counts = Counter(each.format for each in self.iter_formats(precise))
        formats = ", ".join(f"{count:,} {name}" for name, count in counts.most_common())
        summary = f"{counted(len(self._weights), 'weight')}: {formats}"
        if not self._dynamic:
            return summary
        integers = sum(len(weight.wire.readers) for weight, form in chosen.items() if form is Form.DYNAMIC)
        return f"{counted(integers, 'integer MatMul')}; {summary}"

    def iter_formats(self, precise: frozenset[AtLeast]) -> Iterator[WeightFormat]:
        chosen = self._chosen(precise)
        for weight in self._weights:
            yield WeightFormat(weight.name, _format(weight, chosen.get(weight, Form.ORIGINAL)), weight.tensor.size)

    def iter_precise(self, precise: frozenset[AtLeast]) -> Iterator[Precise]:
        chosen = self._chosen(precise)
        raised = [weight for weight, form in chosen.items() if form is not self._forms[weight][0]]
        errors = {weight: self._own_errors[weight][self._forms[weight][0]] for weight in raised}
        for weight in sorted(raised, key=errors.__getitem__, reverse=True):
            reason = f"as {self._forms[weight][0]}, it alone {error_text(errors[weight])}"
            yield Precise(weight.name, _format(weight, chosen[weight]), reason)
        for weight in sorted(self._spared, key=lambda weight: -weight.tensor.size):
            if weight not in errors:
                yield Precise(weight.name, _format(weight, chosen.get(weight, Form.ORIGINAL)), self._spared[weight])


def _format(weight: Weight, form: Form) -> str:
    return weight.tensor.dtype.name if form is Form.ORIGINAL else form.value


def _iter_steps(errors: Mapping[Form, float], costs: Mapping[Form, int]) -> Iterator[tuple[Form, float]]:
    """Each form that is worth its bytes, with the squared error that it removes for each. That falls at each step."""

    def gain(coarse: Form, fine: Form) -> float:
        return (errors[coarse] ** 2 - errors[fine] ** 2) / (costs[fine] - costs[coarse])

    hull: list[Form] = []
    for form in errors:
        while len(hull) > 1 and gain(hull[-2], hull[-1]) < gain(hull[-1], form):
            hull.pop()
        hull.append(form)
    for coarse, fine in pairwise(hull):
        yield fine, gain(coarse, fine)


def _is_transposed(weight: Weight) -> bool:
    return weight.shared_axes.start == 1


def _suits_integers(weight: Weight) -> bool:
    """Convolutions stay out, since ConvInteger is several times slower than float."""
    tensor = weight.tensor
    if tensor.dtype.name != "float32" or len(tensor.shape) != 2:
        return False
    if tensor.size < _FEWEST_INTEGER_ELEMENTS or min(tensor.shape) < _SHORTEST_INTEGER_SIDE:
        return False
    return all(slot == 1 and _is_plain_product(vertex, weight) for vertex, slot in weight.wire.uses)


def _is_plain_product(vertex: Vertex, weight: Weight) -> bool:
    node = vertex.node
    if vertex.operator not in ("MatMul", "Gemm") or any(each.reference for each in node.attributes.values()):
        return False
    is_scaled = not math.isclose(node.get("alpha", 1), 1) or not math.isclose(node.get("beta", 1), 1)
    return not is_scaled and not node.get("transA") and bool(node.get("transB")) == _is_transposed(weight)
