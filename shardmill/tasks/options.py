"""What a publish is asked to do."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from fractions import Fraction
from importlib.util import find_spec
from typing import Any, Literal

from shardmill._errors import UsageError
from shardmill.storage.locations import open_storage
from shardmill.store.records import Layout
from shardmill.tasks.model.user_suites import read_suites

MAX_VOCABULARY_MODULO = 200_000_000  # Its bitmaps and tables grow with it.
IMAGE_OPTIONS = (
    *("resize", "validate", "drop_leaked"),
    *("image_column", "label_column", "text_column", "unlabelled"),
)
SPLIT_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]*")
_LIMIT = re.compile(r"[0-9]+|([0-9]+\.?[0-9]*|\.[0-9]+)%")
_ADDRESS = re.compile(r"([a-z]+://)?[^\s@?/]+(:[0-9]+|(/[0-9]+){2})")


@dataclass(frozen=True)
class Options:
    """The keyword arguments of `shardmill.publish`, which documents them."""

    kind: str | None = None
    partition: str | None = None
    expect: str | None = None
    split: Mapping[str, str] = field(default_factory=dict)
    max_rejected: int | str = 0
    resize: int | None = None
    validate: str = "decode"
    image_column: str | None = None
    label_column: str | None = None
    text_column: str | None = None
    unlabelled: bool = False
    layout: Layout | None = None
    train: str | None = None
    test: str | None = None
    ids: Literal["vocabulary", "modulo"] = "vocabulary"
    modulo: int = 40_000_000
    dense_missing: int = 0
    dense_add: int = 1
    clip_dense: bool = False
    allow_shrink: bool = False
    drop_leaked: bool = False
    suite: Sequence[Mapping[str, Any]] = ()  # Each as Great Expectations writes it.
    fail_on: Sequence[str] = ()
    silence: Sequence[str] = ()
    check_with_tensorflow: bool = False
    rebuild: bool = False
    workers: int | None = None
    dask: str | None = None
    dry_run: bool = False

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> "Options":
        """From the arguments of a function that takes these and others. None is the default."""
        given = {f.name: arguments.get(f.name) for f in fields(cls)}
        if given["expect"] is not None:
            given["expect"] = open_storage(given["expect"]).root
        for name in ("fail_on", "silence"):
            if (names := given[name]) is not None:
                given[name] = [names] if isinstance(names, str) else list(names)
        if given["suite"] is not None:
            given["suite"] = read_suites(given["suite"])
        for name in ("train", "test"):
            if isinstance(days := given[name], int):
                given[name] = str(days)
            elif not isinstance(days, str | None):
                given[name] = ",".join(map(str, days))
        given["split"] = dict(given["split"] or {})
        return cls(**{name: value for name, value in given.items() if value is not None})

    def __post_init__(self) -> None:
        key, limit = self.partition, str(self.max_rejected)
        if key is not None and not (isinstance(key, str) and key.strip() and key.isprintable()):
            raise UsageError(f"--partition is {key!r}. Give text such as day_7 or 2026-01-31.")
        if not _LIMIT.fullmatch(limit) or (limit.endswith("%") and float(limit[:-1]) > 100):
            raise UsageError(f"--max-rejected is {limit!r}. Give rows (20) or a share (0.5%).")
        if self.validate not in ("decode", "header"):
            raise UsageError(f"--validate is {self.validate!r}. Give decode or header.")
        if self.layout not in (None, "tree", "shared"):
            raise UsageError(f"--layout is {self.layout!r}. Give tree or shared.")
        if sum((bool(self.label_column), bool(self.text_column), self.unlabelled)) > 1:
            raise UsageError("Give only one of --label-column, --text-column and --unlabelled.")
        for name in sorted({*self.fail_on} & {*self.silence}):
            raise UsageError(f"{name} is in --fail-on and in --silence. Put it in only one.")
        if self.drop_leaked and self.validate == "header":
            raise UsageError(
                "--drop-leaked must decode the images to find resized copies. "
                "Leave out --validate header."
            )
        self._check_raw_rules()
        if self.dask is not None:
            _check_cluster_address(self.dask)
        for flag, value in (("--resize", self.resize), ("--workers", self.workers)):
            if value is not None and not (type(value) is int and value > 0):
                raise UsageError(f"{flag} is {value!r}. Give a whole number of 1 or more.")
        for old, new in self.split.items():
            if not (SPLIT_NAME.fullmatch(old) and SPLIT_NAME.fullmatch(new)):
                raise UsageError(
                    f"--split is {old}={new}. Give OLD=NEW, in letters, digits, _ and -."
                )
        if self.check_with_tensorflow and find_spec("tensorflow") is None:
            raise UsageError("--check-with-tensorflow needs TensorFlow: pip install tensorflow")

    def _check_raw_rules(self) -> None:
        if self.ids not in ("vocabulary", "modulo"):
            raise UsageError(f"--ids is {self.ids!r}. Give vocabulary or modulo.")
        most = MAX_VOCABULARY_MODULO if self.ids == "vocabulary" else 2**62
        if type(self.modulo) is not int or not 0 < self.modulo <= most:
            raise UsageError(
                f"--modulo is {self.modulo!r}. With --ids {self.ids}, give 1 to {most:,}."
            )
        for flag, value in (
            ("--dense-missing", self.dense_missing),
            ("--dense-add", self.dense_add),
        ):
            if type(value) is not int or abs(value) >= 2**31:
                raise UsageError(f"{flag} is {value!r}. Give a small whole number.")
        for flag, days in (("--train", self.train), ("--test", self.test)):
            if days is not None and not day_numbers(days, flag):
                raise UsageError(f"{flag} names no day. Give some, such as 0,1,2 or 0-22.")
        if both := day_numbers(self.train or "", "") & day_numbers(self.test or "", ""):
            raise UsageError(f"Day {min(both)} is in --train and in --test. Put it in only one.")

    def rejections_allowed(self, source_rows: int) -> int:
        limit = str(self.max_rejected)
        if limit.endswith("%"):
            return math.floor(Fraction(limit[:-1]) * source_rows / 100)
        return int(limit)

    def refuse_for(self, what: str, *names: str) -> None:
        """An option that would do nothing is a mistake, and silence would hide it."""
        for name in names:
            if getattr(self, name) != getattr(Options(), name):
                raise UsageError(
                    f"--{name.replace('_', '-')} does not apply to {what}. Leave it out."
                )


def day_numbers(text: str, flag: str) -> set[int]:
    """From 0,1,2 or 0-22."""
    days: set[int] = set()
    for item in filter(None, map(str.strip, text.split(","))):
        found = re.fullmatch(r"([0-9]{1,5})(?:-([0-9]{1,5}))?", item)
        if not found or int(found[2] or found[1]) < int(found[1]):
            raise UsageError(f"{flag} is {text!r}. Give days such as 0,1,2 or 0-22.")
        days.update(range(int(found[1]), int(found[2] or found[1]) + 1))
    return days


def _check_cluster_address(address: str) -> None:
    if not _ADDRESS.fullmatch(address):  # Not repeated, since it may hold a password.
        raise UsageError(
            "--dask is not a scheduler's address. Give one such as tcp://scheduler:8786, "
            "with no credentials in it."
        )
    if find_spec("prefect_dask") is None:
        raise UsageError('--dask needs Dask: install shardmill with its extra, ".[dask]".')
