"""Finding inputs on which a model runs, for the commands that need one good run of it."""

from collections.abc import Sequence
from typing import Any

from onnxtools.model import Model
from onnxtools.runtime.feeds import FeedError, FeedMaker, Feeds, check_sizes, iter_recipes
from onnxtools.runtime.session import Session
from onnxtools.runtime.settings import Settings
from onnxtools.runtime.worker import WorkerError


def first_run(session: Session, settings: Settings, others: Sequence[Model] = ()) -> tuple[Feeds, dict[str, Any]]:
    """The user's inputs, completed with generated ones that suit `others` too, and the outputs for them.

    Raises the first `FeedError` or `WorkerError` if none run.
    """
    check_sizes(session.model, settings.given, {})
    maker = FeedMaker([session.model, *others], {}, settings.given, settings.dims, settings.input_shapes)
    failures: list[Exception] = []
    for recipe in iter_recipes():
        try:
            feeds = maker.make(recipe, None)
            return feeds, session.run(feeds)
        except (FeedError, WorkerError) as error:
            failures.append(error)
            if not session.alive:
                break
    raise failures[0]
