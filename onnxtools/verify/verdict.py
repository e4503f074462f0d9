"""From the runs on all the targets to one verdict. Matching outputs pass only if a fault could have shown."""

from collections.abc import Sequence
from dataclasses import replace

from onnxtools.runtime.feeds import feed_shapes
from onnxtools.verify.baselines import Baseline
from onnxtools.verify.branches import BranchLog
from onnxtools.verify.differences import Tolerance
from onnxtools.verify.evidence import Evidence
from onnxtools.verify.model_pair import ModelPair
from onnxtools.verify.results import OutputDifference, Verification
from onnxtools.verify.target_check import TargetCheck, interleaved_outputs, outputs_text

MIXED = "the rows are mixed, in the original too"

_OTHER_INPUTS = "give other inputs with --inputs"
_QUANTIZED = "Dynamic quantization takes one scale for the whole batch: if that is acceptable, raise --atol"
# Below this, an output near 0 is within the tolerance only because all of it is.
_LEAST_FAINT_SQNR_DB = 40


def interleaving_warning(output: str) -> str:
    return f"the rows are interleaved in output {output!r}: reshaping it to [batch, ...] would mix them up"


class Findings:
    """What the original's runs show, without their arrays."""

    _evidence: Evidence
    _alike: frozenset[str]

    def __init__(self, pair: ModelPair) -> None:
        self._pair = pair
        self._branches = BranchLog(pair.original)
        self._shapes: dict[tuple[tuple[str, tuple[int, ...]], ...], None] = {}
        self._mixed: dict[str, None] = {}
        self._interleaved: dict[str, None] = {}

    def add(self, baselines: Sequence[Baseline]) -> None:
        for baseline in baselines:
            is_first = not self._shapes
            self._evidence = baseline.evidence if is_first else self._evidence.join(baseline.evidence)
            self._alike = baseline.alike if is_first else self._alike & baseline.alike
            self._shapes.update(dict.fromkeys(tuple(feed_shapes(case.feeds).items()) for case in baseline.cases))
            for matches in baseline.alone:
                self._mixed.update(dict.fromkeys(name for name, match in matches.items() if match.is_mixed))
                self._interleaved.update(dict.fromkeys(interleaved_outputs(matches)))
        self._branches.note(self._pair.runtime, [run.feeds for baseline in baselines for run in baseline.runs])

    def verdict(self, checks: Sequence[TargetCheck]) -> Verification:
        """The first check ran the result as it is written. The figures are those of the check that decides."""
        plain = checks[0]
        failed = next((check for check in checks if check.status == "mismatch"), None)
        untried = next((check for check in checks if check.status == "not_verified"), None)
        shown = failed or (plain if checks[-1].runtime is plain.runtime or untried else checks[-1])
        verdict = Verification(
            "passed",
            None,
            outputs=() if shown.error else tuple(shown.outputs.values()),
            runs=tuple(map(dict, self._shapes)),
            warnings=tuple(dict.fromkeys(warning for check in checks for warning in check.warnings)),
            targets=tuple(check.verdict for check in checks),
            samples=len(self._pair.settings.samples),
            worst_sample=shown.worst_sample,
        )
        if failed:
            return replace(verdict, status="mismatch", reason=self._mismatch_reason(failed, plain))
        if untried is not plain and (doubt := self._doubt(plain)):
            return replace(verdict, status="not_verified", reason=doubt, inconclusive=True)
        if untried:
            return replace(verdict, status="not_verified", reason=untried.verdict.reason)
        return self._passed(verdict, plain)

    def _mismatch_reason(self, check: TargetCheck, plain: TargetCheck) -> str:
        target = check.verdict
        if check is not plain:
            fault = f"the result fails: {check.error}" if check.error else target.reason
            return f"in {target.place} with the optimizer on, {fault}"
        if check.error:
            return f"the original runs, but the second model fails: {check.error}"
        operators = (node.op_type for node in self._pair.original.graph.iter_nodes())
        if self._pair.rows.could_mix and any(name.startswith("DynamicQuantize") for name in operators):
            return f"{target.reason}. {_QUANTIZED}"
        return str(target.reason)

    def _doubt(self, plain: TargetCheck) -> str | None:
        """Why outputs that match prove nothing."""
        outputs = list(plain.outputs.values())
        if plain.random:
            return f"the original is random: two runs on the same inputs differ in {outputs_text(list(plain.random))}"
        if skipped := [output.name for output in outputs if output.matches is None]:
            return f"{outputs_text(skipped)} can't be compared row by row"
        blindness = self._blindness(outputs) or self._blindness_to_rounding() or self._blindness_to_rows()
        return f"{blindness}; {_OTHER_INPUTS}" if blindness else None

    @property
    def _scope(self) -> str:
        return "for every row" if self._pair.rows.old and self._pair.rows.new else "for all the inputs tried"

    def _blindness(self, outputs: Sequence[OutputDifference]) -> str | None:
        evidence = self._evidence
        if not evidence.has_numbers:
            return "the original gives only empty outputs, NaN or infinity"
        if evidence.blank:
            return f"the original gives the same outputs {self._scope}, each with one value throughout"
        if self._pair.settings.tolerance != Tolerance():
            return None
        for output in outputs:
            is_weak = output.name in (*evidence.constant, *evidence.faint)
            if is_weak and output.sqnr_db is not None and output.sqnr_db < _LEAST_FAINT_SQNR_DB:
                return f"output {output.name!r} differs, but is so close to 0 that rounding may be the cause"
        return None

    def _blindness_to_rounding(self) -> str | None:
        """A detector finds nothing in noise, whether it is ruined or not."""
        evidence = self._evidence
        if self._pair.settings.tolerance.least_sqnr_db is None:
            return None
        if evidence.empty:
            return f"{outputs_text(evidence.empty)} stayed empty {self._scope}"
        if evidence.near_zero and evidence.near_zero == evidence.live:
            return f"{outputs_text(evidence.near_zero)} stayed about 0 {self._scope}, which proves nothing"
        return None

    def _blindness_to_rows(self) -> str | None:
        evidence = self._evidence
        if not self._pair.rows.could_mix:
            return None
        if evidence.constant and not evidence.changed:
            cause = "the original gives the same outputs for every row"
        elif evidence.featureless:
            cause = f"{outputs_text(evidence.featureless)} stayed empty or had one value throughout"
        elif self._alike:
            cause = f"the original ran only with the same {min(self._alike)!r} in every row"
        else:
            return None
        return f"{cause}, so a mix-up of rows would not show"

    def _passed(self, verdict: Verification, plain: TargetCheck) -> Verification:
        reasons, warnings = [], list(verdict.warnings)
        if self._mixed:
            reasons.append("on whole batches, since the original mixes its rows")
            warnings.append(f"{MIXED}: in {outputs_text(list(self._mixed))}, a row differs from its result alone")
        if weakness := self._weak_outputs() or self._branches.untaken:
            reasons += (weakness, _OTHER_INPUTS)
        if self._pair.rows.could_mix or not self._pair.rows.old:
            warnings += map(interleaving_warning, self._interleaved | plain.interleaved)
        return replace(verdict, reason="; ".join(reasons) or None, warnings=tuple(warnings))

    def _weak_outputs(self) -> str | None:
        if self._evidence.constant:
            return f"this shows little of {outputs_text(self._evidence.constant)}: the same {self._scope}"
        if self._evidence.faint:
            return f"this shows little of {outputs_text(self._evidence.faint)}: close to 0 {self._scope}"
        return None
