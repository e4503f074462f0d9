"""Known causes of lost time, in sentences that say what to try."""

from collections.abc import Iterator, Sequence

from onnxtools.analysis.profiling.breakdown import Breakdown, OwnedKernel, total_share
from onnxtools.operators.catalog import QUANTIZERS
from onnxtools.wording import counted

_WORTH_A_NOTE = 0.05
_REORDERS = ("ReorderInput", "ReorderOutput")


def iter_notes(entries: Sequence[OwnedKernel], breakdown: Breakdown, total_macs: int | None) -> Iterator[str]:
    def running(*op_types: str) -> list[OwnedKernel]:
        return [entry for entry in entries if entry.kernel.node.op_type in op_types]

    quantizers = running(*QUANTIZERS)
    if total_share(quantizers) >= _WORTH_A_NOTE:
        yield f"Quantizing and dequantizing take {_amount(quantizers)} that the runtime fused with nothing."

    on_weights = [entry for entry in running("DequantizeLinear") if entry.on_weights and entry.kernel.node.inputs]
    if total_share(on_weights) >= _WORTH_A_NOTE:
        slowest = max(on_weights, key=lambda entry: entry.share)
        yield (
            f"Of all time, {total_share(on_weights):.0%} goes to dequantizing the same weights in every run, and "
            f"{slowest.share:.0%} to {slowest.kernel.node.inputs[0]!r} alone. Leave their readers in float, unless "
            "those can run on integers."
        )

    dequantized = {name for entry in running("DequantizeLinear") for name in entry.kernel.node.outputs}
    in_float = [entry for entry in entries if entry.products and dequantized.intersection(entry.kernel.node.inputs[:2])]
    macs = breakdown.macs({node for entry in in_float for node in entry.products})
    if macs and total_macs and macs / total_macs >= _WORTH_A_NOTE:
        yield (
            f"{macs / total_macs:.0%} of the MACs are quantized but run in float, since the runtime made no integer "
            "kernel of them. Try another activation type (on x86, uint8), or dynamic quantization."
        )

    convolutions = running("ConvInteger")
    if total_share(convolutions) >= _WORTH_A_NOTE:
        yield (
            f"ConvInteger takes {_amount(convolutions)}. It is seldom faster than a float Conv. Quantize the "
            "convolutions statically, or leave them in float."
        )

    casts = [entry for entry in running("Cast") if entry.kind == "inserted"]
    if total_share(casts) >= _WORTH_A_NOTE:
        yield f"Inserted casts take {_amount(casts)}. The runtime adds them where it has no float16 kernel."

    reorders = running(*_REORDERS)
    if total_share(reorders) >= _WORTH_A_NOTE:
        yield (
            f"Changes of layout take {_amount(reorders)}. Convolutions run in a blocked layout, and the operators "
            "between them do not."
        )


def _amount(entries: Sequence[OwnedKernel]) -> str:
    return f"{total_share(entries):.0%} of the time, in {counted(len(entries), 'kernel')}"
