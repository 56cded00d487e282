"""The options of all kinds together, under the flat names that users give."""

from typing import ClassVar

from shardmill.tasks.clicks.options import ClickOptions
from shardmill.tasks.images.options import ImageOptions
from shardmill.tasks.model.declarations import declare, options_class
from shardmill.tasks.model.options import CommonOptions


@options_class
class Options(ImageOptions, ClickOptions):
    """What a publish is asked to do."""

    title: ClassVar[str] = CommonOptions.title

    kind: str | None = declare(
        default=None,
        help="The kind of dataset. By default, whichever the source holds.",
        choices=("images", "criteo"),
        setting=False,
    )
