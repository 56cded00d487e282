"""The options for datasets of images."""

from collections.abc import Iterable, Sequence
from typing import ClassVar, Literal

from shardmill._errors import UsageError
from shardmill._spelling import option
from shardmill.tasks.model.declarations import declare, options_class
from shardmill.tasks.model.options import CommonOptions

MAX_CLASSES = 1_000_000
ALL_COLUMNS = "all"


def _check_colour(colour: str) -> str | None:
    from PIL import ImageColor

    try:
        ImageColor.getrgb(colour)
    except ValueError:
        return "Give a name such as white, or #RRGGBB."
    return None


def _column_names(given: str | Iterable[str]) -> tuple[str, ...]:
    texts = [given] if isinstance(given, str) else map(str, given)
    names = (name.strip() for text in texts for name in text.split(","))
    return tuple(dict.fromkeys(filter(None, names)))


@options_class
class ImageOptions(CommonOptions):
    title: ClassVar[str] = "Options for images"

    resize: int | None = declare(
        default=None,
        help="Shrink images whose shorter side is longer than this many pixels.",
        metavar="PX",
        minimum=1,
    )
    validate: str = declare(
        default="decode",
        help="Decode every image, or check only its header and its end.",
        choices=("decode", "header"),
    )
    drop_leaked: bool = declare(
        default=False,
        help="Leave out the train images that another split has too, or has a copy of.",
    )
    image_column: str | None = declare(
        default=None, help="The column with the images, if it cannot be told.", metavar="NAME"
    )
    label_column: str | None = declare(
        default=None, help="The column with the labels, if it cannot be told.", metavar="NAME"
    )
    text_column: str | None = declare(
        default=None, help="The column with the captions, if it cannot be told.", metavar="NAME"
    )
    unlabelled: bool = declare(default=False, help="Take the images without labels or captions.")
    id_column: str | None = declare(
        default=None,
        help="The column with each image's id. By default, an id is made from the image's bytes.",
        metavar="NAME",
    )
    columns: Sequence[str] = declare(
        default=(),
        help="Other columns to carry through to the loader, or all.",
        metavar="NAME,...|all",
        convert=_column_names,
    )
    num_classes: int | None = declare(
        default=None,
        help="How many classes the numbered labels have, where few of them have an image.",
        metavar="N",
        minimum=1,
        check=lambda n: None if n <= MAX_CLASSES else f"Give at most {MAX_CLASSES:,}.",
    )
    background: str | None = declare(
        default=None,
        help="Put transparent images on this colour, such as white or #808080. "
        "By default, trainers see whatever colour is stored under the transparency.",
        metavar="COLOUR",
        check=_check_colour,
    )
    copies: Literal["alike", "exact"] = declare(
        default="alike",
        help="What counts as a copy: the same picture, even resized or encoded again, "
        "or only the same bytes.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("label_column", "text_column") if self.unlabelled else ():
            if getattr(self, name):
                raise UsageError(f"Give only one of {option(name)} and {option('unlabelled')}.")
        if self.drop_leaked and self.validate == "header" and self.copies == "alike":
            raise UsageError(
                f"{option('drop_leaked')} must decode the images to find resized copies. "
                f"Leave out {option('validate', 'header')}, or give {option('copies', 'exact')}."
            )
