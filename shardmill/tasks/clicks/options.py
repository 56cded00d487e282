"""The options for datasets of click logs."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from importlib.util import find_spec
from typing import Any, ClassVar, Literal

from shardmill._errors import UsageError
from shardmill._spelling import option
from shardmill.tasks.model.declarations import Converted, declare, options_class
from shardmill.tasks.model.options import CommonOptions, absolute

MAX_VOCABULARY_MODULO = 200_000_000  # The vocabulary's bitmaps and tables grow with the modulo.
WHOLE_HASHES = 2**63 - 1  # The modulo of counted keys, unless another is given.

MinCount = int | str | Mapping[str, int] | Sequence[int | str]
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


def _read_schema(given: Any) -> dict[str, Any]:
    from shardmill.features.schema_file import read_schema

    return read_schema(given).as_json()


def _counts_as_text(given: MinCount) -> tuple[str, ...]:
    if isinstance(given, Mapping):
        return tuple(f"{name}={number}" for name, number in sorted(given.items()))
    return tuple(map(str, given if isinstance(given, list | tuple) else [given]))


def _check_counts(texts: Sequence[str]) -> str | None:
    pairs = [text.rpartition("=") for text in texts]
    if not all(re.fullmatch("[1-9][0-9]{0,8}", number) for *_, number in pairs):
        return "Give a whole number of 1 or more, or COLUMN=N."
    return "Give each count once." if len({name for name, *_ in pairs}) < len(pairs) else None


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
    schema: Converted[str | os.PathLike[str] | Mapping[str, Any] | None, Any] = declare(
        default=None,
        help="A YAML file that declares the log's columns, if they are not Criteo's. "
        "`shardmill schema` drafts one. Python also takes its content as a dict.",
        metavar="FILE",
        json_type=str | dict[str, Any] | None,
        is_one_value=True,
        convert=_read_schema,
    )
    min_count: Converted[MinCount | None, Sequence[str]] = declare(
        default=(),
        help="How often a key must occur to get an id of its own: "
        "N for every column, or COLUMN=N for one.",
        metavar="[COLUMN=]N",
        json_type=int | list[str] | None,
        convert=_counts_as_text,
        check=_check_counts,
    )
    vocabulary_from: str | None = declare(
        default=None,
        help="Count only the keys of this split, such as train. Other keys are unknown.",
        metavar="SPLIT",
    )
    vocabulary: Converted[str | os.PathLike[str] | None, str | None] = declare(
        default=None,
        help="Use this version's vocabulary as it is. Keys that it lacks are unknown.",
        metavar="DATASET@REF",
        convert=absolute,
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
        if self.ids == "modulo":
            self.refuse_for(option("ids", "modulo"), "min_count", "vocabulary_from", "vocabulary")
        if self.vocabulary:
            self.refuse_for("a frozen vocabulary", "min_count", "vocabulary_from")
        most = MAX_VOCABULARY_MODULO if self.ids == "vocabulary" and not self.is_counted else 2**62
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
    def is_counted(self) -> bool:
        """Whether the ids 0 and 1 are reserved, for empty cells and for unknown keys."""
        return bool(self.schema or self.min_count or self.vocabulary_from or self.vocabulary)

    @property
    def min_counts(self) -> dict[str, int]:
        """The count for each column that is named, and for the others under ""."""
        return {name: int(n) for name, _, n in (text.rpartition("=") for text in self.min_count)}

    @property
    def train_days(self) -> frozenset[int | date] | None:
        """The days that `train` names, or None if it is not set."""
        return None if self.train is None else _parse_days(self.train)

    @property
    def days_in_test(self) -> frozenset[int | date] | None:
        """The days that `test` names, or None if it is not set."""
        return None if self.test is None else _parse_days(self.test)
