"""How long work tells its caller where it is."""

from collections.abc import Callable

Progress = Callable[[str, int, int | None], None]
"""Called with the name of a step, the work done, and the total if that is known."""


def no_progress(step: str, done: int, total: int | None) -> None:
    """The `Progress` of a caller who wants none."""
