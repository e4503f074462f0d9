"""What the readers refuse. Each limit is far above any real model; docs/limits.md lists them."""

MAX_MESSAGE_DEPTH = 100
"""protobuf's own limit. Each level of subgraph takes three."""
MAX_GRAPH_DEPTH = 32
MAX_TYPE_DEPTH = 48
MAX_FIELDS = 10_000_000
MAX_STRUCTURE_BYTES = (1 << 31) - 1
MAX_TEXT_BYTES = 256 << 20
MAX_RANK = 1024
MAX_ELEMENTS = (1 << 63) - 1


class UnreadableError(Exception):
    """Why a reader gave up. The loader adds the file's name."""


def damaged(cause: str) -> UnreadableError:
    return UnreadableError(f"the model is damaged: {cause}. Download or export it again.")


def truncated(cause: str) -> UnreadableError:
    return UnreadableError(f"the file is truncated: {cause}. Download or copy it again.")


def past_limit(what: str, limit: int) -> UnreadableError:
    return UnreadableError(f"{what} is past the limit of {limit:,}. No real model comes near it: check its source.")


def check_rank(rank: int) -> None:
    if rank > MAX_RANK:
        raise past_limit(f"a rank of {rank:,}", MAX_RANK)


def checked_dims(name: str, dims: tuple[int, ...]) -> tuple[int, ...]:
    """A stored tensor's dims, which every count relies on."""
    check_rank(len(dims))
    count = 1
    for dim in dims:
        if dim < 0:
            raise damaged(f"tensor {name!r} has the negative dim {min(dims)}")
        count *= dim or 1
    if count > MAX_ELEMENTS:
        raise damaged(f"the dims of tensor {name!r} overflow a 64-bit count")
    return dims
