"""Finding inputs on which a model runs, for the commands that need one good run of it."""

from collections.abc import Mapping, Sequence
from typing import Any

from onnxtools.model import Model
from onnxtools.runtime.feeds import FeedError, FeedMaker, Feeds, check_sizes, iter_recipes
from onnxtools.runtime.renaming import settings_by_first_names, with_first_names
from onnxtools.runtime.session import Session
from onnxtools.runtime.settings import Settings
from onnxtools.runtime.worker import WorkerError


def first_run(
    session: Session, settings: Settings, others: Sequence[Model] = (), renamed: Mapping[str, str] | None = None
) -> tuple[Feeds, dict[str, Any]]:
    """The user's inputs, completed with generated ones that suit `others` too, and the outputs for them.

    `renamed` maps this model's names to those of `others`, which then run on `renaming.rename(feeds, renamed)`.
    Raises the first `FeedError` or `WorkerError` if none run.
    """
    settings = settings_by_first_names(settings, session.model, renamed)
    others = [with_first_names(other, renamed) for other in others]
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
