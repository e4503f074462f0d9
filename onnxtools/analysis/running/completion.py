"""Running a sample that may leave inputs out. The generator is imported only if one does."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from onnxtools.model import Model
from onnxtools.runtime.feeds import FeedError, Feeds, feed_shapes
from onnxtools.runtime.session import Session
from onnxtools.verify.settings import Settings

if TYPE_CHECKING:
    from onnxtools.inputs.generated import FeedMaker


class Completer:
    """Generates the missing inputs, and uses them again for as long as the samples keep their shapes."""

    def __init__(self, model: Model, settings: Settings) -> None:
        self._model, self._settings = model, settings
        self._inputs = {value.name for value in model.graph.inputs}
        self._prepared: FeedMaker | None = None
        self._last_shapes: dict[str, tuple[int, ...]] | None = None
        self._last_feeds: Feeds = {}

    def prepare(self) -> None:
        """Do the shape pass for the first sample ahead, which can overlap with loading the model."""
        if self._inputs <= self._settings.given.keys():
            return

        from onnxtools.inputs.generated import Recipe
        from onnxtools.inputs.sizing import FIRST_SIZES

        self._prepared = self._maker(self._settings.given)
        with suppress(FeedError):
            self._prepared.make(Recipe(FIRST_SIZES), None)

    def run(self, session: Session, given: Feeds) -> tuple[Feeds, dict[str, Any]]:
        """The complete feeds, and the outputs for them."""
        maker, self._prepared = self._prepared, None
        if self._inputs <= given.keys():
            return given, session.run(given)
        if feed_shapes(given) == self._last_shapes:
            feeds = self._last_feeds | given
            return feeds, session.run(feeds)

        from onnxtools.verify.input_search import search_whole

        found = search_whole(session, maker or self._maker(given)).outcome[0]
        self._last_shapes, self._last_feeds = feed_shapes(given), found.feeds
        return found.feeds, found.outputs

    def _maker(self, given: Feeds) -> "FeedMaker":
        from onnxtools.inputs.batch_axes import find_batch
        from onnxtools.inputs.generated import FeedMaker

        batch = find_batch(self._model)
        axes = batch.likeliest if batch else {}
        return FeedMaker([self._model], axes, given, self._settings.dims, self._settings.input_shapes)
