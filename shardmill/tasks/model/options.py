"""The options that apply to every kind of dataset."""

import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from shardmill._errors import UsageError
from shardmill._spelling import option
from shardmill.tasks.model.declarations import (
    Converted,
    Declared,
    declarations,
    declare,
    options_class,
)

if TYPE_CHECKING:
    from pydantic import JsonValue

_LIMIT = re.compile(r"[0-9]+|([0-9]+\.?[0-9]*|\.[0-9]+)%")
_ADDRESS = re.compile(r"([a-z]+://)?[^\s@?/]+(:[0-9]+|(/[0-9]+){2})")

# Stored digests include these settings even at their defaults. A name that is added here, or
# removed, makes every dataset of its kind convert again.
_ALWAYS_IN_SETTINGS = frozenset(
    {"resize", "validate", "drop_leaked", "image_column", "label_column", "text_column"}
    | {"unlabelled", "ids", "modulo", "dense_missing", "dense_add", "clip_dense"}
)


def _check_partition(key: object) -> str | None:
    is_text = isinstance(key, str) and key.strip() and key.isprintable()
    return None if is_text else "Give text such as day_7 or 2026-01-31."


def _check_limit(value: object) -> str | None:
    limit = str(value)
    if not _LIMIT.fullmatch(limit) or (limit.endswith("%") and float(limit[:-1]) > 100):
        return "Give rows (20) or a share (0.5%)."
    return None


def _check_split_names(renamed: Mapping[str, str]) -> str | None:
    if not renamed:
        return None
    from shardmill.tasks.sources.split_names import SPLIT_NAME

    is_plain = all(map(SPLIT_NAME.fullmatch, (*renamed, *renamed.values())))
    return None if is_plain else "Name each split in letters, digits, _ and -."


def absolute(location: str | os.PathLike[str]) -> str:
    from shardmill.storage.locations import open_storage

    return open_storage(location).location


def _read_suites(given: Any) -> tuple[dict[str, Any], ...]:
    from shardmill.tasks.model.user_suites import read_suites

    return tuple(read_suites(given))


