"""The options for datasets of click logs."""

import re
from collections.abc import Iterable
from datetime import date
from importlib.util import find_spec
from typing import ClassVar, Literal

from shardmill._errors import UsageError
from shardmill._spelling import option
from shardmill.tasks.model.declarations import Converted, declare, options_class
from shardmill.tasks.model.options import CommonOptions

MAX_VOCABULARY_MODULO = 200_000_000  # The vocabulary's bitmaps and tables grow with the modulo.

Days = str | int | date | Iterable[int | date]

_NUMBERS = re.compile(r"([0-9]{1,5})(?:-([0-9]{1,5}))?")
_DATES = re.compile(r"([0-9]{4}-[0-9]{2}-[0-9]{2})(?: *\.\. *([0-9]{4}-[0-9]{2}-[0-9]{2}))?")


def _days_as_text(days: Days) -> str:
    if isinstance(days, date):
        return f"{days:%Y-%m-%d}"  # A datetime is a date too.
    if isinstance(days, str) or not isinstance(days, Iterable):
        return str(days)
    return ",".join(map(_days_as_text, days))


def _parse_days(text: str) -> frozenset[int | date]:
    """Read a comma list of 7, 0-22, 2015-03-10 or 2015-02-15..2015-03-09. Raises ValueError."""
    days: set[int | date] = set()
    for item in filter(None, map(str.strip, text.split(","))):
        named: list[int | date] = []
        if found := _NUMBERS.fullmatch(item):
            named += range(int(found[1]), int(found[2] or found[1]) + 1)
        elif found := _DATES.fullmatch(item):
            first, last = (date.fromisoformat(day).toordinal() for day in found.groups(found[1]))
            named += map(date.fromordinal, range(first, last + 1))
        if not named:
            raise ValueError(item)
        days.update(named)
    return frozenset(days)


def _check_days(text: str) -> str | None:
    remedy = "Give days such as 0,1,2 or 0-22, or dates such as 2015-02-15..2015-03-09."
    try:
        return None if _parse_days(text) else f"That names no day. {remedy}"
    except ValueError:
        return remedy


def _check_small(value: object) -> str | None:
    return None if type(value) is int and abs(value) < 2**31 else "Give a small whole number."


@options_class
class ClickOptions(CommonOptions):
    title: ClassVar[str] = "Options for click logs"

    train: Converted[Days | None, str | None] = declare(
        default=None,
        help="The days that make the train split, by number or by date: "
        "0,1,2 or 0-22 or 2015-02-15..2015-03-09. By default, every day that is not in test.",
        metavar="DAYS",
        setting=False,
        convert=_days_as_text,
        check=_check_days,
    )
    test: Converted[Days | None, str | None] = declare(
        default=None,
        help="The days that make the test split, such as 23 or 2015-03-10.",
        metavar="DAYS",
        setting=False,
        convert=_days_as_text,
        check=_check_days,
    )
    ids: Literal["vocabulary", "modulo"] = declare(
        default="vocabulary", help="Number the keys in a vocabulary, or use the keys as the ids."
    )
    modulo: int = declare(
        default=40_000_000, help="A key is its hexadecimal id modulo this number.", metavar="N"
    )
    dense_missing: int = declare(
        default=0, help="What an empty dense cell counts as.", metavar="N", check=_check_small
    )
    dense_add: int = declare(
        default=1,
        help="What is added to each dense value, before log(x + 3).",
        metavar="N",
        check=_check_small,
    )
    clip_dense: bool = declare(
        default=False,
        help="Raise dense values of -3 or less to -2, instead of rejecting their rows.",
    )
    check_with_tensorflow: bool = declare(
        default=False, help="Have TensorFlow read the TFRecord parts back.", setting=False
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        most = MAX_VOCABULARY_MODULO if self.ids == "vocabulary" else 2**62
        if type(self.modulo) is not int or not 0 < self.modulo <= most:
            raise UsageError(
                f"{option('modulo')} is {self.modulo!r}. "
                f"With {option('ids', self.ids)}, give 1 to {most:,}."
            )
        if both := (self.train_days or frozenset()) & (self.days_in_test or frozenset()):
            first = min(both, key=lambda day: (isinstance(day, date), day))
            raise UsageError(
                f"Day {first} is in {option('train')} and in {option('test')}. Put it in only one."
            )
        if self.train is not None or self.test is not None:
            self.refuse_for("days that are picked", "as_split", "split_column", "split_from")
        if self.check_with_tensorflow and find_spec("tensorflow") is None:
            raise UsageError(
                f"{option('check_with_tensorflow')} needs TensorFlow: pip install tensorflow"
            )

    @property
    def train_days(self) -> frozenset[int | date] | None:
        """The days that `train` names, or None if it is not set."""
        return None if self.train is None else _parse_days(self.train)

    @property
    def days_in_test(self) -> frozenset[int | date] | None:
        """The days that `test` names, or None if it is not set."""
        return None if self.test is None else _parse_days(self.test)
