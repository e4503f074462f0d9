"""Shares of the MACs as tables and pictures show them, which depends on how much of the model was counted."""

from onnxtools.analysis.costs.results import Cost, Coverage

MARK = "*"

NOTES: dict[Coverage, tuple[str, ...]] = {
    "all": (),
    "part": (
        f"{MARK} has uncounted nodes. Shares cover only what was counted, so each is an upper limit.",
        "`onnxtools profile` shows where the time of a real run goes.",
    ),
    "unbound": (
        f"{MARK} depends on a length that only a run gives, so no shares are shown.",
        "Give a sample with --inputs, or the length with --dim.",
    ),
}


def share_text(share: float | None) -> str:
    if not share:
        return ""
    return "<0.1%" if share < 0.001 else f"{share:.1%}"


def is_partial(cost: Cost) -> bool:
    return cost.macs_at_least is not None


def marked(name: str, cost: Cost) -> str:
    return f"{name} {MARK}" if is_partial(cost) else name


def covered_share(share: float | None, coverage: Coverage) -> str:
    """The share of something whose own nodes were all counted. What is uncounted elsewhere can only lower it."""
    text = "" if coverage == "unbound" else share_text(share)
    return f"≤{text}" if coverage == "part" and text[:1].isdigit() else text


def share_cell(cost: Cost, coverage: Coverage) -> str:
    return "?" if is_partial(cost) else covered_share(cost.share, coverage)
