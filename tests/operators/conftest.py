"""Shape rules are tested through the shape pass."""

from tests.shapes.conftest import agrees, scratch, shapes  # noqa: F401