def _names(given: str | Iterable[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


@options_class
class CommonOptions(Declared):
    """The base of each kind's options."""

    title: ClassVar[str] = "Options for every kind"

    partition: str | None = declare(
        default=None,
        help="Replace or add this one partition, and keep the others. "
        "Without it, the version mirrors the source.",
        metavar="KEY",
        setting=False,
        check=_check_partition,
    )
    keep_partitions: int | None = declare(
        default=None,
        help="Keep only the newest N partitions, in the order of their names. "
        "The version that adds new partitions drops the oldest.",
        metavar="N",
        setting=False,
        minimum=1,
    )
    expect: Converted[str | os.PathLike[str] | None, str | None] = declare(
        default=None,
        help="A JSON file of figures that the source must match, with metadata.json's keys.",
        metavar="FILE",
        setting=False,
        convert=absolute,
    )
    split: Converted[Mapping[str, str] | None, Mapping[str, str]] = declare(
        default={},
        help="New names for the source's splits, such as val for validation.",
        metavar="OLD=NEW",
        setting=False,
        convert=dict,
        check=_check_split_names,
    )
    split_column: str | None = declare(
        default=None,
        help="The column, or the key of the key=value folders, that gives each row's split.",
        metavar="NAME",
        setting=False,
    )
    as_split: str | None = declare(
        default=None,
        help="Put the whole source in this split, such as test. Other partitions keep theirs.",
        metavar="NAME",
        setting=False,
        check=lambda name: _check_split_names({name: name}),
    )
    split_from: Literal["folder", "file"] | None = declare(
        default=None,
        help="Which gives the split, where a folder and a file inside it name different ones.",
        setting=False,
    )
    exclude: Sequence[str] = declare(
        default=(),
        help="Files or folders of the source to leave out, as patterns such as '*.zip'.",
        metavar="PATTERN",
        setting=False,
        convert=_names,
    )
    max_rejected: int | str = declare(
        default=0,
        help="How many bad rows a partition may leave out: 20, or 0.1%.",
        metavar="N|N%",
        setting=False,
        check=_check_limit,
    )
    layout: Literal["tree", "shared", "packed"] | None = declare(
        default=None,
        help="Store a whole tree of images for each version, files that versions share, "
        "or tars that they share. "
        "By default, the dataset keeps its layout, and a new image dataset is a tree.",
        setting=False,
    )
    allow_shrink: bool = declare(
        default=False, help="Accept losing a split, or over 20% of a split's rows.", setting=False
    )
    suite: Converted[Any, Sequence[Mapping[str, Any]]] = declare(
        default=(),
        help="Your own Great Expectations suites, as JSON files. "
        "Python also takes an ExpectationSuite, or its JSON as a dict.",
        metavar="FILE",
        setting=False,
        json_type=list[str | dict[str, Any]] | None,
        convert=_read_suites,
    )
    fail_on: Sequence[str] = declare(
        default=(),
        help="Warnings that should fail the gate.",
        metavar="WARNING",
        setting=False,
        convert=_names,
    )
    silence: Sequence[str] = declare(
        default=(),
        help="Warnings that only the report should show.",
        metavar="WARNING",
        setting=False,
        convert=_names,
    )
    rebuild: bool = declare(
        default=False,
        help="Convert all again, even if unchanged or rolled back.",
        setting=False,
    )
    workers: int | None = declare(
        default=None,
        help="How many parts are converted at once.",
        metavar="N",
        setting=False,
        minimum=1,
    )
    dask: str | None = declare(
        default=None,
        help="Convert on the workers of this Dask scheduler, such as tcp://scheduler:8786.",
        metavar="ADDRESS",
        setting=False,
    )
    dry_run: bool = declare(
        default=False, help="Say what would be done, and change nothing.", setting=False
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in sorted({*self.fail_on} & {*self.silence}):
            raise UsageError(
                f"{name} is in {option('fail_on')} and in {option('silence')}. Put it in only one."
            )
        if self.split_column and self.as_split:
            raise UsageError(f"Give {option('split_column')} or {option('as_split')}, not both.")
        if self.dask is not None:
            _check_cluster_address(self.dask)

    def settings(self, kind: type["CommonOptions"]) -> dict[str, "JsonValue"]:
        """Return the options of `kind` that change the converted files, for a shard's digest.

        An option counts only when it is set, so declaring a new one changes no stored digest.
        """
        changed = self.changed()
        return {
            name: getattr(self, name)
            for name, declared in declarations(kind).items()
            if declared.setting and (name in changed or name in _ALWAYS_IN_SETTINGS)
        }

    def refuse_others(self, kind: type["CommonOptions"], what: str) -> None:
        """Refuse the options that are set and that only other kinds than `kind` declare."""
        own = declarations(kind)
        others = (
            name
            for name, declared in declarations(type(self)).items()
            if name not in own and declared.group != CommonOptions.title
        )
        self.refuse_for(what, *others)

    def refuse_for(self, what: str, *names: str) -> None:
        """Refuse any of `names` that is set. Ignoring it would hide the user's mistake."""
        changed = self.changed()
        for name in names:
            if name in changed:
                raise UsageError(f"{option(name)} does not apply to {what}. Leave it out.")

    def rejections_allowed(self, source_rows: int) -> int:
        """Return how many of a partition's `source_rows` may be left out."""
        limit = str(self.max_rejected)
        if limit.endswith("%"):
            return math.floor(Fraction(limit[:-1]) * source_rows / 100)
        return int(limit)


def _check_cluster_address(address: str) -> None:
    if not _ADDRESS.fullmatch(address):  # The message omits it, since it may hold a password.
        raise UsageError(
            f"{option('dask')} is not a scheduler's address. Give one such as "
            "tcp://scheduler:8786, with no credentials in it."
        )
    if find_spec("prefect_dask") is None:
        raise UsageError(
            f'{option("dask")} needs Dask: install shardmill with its extra, ".[dask]".'
        )
